// One version of a secret as it is stored: what is sealed, under which context, and what anyone with the store can read.
import type { KeyContext } from '../../core/kms/kms.ts';
import { seal } from '../../core/kms/seal.ts';
import { Secret } from '../../core/secret.ts';
import type { OAuth2Mint } from '../policy/mint-kinds.ts';
import type { Row } from '../store/tables.ts';
import { type Keys, unsealOrThrow } from './keys.ts';
import { parseStoredName, rowKeyOf, type SecretId } from './secret-id.ts';

const CONSENT_BINDING = 'consent 1';

/** The columns of a row without a value. */
export const EMPTY_COLUMNS = {
  hosts: '[]',
  source: null,
  wrapped_key: null,
  sealed_value: null,
  sealed_consent: null,
  account: null,
  lapse: null,
  announce_at: null,
  spent_by: null,
} as const;

/** What is known of a secret without the KMS. */
export interface SecretInfo extends SecretId {
  readonly version: number;
  /** The host patterns that the secret may be sent to. An empty list leaves that to the policy. */
  readonly hosts: readonly string[];
  readonly placeholder: string;
  /** Where the value is kept, such as `vault:kv/app#key`. The value can then change while the version does not. */
  readonly source: string | null;
  readonly updatedAt: string;
  /** The name of the account that gave its consent. */
  readonly account: string | null;
  readonly lapse: Lapse | undefined;
}

export interface OpenSecret extends SecretInfo {
  readonly value: Secret;
  readonly consent: Consent | undefined;
}

/** What a user's consent has told of the token that it gave. */
export interface Consent {
  /** The `providerOf` the mint that asked. The token goes to no other. */
  readonly provider: string;
  readonly account?: Account | undefined;
  /** Is set if the provider gave no refresh token, so that the value is the access token itself. */
  readonly accessToken?: { readonly expiresAt: number | null } | undefined;
  readonly discovered?: DiscoveredClient | undefined;
}

export interface Account {
  readonly id: string;
  readonly name: string;
}

/** What an MCP server's metadata said at consent. It is never read again, so the server cannot redirect the token. */
export interface DiscoveredClient extends Pick<OAuth2Mint, 'tokenUrl' | 'clientId' | 'clientAuth' | 'params'> {
  readonly clientSecret: string;
}

/** The provider has refused this version of a secret for good. */
export interface Lapse {
  readonly version: number;
  readonly at: string;
  readonly policy: string;
  readonly credential: string;
  /** The `attemptOf` each refusal. Another is still made, since a mistake in a policy or a client's secret may be the cause. */
  readonly attempts: readonly string[];
}

type Version = SecretId & Pick<OpenSecret, 'version' | 'hosts' | 'placeholder' | 'source' | 'consent'>;

/** Makes a version's key. The returned function seals a value under it, and needs neither the KMS nor the store. */
export async function prepareRow(keys: Keys, wanted: Version): Promise<(value: Secret) => Row<'secrets'>> {
  const { version, placeholder, source, consent } = wanted;
  const named = { ...rowKeyOf(wanted), subject: wanted.subject ?? '', version };
  const bound = { hosts: JSON.stringify(wanted.hosts), source };
  const { key, wrapped } = await keys.generate(contextOf(named));
  return (value) => ({
    ...EMPTY_COLUMNS,
    ...named,
    ...bound,
    placeholder,
    wrapped_key: wrapped,
    sealed_value: seal(key, bindingOf(bound), Buffer.from(source === null ? value.reveal() : '')),
    sealed_consent: consent ? seal(key, CONSENT_BINDING, Buffer.from(JSON.stringify(consent))) : null,
    account: consent?.account?.name ?? null,
    updated_at: new Date().toISOString(),
  });
}

export async function openRow(keys: Keys, row: Row<'secrets'> | undefined): Promise<OpenSecret | undefined> {
  if (!row?.wrapped_key || !row.sealed_value) return undefined;
  const context = contextOf(row);
  const key = await keys.unwrap(context, row.wrapped_key);
  const value = new Secret(unsealOrThrow(key, context, row.sealed_value, bindingOf(row)).toString());
  const consent = row.sealed_consent && unsealOrThrow(key, context, row.sealed_consent, CONSENT_BINDING).toString();
  return { ...infoOf(row), value, consent: consent ? (JSON.parse(consent) as Consent) : undefined };
}

export function infoOf(row: Row<'secrets'>): SecretInfo {
  const { tenant, version, placeholder, source, account } = row;
  const lapse = row.lapse === null ? undefined : (JSON.parse(row.lapse) as Lapse);
  return {
    ...{ tenant, ...parseStoredName(row.name), version, placeholder, source, account },
    hosts: JSON.parse(row.hosts) as string[],
    updatedAt: row.updated_at,
    // A node of the first release leaves this column as it is when it stores a new version.
    lapse: lapse?.version === version ? lapse : undefined,
  };
}

export function bindingOf({ hosts, source }: Pick<Row<'secrets'>, 'hosts' | 'source'>): string {
  return source === null ? hosts : `${hosts} ${source}`;
}

function contextOf({ tenant, name, version }: Pick<Row<'secrets'>, 'tenant' | 'name' | 'version'>): KeyContext {
  return { tenant, kind: 'secret', id: `${name}@${version}` };
}
