// Whose token a consent has given, so that a second account never silently replaces the first.
import { OutkeyError } from '../../core/errors.ts';
import { parseJson, printable } from '../../core/text.ts';
import { isMapping } from '../../core/yaml-schema.ts';
import { describeRefusal, isRefusal } from '../mint/issuer-errors.ts';
import { MintFault } from '../mint/minter.ts';
import type { Send } from '../outbound.ts';
import type { Account, SecretInfo } from '../secrets/secret-rows.ts';
import type { Granted, ProviderSettings } from './provider.ts';

const MAX_NAME_CHARACTERS = 256;

/** Gives undefined if the provider has no way to say. */
export async function accountOf(
  { account, client }: ProviderSettings,
  { reply, claims }: Granted,
  send: Send,
): Promise<Account | undefined> {
  const { url, id, name } = account ?? { id: ['sub'], name: claims?.email ? 'email' : 'preferred_username' };
  const given = account ? reply : claims;
  if (!given) return undefined;
  const facts = url === undefined ? given : await fetchFacts(url, reply.access_token, send);
  const values = id.map((field) => fieldOf(facts, field));
  const lacking = id.find((_, index) => values[index] === undefined);
  if (lacking !== undefined) throw new MintFault(`the provider's description of the account has no "${lacking}"`);
  const shown = fieldOf(facts, name ?? '') ?? values.join(' ');
  return {
    id: JSON.stringify([new URL(client.tokenUrl).host, ...values]),
    name: printable(shown.slice(0, MAX_NAME_CHARACTERS)),
  };
}

/** `next` is undefined where it cannot be known whether the account is the same. */
export function wouldReplace({ name, account }: SecretInfo, next: Account | undefined): OutkeyError {
  const message =
    account !== null && next
      ? `The secret "${name}" is connected to the account ${account}, and this consent is from ${next.name}. Nothing was changed.`
      : `The secret "${name}" is set already, and nothing can tell whether this is the same account.`;
  const fix = 'To put this account in its place, connect with --replace, or `"replace": true` in the API.';
  return new OutkeyError('conflict', message, fix);
}

async function fetchFacts(url: string, token: string, send: Send): Promise<unknown> {
  if (!/^[!-~]+$/.test(token)) throw new MintFault('the token is not text that a header can carry');
  const reply = await send({ method: 'GET', url, headers: { authorization: `Bearer ${token}` } });
  if (isRefusal(reply)) throw new MintFault(`the account could not be read, since ${describeRefusal(url, reply)}`);
  return parseJson(reply.text);
}

/** A token is never taken for a field, since the account's name is stored in the clear. */
function fieldOf(facts: unknown, path: string): string | undefined {
  if (/(^|\.)(access|refresh|id)_token$/.test(path)) return undefined;
  const value = path.split('.').reduce((within, key) => (isMapping(within) ? within[key] : undefined), facts);
  return (typeof value === 'string' && value !== '') || typeof value === 'number' ? String(value) : undefined;
}
