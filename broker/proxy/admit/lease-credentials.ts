// Leases the secrets for one request, and refuses a secret that may not or cannot be sent.
import type { Secret } from '../../../core/secret.ts';
import { AWS_KEYS_FORM, type AwsKeys, readAwsKeys } from '../../inject/aws-keys.ts';
import { Refusal } from '../../net/refusal.ts';
import { certificateSourceOf, subjectSecretOf } from '../../policy/credentials.ts';
import type { Credential } from '../../policy/model.ts';
import { mayGoTo } from '../../secrets/sealed-hosts.ts';
import type { CredentialLease } from '../../secrets/secrets.ts';
import { isTooShort, MIN_SECRET_CHARACTERS } from '../../secrets/short-secret.ts';
import type { LeaseSource } from './leases.ts';

export interface WantedCredentials {
  readonly host: string;
  /** All of the host's credentials are leased, since a reply can echo what another request sent. */
  readonly hostCredentials: readonly Credential[];
  /** The one among them that is to be sent, if any. */
  readonly credential: Credential | undefined;
}

export interface LeasedCredential {
  readonly credential: Credential;
  readonly secret: CredentialLease;
}

/** A credential that has passed every check, so that nothing is left that could refuse to send it. */
export interface SendableCredential extends LeasedCredential {
  /** A client certificate with its key. */
  readonly clientCertificate: Secret | undefined;
  /** The secret as keys, if the credential signs. */
  readonly awsKeys: AwsKeys | undefined;
}

export interface LeasedCredentials {
  /** What replies must be scrubbed of. A credential that has no value is left out. */
  readonly all: readonly LeasedCredential[];
  readonly sending: SendableCredential | undefined;
}

export async function leaseCredentials(
  leases: LeaseSource,
  { host, hostCredentials, credential }: WantedCredentials,
): Promise<LeasedCredentials> {
  const secrets = await Promise.all(
    hostCredentials.map(({ source, mint }) =>
      leases.lease(source, mint && source !== credential?.source ? 'scrub' : 'send'),
    ),
  );
  const all = hostCredentials
    .map((each, index) => ({ credential: each, secret: secrets[index] }))
    .filter((each): each is LeasedCredential => each.secret !== undefined);
  if (!credential) return { all, sending: undefined };

  const secret = requireSendable(secrets[hostCredentials.indexOf(credential)], credential, credential.secret, host);
  if (credential.inject.length > 0) requireScrubbable(secret);
  const [certificate, source] = [credential.certificate, certificateSourceOf(credential)];
  const clientCertificate =
    certificate && source
      ? requireSendable(await leases.lease(source, 'send'), credential, certificate, host).value
      : undefined;
  const awsKeys = credential.sigv4 && requireAwsKeys(secret);
  return { all, sending: { credential, secret, clientCertificate, awsKeys } };
}

export function missingSecret(credential: Credential, name: string): Refusal {
  if (name === subjectSecretOf(credential)) {
    const cause = `The secret "${name}" is each user's own, and this sandbox's subject has none, or it has no subject.`;
    return new Refusal('missing_secret', `${cause} Ask the operator to run "outkey secret set ${name} --subject ID".`);
  }
  const fix = `Ask the operator to run "outkey secret set ${name}".`;
  return new Refusal('missing_secret', `The secret "${name}" is not set. ${fix}`);
}

function requireSendable(
  lease: CredentialLease | undefined,
  credential: Credential,
  name: string,
  host: string,
): CredentialLease {
  if (!lease || lease.value.reveal() === '') throw missingSecret(credential, name);
  if (lease.hostAllowLists.every((each) => mayGoTo(each, host))) return lease;
  const fix = 'Only the operator can change that, by setting it again with --host.';
  throw new Refusal('sealed_secret', `The secret "${name}" is sealed to other hosts than ${host}. ${fix}`);
}

function requireScrubbable({ name, value }: CredentialLease): void {
  if (!isTooShort(value.reveal())) return;
  const cause = `The value of "${name}" has fewer than ${MIN_SECRET_CHARACTERS} characters, too few to scrub from replies, so it is not sent.`;
  throw new Refusal('unusable_secret', `${cause} Ask the operator to set a longer one.`);
}

function requireAwsKeys({ name, value }: CredentialLease): AwsKeys {
  const keys = readAwsKeys(value.reveal());
  if (keys) return keys;
  const fix = `Ask the operator to set it to ${AWS_KEYS_FORM}.`;
  throw new Refusal('unusable_secret', `The secret "${name}" cannot sign. ${fix}`);
}
