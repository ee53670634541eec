// Which secrets a credential needs, and which hosts learn them.
import { issuerUrlOf } from './mint-kinds.ts';
import type { Credential } from './model.ts';

const PER_SUBJECT = ' per subject';

export function refreshTokenOf({ mint, secret }: Pick<Credential, 'mint' | 'secret'>): string | undefined {
  if (mint?.kind === 'mcp') return secret;
  return mint?.kind === 'oauth2' ? mint.refreshToken : undefined;
}

/** Names the secret that each subject has its own of. An OAuth client's secret stays shared. */
export function subjectSecretOf(credential: Credential): string | undefined {
  return credential.perSubject ? (refreshTokenOf(credential) ?? credential.secret) : undefined;
}

/** Whether `outkey connect` can get the credential's refresh token. */
export function isConnectable({ consent, mint }: Credential): boolean {
  return consent !== undefined || mint?.kind === 'mcp';
}

/** Keeps the name of a subject's lease or counter apart from the shared one's. */
export function markedPerSubject(name: string, isPerSubject: boolean | undefined): string {
  return isPerSubject ? name + PER_SUBJECT : name;
}

/** Names the lease of a credential's client certificate, as `source` names that of its secret. */
export function certificateSourceOf(credential: Credential): string | undefined {
  const { certificate } = credential;
  return certificate && markedPerSubject(certificate, certificate === subjectSecretOf(credential));
}

/** The names of all the secrets that a credential needs. */
export function secretsOf(credential: Credential): string[] {
  const names = [credential.secret, refreshTokenOf(credential), credential.certificate];
  return [...new Set(names.filter((name) => name !== undefined))];
}

/** Every host that learns a credential's secrets, or a token that stands for them. */
export function destinationsOf({ hosts, mint }: Credential): string[] {
  const issuer = mint && issuerUrlOf(mint);
  return [...new Set(issuer ? [...hosts, new URL(issuer).hostname] : hosts)];
}
