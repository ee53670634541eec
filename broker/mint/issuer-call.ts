// Buys a token, or checks one that a user's consent gave for good.
import { OutkeyError } from '../../core/errors.ts';
import { Secret } from '../../core/secret.ts';
import { DAY_MS } from '../../core/units.ts';
import { Refusal } from '../net/refusal.ts';
import { refreshTokenOf } from '../policy/credentials.ts';
import { issuerUrlOf, providerOf } from '../policy/mint-kinds.ts';
import type { OpenSecret } from '../secrets/secret-rows.ts';
import { describeRefusal, isFinalRefusal, isRefusal } from './issuer-errors.ts';
import { HOUR_SECONDS, Lapsed, MintFault, type Token } from './minter.ts';
import { minterFor } from './minters.ts';
import { MCP_PING } from './oauth2.ts';
import type { Call } from './recorded-call.ts';
import type { IssuerCall } from './tokens.ts';

const MAX_LIFETIME_MS = DAY_MS;
const TOKEN = /^[!-~]{1,8192}$/;

/** Fails with `Lapsed` if only a new consent can help. */
export async function callIssuer(issuerCall: IssuerCall, call: Call): Promise<Token> {
  const { order, secrets } = issuerCall;
  const userToken = secrets.get(refreshTokenOf(order.credential) ?? '');
  try {
    if (userToken?.source)
      throw new MintFault('its refresh token is in an outside source, where the next one could not be stored');
    if (userToken?.consent && userToken.consent.provider !== providerOf(order.credential.mint))
      throw new MintFault(`the secret "${userToken.name}" was connected for another provider`);
    const token = await (userToken?.consent?.accessToken
      ? confirm(issuerCall, userToken, call)
      : buy(issuerCall, userToken, call));
    if (!TOKEN.test(token.value)) throw new MintFault('the token is not text that a header can carry');
    if (!(token.lifetimeMs > 0)) throw new MintFault("the token has expired already, by this host's clock");
    return { ...token, lifetimeMs: Math.min(token.lifetimeMs, MAX_LIFETIME_MS) };
  } catch (error) {
    if (!(error instanceof MintFault || error instanceof Refusal)) throw error;
    const message = `No token could be minted for "${order.credential.name}": ${error.message.replace(/\.$/, '')}.`;
    throw new OutkeyError('mint_failed', message, 'Ask the operator to check this credential and its secrets.');
  }
}

async function buy(
  { order, secrets, rotate }: IssuerCall,
  refreshToken: OpenSecret | undefined,
  call: Call,
): Promise<Token> {
  const { attribution, policy, credential } = order;
  const { mint } = credential;
  const discovered = refreshToken?.consent?.discovered;
  const url = issuerUrlOf(mint) ?? discovered?.tokenUrl;
  if (!url) throw new MintFault('its secret does not come from `outkey connect`');
  const minter = minterFor(mint, discovered);
  const secret = secrets.get(credential.secret) as OpenSecret;
  const reply = await call({
    ...(await minter.request(secret.value.reveal(), refreshToken?.value.reveal())),
    ...{ attribution, policy, url, method: minter.method ?? 'POST', purpose: `minting a token for ${credential.name}` },
    secrets: [...new Set([secret, ...secrets.values()])],
    identity: secrets.get(credential.certificate ?? '')?.value,
    // The issuer has spent the old refresh token, whatever fails from here on.
    async keep({ status, text }) {
      const next = status < 300 && minter.nextRefreshToken?.(text);
      if (next) await rotate(new Secret(next));
    },
  });
  if (refreshToken && isFinalRefusal(reply)) throw new Lapsed();
  if (isRefusal(reply)) throw new MintFault(describeRefusal(url, reply));
  try {
    return minter.read(reply.text);
  } catch {
    throw new MintFault('the reply holds no token');
  }
}

/** A guest can provoke a 401 from many endpoints, so only a call of Outkey's own decides that a token has lapsed. */
async function confirm({ order }: IssuerCall, token: OpenSecret, call: Call): Promise<Token> {
  const { attribution, policy, credential } = order;
  const value = token.value.reveal();
  const leftMs = (token.consent?.accessToken?.expiresAt ?? Infinity) - Date.now();
  if (leftMs <= 0) throw new Lapsed();
  const { mint, consent } = credential;
  const url = mint.kind === 'mcp' ? mint.url : consent?.account?.url;
  if (url !== undefined) {
    const check = mint.kind === 'mcp' ? MCP_PING : ({ method: 'GET', headers: {} } as const);
    const purpose = `checking the token of ${credential.name}`;
    const headers = { ...check.headers, authorization: `Bearer ${value}` };
    const reply = await call({ ...check, attribution, policy, purpose, url, headers, secrets: [token] });
    if (reply.status === 401 || isFinalRefusal(reply)) throw new Lapsed();
  }
  return { value, lifetimeMs: Math.min(leftMs, 1000 * HOUR_SECONDS) };
}
