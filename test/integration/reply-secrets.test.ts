// What a reply may hold beside the present secret: an earlier one, a vendor's own, and text that only looks like one.
import { readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { sql } from 'kysely';
import { afterAll, afterEach, beforeAll, expect, test, vi } from 'vitest';
import { Authority } from '../../broker/authority.ts';
import { loadConfig } from '../../core/config.ts';
import { openDatabase } from '../../core/database.ts';
import { Secret } from '../../core/secret.ts';
import { startBroker } from '../support/broker.ts';
import { createTestHome } from '../support/home.ts';
import { startOrigin } from '../support/origin.ts';
import { API, KEY, PATIENTLY } from '../support/stage.ts';

const DAY_MS = 86_400_000;
const HOSTS = ['api.example.test', 'pin.example.test', 'api.github.com', 'api.stripe.com', 'slack.com'];
const valueOf = (number) => `sk_live_value${number}`.padEnd(KEY.length, 'x');
let origin, home, database, authority, broker;

const set = (name, value) => authority.secrets.set({ tenant: 'default', name }, new Secret(value));
const earlier = async (name) =>
  (await authority.leaseSecret({ tenant: 'default', name })).retired.map((each) => each.reveal());

beforeAll(async () => {
  origin = await startOrigin({ hosts: HOSTS });
  const hosts = Object.fromEntries(HOSTS.map((host) => [host, origin.address]));
  home = createTestHome({ upstream: { hosts, ca: 'origin.pem' } });
  home.write('origin.pem', origin.ca);
  database = openDatabase(home);
  authority = await Authority.open({ home, config: loadConfig(home), database });
  for (const name of ['key', 'vendor', 'pin']) await set(name, KEY);
  // The first release stored values of any length, as this does for an issuer's refresh token.
  const pin = await authority.secrets.open({ tenant: 'default', name: 'pin' });
  await authority.refreshTokens.spend(pin, (rotate) => rotate(new Secret('4711')));
  const policy = {
    use: [
      { preset: 'github', secret: 'vendor', repos: 'acme/app' },
      { preset: 'stripe', secret: 'vendor' },
      { preset: 'slack', secret: 'vendor', channels: 'C1' },
    ],
    credentials: { api: { secret: 'key', env: 'KEY', inject: 'bearer' }, pin: { secret: 'pin', inject: 'bearer' } },
    rules: [
      { allow: `GET ${API}/keyed`, credential: 'api' },
      { allow: `GET ${API}/open` },
      { allow: 'GET https://pin.example.test/keyed', credential: 'pin' },
      { allow: 'GET https://pin.example.test/open' },
    ],
  };
  broker = await startBroker(home, home.write('policy.yaml', policy));
});
afterEach(() => vi.useRealTimers());
afterAll(async () => {
  await Promise.all([broker.stop(), origin.close(), database.destroy()]);
  home.remove();
});

test('earlier values are scrubbed after a rotation, after a removal, and after the value that follows it', async () => {
  const sent = async () => (await broker.curl(`${API}/keyed`), origin.requests.at(-1).headers.authorization);
  const placeholders = (count) => Array(count).fill(broker.env.KEY).join();
  origin.handler = (_, response) => response.end([KEY, valueOf(1)].join());
  await set('key', valueOf(1));
  await expect.poll(sent, PATIENTLY).toBe(`Bearer ${valueOf(1)}`);
  expect((await broker.curl(`${API}/keyed`)).body).toBe(placeholders(2));

  await authority.secrets.remove({ tenant: 'default', name: 'key' });
  await expect.poll(async () => (await broker.curl(`${API}/keyed`)).body, PATIENTLY).toContain('missing_secret');
  expect((await broker.curl(`${API}/open`)).body).toBe(placeholders(2));

  await set('key', valueOf(2));
  await expect.poll(sent, PATIENTLY).toBe(`Bearer ${valueOf(2)}`);
  expect((await broker.curl(`${API}/keyed`)).body).toBe(placeholders(2));
});

test('the last eight are kept, sealed, for seven days', async () => {
  const start = Date.now();
  vi.useFakeTimers({ toFake: ['Date'] });
  for (let number = 0; number < 10; number++) {
    vi.setSystemTime(start + number);
    await set('many', valueOf(number));
  }
  await set('many', valueOf(9));
  expect(await earlier('many')).toEqual([8, 7, 6, 5, 4, 3, 2, 1].map(valueOf));
  const stored = async () => (await sql`select * from retired_secrets where name = 'many'`.execute(database)).rows;
  expect(await stored()).toHaveLength(8);
  for (const file of [home.database, `${home.database}-wal`])
    expect(readFileSync(file, 'latin1')).not.toContain(valueOf(8));

  vi.setSystemTime(start + 7 * DAY_MS + 7);
  expect(await earlier('many')).toEqual([8, 7].map(valueOf));
  await authority.prune();
  expect(await stored()).toHaveLength(2);
});

test('a stored secret of a few characters is not sent, and changes no reply', async () => {
  origin.handler = (_, response) => response.end('4710 4711 4712');
  origin.requests.length = 0;
  const { status, body } = await broker.curl('https://pin.example.test/keyed');
  expect([status, JSON.parse(body).error, origin.requests]).toEqual([503, 'unusable_secret', []]);
  expect((await broker.curl('https://pin.example.test/open')).body).toBe('4710 4711 4712');
  await expect(set('pin', '4711')).rejects.toThrow('fewer than 8 characters');
});

test.for([
  ['https://api.github.com/repos/acme/app', 'temp_clone_token'],
  ['https://api.github.com/repos/acme/app/pulls', 'temp_clone_token'],
  ['https://api.stripe.com/v1/customers', 'client_secret'],
  ['https://slack.com/api/conversations.history?channel=C1', 'permalink_public'],
])('the reply from %s loses its %s', async ([url, field]) => {
  const reply = (token) => ({ [field]: token, note: `"${field}": "kept"`, items: [{ inner: { [field]: token } }] });
  const headers = { 'content-type': 'application/json; charset=utf-8', 'content-encoding': 'gzip' };
  origin.handler = (_, response) =>
    response.writeHead(200, headers).end(gzipSync(JSON.stringify(reply('AB"CD\\'), null, 2)));
  expect(JSON.parse((await broker.curl(url)).body)).toEqual(reply(''));
});

test('a field is emptied in JSON that is wrapped in a callback, and not in a file', async () => {
  const text = 'done({"temp_clone_token":"ABCD"})';
  const through = async (type) => {
    origin.handler = (_, response) => response.setHeader('content-type', type).end(text);
    return (await broker.curl('https://api.github.com/repos/acme/app')).body;
  };
  expect(await through('application/javascript')).toBe('done({"temp_clone_token":""    })');
  expect(await through('application/vnd.github.raw')).toBe(text);
});
