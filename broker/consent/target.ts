// What a consent is for, and whether its caller may ask for it.
import { type Actor, requireUse } from '../../core/actor.ts';
import { invalidInput, OutkeyError } from '../../core/errors.ts';
import { checkSubject } from '../../core/subject.ts';
import { suggest } from '../../core/yaml-issues.ts';
import type { Authority } from '../authority.ts';
import { isConnectable, refreshTokenOf } from '../policy/credentials.ts';
import type { Credential, Policy } from '../policy/model.ts';
import type { SecretId } from '../secrets/secret-id.ts';
import type { ConsentRequest } from './views.ts';

type Deps = Pick<Authority, 'compiler' | 'policies'>;

/** This is fixed when the consent starts, so nothing in a callback can change it. */
export interface ConsentTarget {
  readonly policy: Pick<Policy, 'name' | 'hash'> & { readonly isApplied: boolean };
  readonly credential: Credential;
  /** The secret that gets the token. */
  readonly secret: SecretId;
  readonly replace: boolean;
}

export async function consentTargetOf(deps: Deps, actor: Actor, request: ConsentRequest): Promise<ConsentTarget> {
  const { policy: source, subject } = request;
  const isApplied = typeof source === 'string';
  requireConnector(actor, { name: isApplied ? source : '', isApplied }, subject);
  const { name, hash, credentials } = await (isApplied
    ? deps.policies.get(actor.tenant, source)
    : deps.compiler.policy(actor.tenant, source, 'caps'));
  const credential = connectableIn(credentials, request.credential);
  if (credential.perSubject && subject === undefined)
    throw invalidInput(`Each subject has its own key for "${credential.name}".`, 'Name one with --subject ID.');
  if (!credential.perSubject && subject !== undefined) {
    const message = `The credential "${credential.name}" is shared, so every sandbox would use this subject's account.`;
    throw invalidInput(message, 'Give it "perSubject: true", or leave the subject out.');
  }
  const secret = { tenant: actor.tenant, subject, name: refreshTokenOf(credential) ?? credential.secret };
  return { policy: { name, hash, isApplied }, credential, secret, replace: request.replace ?? false };
}

/** An operator may connect the subjects that it could create a sandbox for. A shared secret is an admin's to change. */
export function requireConnector(
  actor: Actor,
  { name, isApplied }: Pick<ConsentTarget['policy'], 'name' | 'isApplied'>,
  subject: string | undefined,
): void {
  if (subject !== undefined) checkSubject(subject);
  if (actor.role === 'admin') return;
  if (actor.role !== 'operator' || subject === undefined) {
    const fix = 'Use a token for: admin, or operator if a subject is named.';
    throw new OutkeyError('permission_denied', `The role ${actor.role} may not connect this account.`, fix);
  }
  requireUse(actor, { policyName: name, policyText: isApplied ? null : '' }, subject);
}

function connectableIn(credentials: readonly Credential[], wanted: string): Credential {
  const credential = credentials.find(({ name }) => name === wanted);
  if (credential && isConnectable(credential)) return credential;
  const names = credentials.filter(isConnectable).map(({ name }) => name);
  const howTo =
    'Give its preset a "clientId" and a "refreshToken", or the credential a "consent": see docs/consent.md.';
  if (credential) throw invalidInput(`The credential "${wanted}" does not say where to ask a user.`, howTo);
  throw invalidInput(`The policy has no credential "${wanted}".`, names.length > 0 ? suggest(wanted, names) : howTo);
}
