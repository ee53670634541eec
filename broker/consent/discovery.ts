// Finds a remote MCP server's provider and registers a client there, as the MCP specification's "Authorization" says.
import * as oauth from 'oauth4webapi';
import { z } from 'zod';
import { parseJson } from '../../core/text.ts';
import { valuesOf } from '../http/message.ts';
import { describeRefusal, isRefusal } from '../mint/issuer-errors.ts';
import { MintFault } from '../mint/minter.ts';
import { MCP_PING } from '../mint/oauth2.ts';
import type { Send } from '../outbound.ts';
import type { McpMint } from '../policy/mint-kinds.ts';
import type { DiscoveredClient } from '../secrets/secret-rows.ts';
import { type ProviderSettings, requireHttps } from './provider.ts';

const JSON_BODY = { 'content-type': 'application/json' };
const DEVICE_GRANT = 'urn:ietf:params:oauth:grant-type:device_code';

const text = z.string().max(2048);
const texts = z.array(text).max(1000);

/** RFC 9728. */
const resourceSchema = z.object({
  resource: text,
  authorization_servers: texts.min(1),
  scopes_supported: texts.optional(),
});

/** RFC 8414, and OpenID Connect's discovery. */
const serverSchema = z.object({
  issuer: text,
  authorization_endpoint: text,
  token_endpoint: text,
  device_authorization_endpoint: text.optional(),
  registration_endpoint: text.optional(),
  scopes_supported: texts.optional(),
  code_challenge_methods_supported: texts.optional(),
  token_endpoint_auth_methods_supported: texts.optional(),
  authorization_response_iss_parameter_supported: z.boolean().optional(),
});

/** RFC 7591. */
const clientSchema = z.object({
  client_id: text,
  client_secret: text.nullish(),
  token_endpoint_auth_method: text.nullish(),
});

type Server = z.output<typeof serverSchema>;
type Registration = Pick<DiscoveredClient, 'clientId' | 'clientAuth' | 'clientSecret'>;

/** Without `redirectUrl`, the client is registered for the device flow. */
export async function discover(
  mint: McpMint,
  redirectUrl: string | undefined,
  send: Send,
): Promise<ProviderSettings & { client: DiscoveredClient }> {
  const challenge = await challengeOf(mint.url, send);
  const protection = await protectionOf(mint.url, challenge.metadataUrl, send);
  const server = await serverOf(requireIssuer(protection.authorization_servers[0]), send);
  if (!server.code_challenge_methods_supported?.includes('S256'))
    throw new MintFault("the MCP server's provider does not say that it supports PKCE");
  const deviceUrl = redirectUrl === undefined ? requireHttps(server.device_authorization_endpoint) : undefined;
  const [url, tokenUrl] = [requireHttps(server.authorization_endpoint), requireHttps(server.token_endpoint)];

  const asked = mint.scopes.length > 0 ? mint.scopes : (challenge.scopes ?? protection.scopes_supported ?? []);
  const offline = server.scopes_supported?.filter((scope) => scope === 'offline_access') ?? [];
  const registration: Registration =
    mint.clientId === undefined
      ? await register(server, redirectUrl, send)
      : { clientId: mint.clientId, clientAuth: 'none', clientSecret: '' };
  return {
    ...{ url, deviceUrl, issuer: server.issuer, params: {} },
    sendsIssuer: server.authorization_response_iss_parameter_supported,
    scopes: [...new Set([...asked, ...offline])],
    // RFC 8707 ties the token to this server, so that no other can use it.
    client: { ...registration, tokenUrl, params: { resource: protection.resource } },
  };
}

/** A server tells a caller without a token where its metadata is, and which scopes to ask for. */
async function challengeOf(
  url: string,
  send: Send,
): Promise<{ metadataUrl: string | undefined; scopes: string[] | undefined }> {
  const reply = await send({ ...MCP_PING, url });
  const challenge = valuesOf(reply.headers, 'www-authenticate').join();
  const parameter = (name: string): string | undefined =>
    new RegExp(String.raw`[\s,]${name}=(?:"([^"]+)"|([^\s,"]+))`, 'i').exec(challenge)?.slice(1).join('');
  return { metadataUrl: parameter('resource_metadata'), scopes: parameter('scope')?.split(' ') };
}

