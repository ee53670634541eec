import type { OpenSecret } from '../authority/secrets.ts';
import { injectorFor } from '../credentials/kinds.ts';
import type { RequestHead } from '../credentials/message.ts';
import { hostMatches } from '../policy/host.ts';
import type { Credential } from '../policy/model.ts';
import type { LeaseSource } from './leases.ts';
import { Refusal } from './refusal.ts';

export interface LeasedCredential {
  readonly credential: Credential;
  readonly secret: OpenSecret;
}

/** Those whose secret is not set are left out. */
export async function leaseAll(leases: LeaseSource, credentials: readonly Credential[]): Promise<LeasedCredential[]> {
  const secrets = await Promise.all(credentials.map(({ secret }) => leases.secret(secret)));
  return credentials.flatMap((credential, index) => {
    const secret = secrets[index];
    return secret ? { credential, secret } : [];
  });
}

/** The lease to send to `host`. The hosts sealed into a secret outrank any policy. */
export function chooseLease(leased: readonly LeasedCredential[], wanted: Credential, host: string): LeasedCredential {
  const lease = leased.find(({ credential }) => credential === wanted);
  if (!lease) {
    const fix = `Ask the operator to run "outkey secret set ${wanted.secret}".`;
    throw new Refusal('missing_secret', `The secret "${wanted.secret}" is not set. ${fix}`);
  }
  const { hosts } = lease.secret;
  if (hosts.length === 0 || hosts.some((pattern) => hostMatches(pattern, host))) return lease;
  const fix = 'Only the operator can change that, by setting it again with --host.';
  throw new Refusal('sealed_secret', `The secret "${wanted.secret}" is sealed to other hosts than ${host}. ${fix}`);
}

export function inject(head: RequestHead, { credential, secret }: LeasedCredential): RequestHead {
  const used =
    credential.inject.length > 1 ? credential.inject.map(injectorFor).filter((each) => each.isUsed(head)) : [];
  const chosen = used.length > 0 ? used : credential.inject.slice(0, 1).map(injectorFor);
  return chosen.reduce((filled, injector) => injector.fill(filled, secret.value.reveal()), head);
}
