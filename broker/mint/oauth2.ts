import { z } from 'zod';
import { parseJson } from '../../core/text.ts';
import { FORM_TYPE } from '../http/message.ts';
import type { OAuth2Mint } from '../policy/mint-kinds.ts';
import type { DiscoveredClient } from '../secrets/secret-rows.ts';
import { HOUR_SECONDS, type Minter, MintFault, type Token, type TokenRequest } from './minter.ts';

const replySchema = z.object({
  access_token: z.string(),
  // Some servers send this number as text.
  expires_in: z.coerce.number().positive().nullish(),
});
const rotationSchema = z.object({ refresh_token: z.string().min(1) });

/** An MCP server checks a caller's token before it reads this. */
export const MCP_PING = {
  method: 'POST',
  headers: { 'content-type': 'application/json', accept: 'application/json, text/event-stream' },
  body: JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'ping' }),
} as const;

export type OAuthClient = Pick<OAuth2Mint, 'tokenUrl' | 'clientId' | 'clientAuth' | 'params' | 'json'>;

export function oauth2Minter(client: OAuthClient & Pick<OAuth2Mint, 'scopes'>): Minter {
  const { scopes, params } = client;
  return {
    async request(secret, refreshToken) {
      const form = new URLSearchParams({
        ...params,
        grant_type: refreshToken === undefined ? 'client_credentials' : 'refresh_token',
        ...(refreshToken !== undefined && { refresh_token: refreshToken }),
        ...(scopes.length > 0 && { scope: scopes.join(' ') }),
      });
      return asClient(client, secret, form);
    },
    read: readAccessToken,
    nextRefreshToken: (reply) => rotationSchema.safeParse(parseJson(reply)).data?.refresh_token,
    answer: answerWithPlaceholder,
  };
}

/** The credential's secret is the refresh token. The client, and any secret of its own, came with the consent. */
export function mcpMinter(client: DiscoveredClient | undefined): Minter {
  if (!client) return { request: () => Promise.reject(new MintFault('it is not connected')), read: readAccessToken };
  const minter = oauth2Minter({ ...client, scopes: [] });
  return { ...minter, request: (refreshToken) => minter.request(client.clientSecret, refreshToken) };
}

/** Adds the client's proof to the fields of a request. */
export function asClient(
  { clientId, clientAuth, json }: OAuthClient,
  secret: string,
  given: URLSearchParams,
): TokenRequest {
  const fields = {
    ...Object.fromEntries(given),
    ...(clientAuth !== 'basic' && { client_id: clientId }),
    ...(clientAuth === 'body' && { client_secret: secret }),
  };
  // RFC 6749, section 2.3.1, encodes both halves first. Many servers do not decode them, so "-" and "_" are left alone.
  const pair = btoa(`${encodeURIComponent(clientId)}:${encodeURIComponent(secret)}`);
  return {
    headers: {
      'content-type': json ? 'application/json' : FORM_TYPE,
      ...(clientAuth === 'basic' && { authorization: `Basic ${pair}` }),
    },
    body: json ? JSON.stringify(fields) : new URLSearchParams(fields).toString(),
  };
}

/** Reads a reply as RFC 6749, section 5.1, describes it. */
export function readAccessToken(reply: string): Token {
  const { access_token, expires_in } = replySchema.parse(JSON.parse(reply));
  return { value: access_token, lifetimeMs: 1000 * (expires_in ?? HOUR_SECONDS) };
}

export function answerWithPlaceholder(placeholder: string): { status: number; json: object } {
  return { status: 200, json: { access_token: placeholder, token_type: 'Bearer', expires_in: HOUR_SECONDS } };
}
