// What reads the replies of OAuth providers, MCP servers and registries, and what people paste as a secret.
import assert from 'node:assert/strict';
import fc from 'fast-check';
import { accountOf } from '../../broker/consent/account.ts';
import { discover } from '../../broker/consent/discovery.ts';
import { explained } from '../../broker/consent/flow.ts';
import { Provider } from '../../broker/consent/provider.ts';
import { fromRawHeaders } from '../../broker/http/message.ts';
import { callIssuer } from '../../broker/mint/issuer-call.ts';
import { Lapsed } from '../../broker/mint/minter.ts';
import { refuseMangledFile, warningsAbout } from '../../broker/secrets/mistakes.ts';
import { createPlaceholder, hasShapeOf } from '../../broker/secrets/placeholder.ts';
import { parseSecretValue } from '../../broker/secrets/secret-input.ts';
import { OutkeyError } from '../../core/errors.ts';
import { Secret } from '../../core/secret.ts';
import { bytesOf, fuzz, mutated, outcomeOf, reshaped } from './fuzz.ts';

const [MCP, AUTH] = ['https://mcp.test/mcp', 'https://auth.test'];
const SECRET = 'client-secret-Zx81';
const VALUES = [
  'javascript:alert(1)',
  'http://auth.test/',
  'https://[',
  'https://other.test/',
  'invalid_grant',
  SECRET,
];
const status = fc.constantFrom(200, 200, 200, 400, 503);

/** Gives undefined for a failure that a user is told of in Outkey's own words. Any other fails the target. */
async function unlessExplained(work) {
  try {
    return await work();
  } catch (error) {
    const told = explained({ credential: { name: 'c' } }, error);
    if (!(told instanceof OutkeyError)) throw error;
    assert.ok(!told.message.includes(SECRET), told.message);
    return undefined;
  }
}

const METADATA = {
  resource: { resource: MCP, authorization_servers: [AUTH], scopes_supported: ['read'] },
  server: {
    ...{ issuer: AUTH, authorization_endpoint: `${AUTH}/auth`, token_endpoint: `${AUTH}/token` },
    ...{ registration_endpoint: `${AUTH}/register`, code_challenge_methods_supported: ['S256'] },
  },
  client: { client_id: 'a', client_secret: SECRET, token_endpoint_auth_method: 'client_secret_post' },
};
const CHALLENGE = 'Bearer scope="a b", resource_metadata="https://mcp.test/.well-known/oauth-protected-resource"';

fuzz(
  "discovery calls and names only https URLs, and asks for a token for the MCP server's own origin",
  300,
  { text: reshaped([METADATA], VALUES), challenge: mutated([CHALLENGE], ['"', ',', '=', 'http:']) },
  async ({ text, challenge }) => {
    const { resource, server, client } = JSON.parse(text) ?? {};
    async function send({ method, url }) {
      assert.match(url, /^https:/);
      const found = url.includes('protected-resource') ? resource : server;
      const headers = fromRawHeaders(['WWW-Authenticate', challenge]);
      return { status: 200, headers, text: JSON.stringify((method === 'GET' ? found : client) ?? null) };
    }
    const settings = await unlessExplained(() => discover({ url: MCP, scopes: [] }, 'https://app.test/', send));
    if (!settings) return assert.ok(text !== JSON.stringify(METADATA) || challenge !== CHALLENGE);
    for (const url of [settings.url, settings.client.tokenUrl]) assert.match(url, /^https:/);
    assert.equal(new URL(settings.client.params.resource).origin, 'https://mcp.test');
  },
);

const CLIENT = { tokenUrl: `${AUTH}/token`, clientId: 'a', clientAuth: 'basic', params: {} };
const SETTINGS = {
  ...{ url: `${AUTH}/auth`, deviceUrl: `${AUTH}/device`, scopes: [], params: {}, client: CLIENT },
  account: { id: ['user.id'], name: 'user.name' },
};
const TOKENS = { access_token: 'access-1', refresh_token: 'refresh-1', expires_in: 60, scope: 'a', error: null };
const DEVICE = { device_code: 'd', user_code: 'u', verification_uri: `${AUTH}/go`, expires_in: 60, interval: 1 };
const tokens = reshaped([{ ...TOKENS, user: { id: 1, name: 'Ada' } }], VALUES);
const answering = (reply) => async () => ({ ...reply, headers: [] });