async function protectionOf(
  mcpUrl: string,
  metadataUrl: string | undefined,
  send: Send,
): Promise<z.output<typeof resourceSchema>> {
  const { origin } = new URL(mcpUrl);
  const usual = [wellKnown('oauth-protected-resource', mcpUrl), wellKnown('oauth-protected-resource', origin)];
  const found = await firstOf(metadataUrl === undefined ? usual : [requireHttps(metadataUrl)], resourceSchema, send);
  // A server of revision 2025-03-26 has no such document, and is its own provider.
  if (!found) return { resource: mcpUrl, authorization_servers: [origin] };
  // A server that could name another's resource would be sent a token for that other.
  const asFolder = (url: string): string => requireHttps(url).replace(/\/?$/, '/');
  if (asFolder(mcpUrl).startsWith(asFolder(found.resource))) return found;
  throw new MintFault("the MCP server's metadata describes another server");
}

async function serverOf(issuer: string, send: Send): Promise<Server> {
  const places = [
    wellKnown('oauth-authorization-server', issuer),
    wellKnown('openid-configuration', issuer),
    `${issuer.replace(/\/$/, '')}/.well-known/openid-configuration`,
  ];
  const found = await firstOf(places, serverSchema, send);
  if (!found) throw new MintFault(`${new URL(issuer).hostname} publishes no OAuth metadata`);
  // The library checks that the document is this issuer's own.
  await oauth.processDiscoveryResponse(new URL(issuer), Response.json({ issuer: requireHttps(found.issuer) }));
  return found;
}

async function register(server: Server, redirectUrl: string | undefined, send: Send): Promise<Registration> {
  if (server.registration_endpoint === undefined)
    throw new MintFault('its provider registers no clients on request, so the policy must give a "clientId"');
  const url = requireHttps(server.registration_endpoint);
  const supported = server.token_endpoint_auth_methods_supported ?? ['none'];
  const method = ['none', 'client_secret_basic', 'client_secret_post'].find((each) => supported.includes(each));
  const flow =
    redirectUrl === undefined
      ? { grant_types: [DEVICE_GRANT, 'refresh_token'], response_types: [], redirect_uris: [] }
      : {
          grant_types: ['authorization_code', 'refresh_token'],
          response_types: ['code'],
          redirect_uris: [redirectUrl],
        };
  const application_type = redirectUrl?.startsWith('https:') ? 'web' : 'native';
  const body = JSON.stringify({ client_name: 'Outkey', application_type, token_endpoint_auth_method: method, ...flow });
  const reply = await send({ method: 'POST', url, headers: JSON_BODY, body });
  const client = clientSchema.safeParse(parseJson(reply.text)).data;
  if (isRefusal(reply) || !client)
    throw new MintFault(`no client was registered, since ${describeRefusal(url, reply)}`);

  const clientSecret = client.client_secret ?? '';
  const granted = client.token_endpoint_auth_method ?? method;
  if (clientSecret === '' || granted === 'none')
    return { clientId: client.client_id, clientAuth: 'none', clientSecret: '' };
  return { clientId: client.client_id, clientAuth: granted === 'client_secret_post' ? 'body' : 'basic', clientSecret };
}

async function firstOf<Document>(
  urls: readonly string[],
  schema: z.ZodType<Document>,
  send: Send,
): Promise<Document | undefined> {
  for (const url of new Set(urls)) {
    const reply = await send({ method: 'GET', url, headers: {} });
    if (reply.status >= 500) throw new MintFault(describeRefusal(url, reply));
    const found = reply.status === 200 ? schema.safeParse(parseJson(reply.text)).data : undefined;
    if (found) return found;
  }
  return undefined;
}

function requireIssuer(issuer: string | undefined): string {
  return requireHttps(issuer).replace(/[?#].*/s, '');
}

/** RFC 8414, section 3.1, puts the well-known part before the URL's own path. */
function wellKnown(suffix: string, url: string): string {
  const { origin, pathname } = new URL(url);
  return `${origin}/.well-known/${suffix}${pathname.replace(/\/$/, '')}`;
}
