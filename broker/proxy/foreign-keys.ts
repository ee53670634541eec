// With an outsider's key, an allowed host is a way out: the guest could upload to the outsider's account.
import { authorizationKeys } from '../credentials/authorization.ts';
import { injectorFor } from '../credentials/kinds.ts';
import { type RequestHead, valuesOf, without } from '../credentials/message.ts';
import type { Credential, Permit } from '../policy/model.ts';
import { Refusal } from './refusal.ts';

export interface KeyCheck {
  /** Those bound to the request's host. */
  readonly credentials: readonly Credential[];
  readonly permits: readonly Permit[];
  readonly placeholders: readonly string[];
}

/** Gives the head with nothing but placeholders where a key can go, or refuses. */
export function screenKeys(head: RequestHead, { credentials, permits, placeholders }: KeyCheck): RequestHead {
  if (!permits.includes('cookies') && valuesOf(head.headers, 'cookie').some(Boolean)) {
    throw foreign('the Cookie header', 'Leave it out, or have the rule say "permit: cookies".');
  }
  if (permits.includes('foreign-keys')) return head;
  const isForeign = (key: string): boolean => key !== '' && !placeholders.includes(key);
  for (const { inject } of credentials) {
    const injector = injectorFor(inject);
    if (injector.presented(head).some(isForeign)) throw foreign(injector.slot);
  }

  // Clients fill the other half of a Basic pair with anything, so it cannot be refused. Nor is it sent on.
  const fixedHalves = credentials.map(({ inject }) =>
    inject.kind === 'basic' ? (inject.user ?? inject.password) : '',
  );
  const prefixes = credentials.flatMap(({ inject }) =>
    inject.kind === 'header' && inject.name === 'authorization' ? inject.prefix : [],
  );
  const doubtful = authorizationKeys(head, prefixes).filter((keys) => keys.some(isForeign));
  for (const keys of doubtful) {
    const isOurs = keys.some((key) => placeholders.includes(key));
    const isEmptyPair = keys.length === 2 && keys.every((key) => key === '' || fixedHalves.includes(key));
    if (!isOurs && !isEmptyPair) throw foreign('the Authorization header');
  }
  return doubtful.length > 0 ? { ...head, headers: without(head.headers, 'authorization') } : head;
}

function foreign(slot: string, fix = 'Send the placeholder from your environment, or nothing.'): Refusal {
  return new Refusal('foreign_key', `This host's key is managed by Outkey, and ${slot} holds another. ${fix}`);
}