fuzz(
  'a callback and its token reply give a token and a printable account, or an error that quotes neither',
  300,
  { callback: mutated(['code=1&state=s'], ['&', '&error=', '&iss=', '&code=2', SECRET]), text: tokens, status },
  async ({ callback, ...reply }) => {
    const provider = new Provider(SETTINGS, SECRET, answering(reply));
    const request = { state: 's', verifier: 'v'.repeat(43), redirectUrl: 'https://app.test/' };
    const granted = await unlessExplained(() => provider.exchangeCode(request, new URLSearchParams(callback)));
    if (!granted) return;
    assert.deepEqual([new URLSearchParams(callback).get('state'), typeof granted.reply.access_token], ['s', 'string']);
    assert.doesNotMatch((await unlessExplained(() => accountOf(SETTINGS, granted)))?.name ?? '', /\p{Cc}/u);
  },
);

fuzz(
  'a device flow starts with an https URL and a bounded wait',
  200,
  { text: reshaped([DEVICE, { ...DEVICE, expires_in: { toString: 0 }, interval: { toString: 0 } }], VALUES), status },
  async (reply) => {
    const started = await unlessExplained(() => new Provider(SETTINGS, SECRET, answering(reply)).startDevice());
    if (!started) return;
    assert.match(started.url, /^https:/);
    assert.ok(started.intervalSeconds >= 0 && started.intervalSeconds <= 60, `${started.intervalSeconds}`);
  },
);

const mint = fc.constantFrom(
  { kind: 'oauth2', ...CLIENT, scopes: [], refreshToken: 'key' },
  { kind: 'registry', tokenUrl: `${AUTH}/token`, service: 's', user: 'u', repos: ['a'] },
);

fuzz(
  "an issuer's reply gives a token that a header can carry, for at most a day",
  300,
  { mint, text: tokens, status },
  async ({ mint, ...reply }) => {
    const order = { credential: { name: 'c', secret: 'key', mint } };
    const secrets = new Map([['key', { name: 'key', value: new Secret(SECRET) }]]);
    const { value } = await outcomeOf(
      () => unlessExplained(() => callIssuer({ order, secrets }, answering(reply))),
      Lapsed,
    );
    if (value) assert.ok(/^[!-~]+$/.test(value.value) && value.lifetimeMs > 0 && value.lifetimeMs <= 86_400_000);
  },
);

const PASTED = [
  `sk-ant-api03-${'Zx81mQv7'.repeat(4)}`,
  `xoxb-1234567890-${'Zx81mQv7'.repeat(3)}`,
  '{"private_key":\n"Zx81mQv7"}',
  '-----BEGIN PRIVATE KEY-----\nWng4MW1Rdjc=\n-----END PRIVATE KEY-----\n',
];

fuzz(
  'a pasted secret is stored on one line with a placeholder of its shape, or refused, and never quoted',
  500,
  { text: mutated(PASTED, ['"', 'KEY=', 'Bearer ', '\\n', '-', ':', '.', '\xe2\x80\x8b']) },
  async ({ text }) => {
    const { value, error } = await outcomeOf(() => {
      const secret = parseSecretValue(new Secret(bytesOf(text).toString()));
      refuseMangledFile(secret);
      return secret;
    }, OutkeyError);
    assert.doesNotMatch(error ? error.message + error.fix : warningsAbout(value).join(), /Zx81/);
    if (error) return;
    const placeholder = createPlaceholder(value);
    assert.doesNotMatch(value.reveal(), /\p{Cc}/u);
    assert.ok(hasShapeOf(placeholder, value) && !placeholder.includes('Zx81mQv7'), placeholder);
  },
);
