// Which stored secrets a policy means for one subject, and whether they are ready for use.
import { hash } from 'node:crypto';
import { OutkeyError } from '../../core/errors.ts';
import { subjectFlag } from '../../core/subject.ts';
import { destinationsOf, isConnectable, refreshTokenOf, secretsOf, subjectSecretOf } from '../policy/credentials.ts';
import type { Credential, Policy } from '../policy/model.ts';
import { mayGoTo } from './sealed-hosts.ts';
import type { SecretId, SecretOwner } from './secret-id.ts';
import type { SecretInfo } from './secret-rows.ts';
import type { Secrets } from './secrets.ts';

const MAX_ATTEMPTS = 32;

/**
 * Says which secret one of a credential's names means. Every use of a credential comes through here. It gives undefined
 * where that must be a subject's and there is no subject, so the shared one never stands in.
 */
export function secretIdOf(
  { tenant, subject }: SecretOwner,
  credential: Credential,
  name: string,
): SecretId | undefined {
  if (name !== subjectSecretOf(credential)) return { tenant, name };
  return subject === undefined ? undefined : { tenant, subject, name };
}

/** Throws unless every secret of the policy is set and may go where it is sent. It needs no KMS. */
export async function checkSecrets(secrets: Secrets, owner: SecretOwner, policy: Policy): Promise<void> {
  const { tenant, subject } = owner;
  const stored = [...(await secrets.list({ tenant })), ...(subject === undefined ? [] : await secrets.list(owner))];
  const uses = policy.credentials.flatMap((credential) =>
    secretsOf(credential).map((name) => {
      const id = secretIdOf(owner, credential, name);
      if (!id) throw noSubject(policy, credential);
      return { credential, id, secret: stored.find((each) => each.name === name && each.subject === id.subject) };
    }),
  );
  const missing = uses.filter(({ secret }) => !secret);
  if (missing.length > 0) throw notSet(policy, missing);
  for (const { credential, secret } of uses) if (secret) requireUsable(policy, credential, secret, stored);
}

/** Gives the command that stores one of a credential's secrets. */
export function commandToSet(
  policy: Pick<Policy, 'name'>,
  credential: Credential,
  { name, subject }: SecretId,
): string {
  return isConnectable(credential) && name === refreshTokenOf(credential)
    ? `outkey connect ${credential.name} --policy ${policy.name}${subjectFlag(subject)}`
    : `echo "$KEY" | outkey secret set ${name}${subjectFlag(subject)}`;
}

/** Names one way of using a user's token: a mint, with the versions of the client's own secrets among `stored`. */
export function attemptOf(credential: Credential, stored: readonly SecretInfo[]): string {
  const names = secretsOf(credential).filter((name) => name !== refreshTokenOf(credential));
  const versions = names.map((name) => stored.find((each) => each.name === name && !each.subject)?.version);
  return hash('sha256', JSON.stringify([credential.source, versions])).slice(0, 16);
}

export function isRefused({ lapse }: SecretInfo, attempt: string): boolean {
  return lapse !== undefined && (lapse.attempts.length >= MAX_ATTEMPTS || lapse.attempts.includes(attempt));
}

export function consentLapsed(policy: Pick<Policy, 'name'>, credential: Credential, secret: SecretInfo): OutkeyError {
  const message = `The access for "${credential.name}" has expired or was withdrawn, so the user must connect again.`;
  // A consent is refused over a secret whose account is not known.
  const replace = isConnectable(credential) && secret.account === null ? ' --replace' : '';
  const fix = `Retrying will not help. The operator can start that with: ${commandToSet(policy, credential, secret)}${replace}`;
  return new OutkeyError('consent_lapsed', message, fix);
}

export function noSubject(policy: Pick<Policy, 'name'>, { name }: Credential): OutkeyError {
  const message = `The policy "${policy.name}" sends each subject's own key for "${name}", and no subject was named.`;
  return new OutkeyError('missing_secret', message, 'Create the sandbox or the workload with --subject ID.');
}

function notSet(policy: Policy, missing: readonly { credential: Credential; id: SecretId }[]): OutkeyError {
  const spelt = ({ name, subject }: SecretId): string => (subject === undefined ? name : `${name} of "${subject}"`);
  const names = [...new Set(missing.map(({ id }) => spelt(id)))];
  return new OutkeyError(
    'missing_secret',
    `The policy "${policy.name}" needs ${names.length === 1 ? 'a secret that is' : 'secrets that are'} not set: ${names.join(', ')}.`,
    [...new Set(missing.map(({ credential, id }) => commandToSet(policy, credential, id)))].join('; '),
  );
}

function requireUsable(
  policy: Policy,
  credential: Credential,
  secret: SecretInfo,
  stored: readonly SecretInfo[],
): void {
  // A shared secret's lapse must not stop everybody's sandboxes, most of which may never send it.
  if (secret.subject !== undefined && isRefused(secret, attemptOf(credential, stored)))
    throw consentLapsed(policy, credential, secret);
  const beyond = destinationsOf(credential).find((host) => !mayGoTo(secret, host));
  if (beyond === undefined) return;
  throw new OutkeyError(
    'missing_secret',
    `The policy "${policy.name}" sends the secret "${secret.name}" to ${beyond}, but it is sealed to ${secret.hosts.join(', ')}.`,
    'Narrow the rule, or set the secret again with a --host for each destination.',
  );
}
