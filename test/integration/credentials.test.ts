import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { setSecret, startBroker, type TestBroker } from '../support/broker.ts';
import { createTestHome, type TestHome } from '../support/home.ts';
import { type Origin, startOrigin } from '../support/origin.ts';

const KEY = 'sk-proj-Zx81mQv7Lr0aTt5NcWb3HhYe2UuKd9Pf';
const ODD = 'p/a+s"s&w=rd é~!9Qz';
const HOSTS = ['api', 'header', 'password', 'user', 'query', 'php', 'prefix', 'open'].map(
  (name) => `${name}.example.test`,
);
const API = 'https://api.example.test';
const POLICY = `
version: 1
name: credentials
credentials:
  bearer: { secret: key, env: KEY, inject: bearer }
  header: { secret: key, inject: { header: X-Api-Key } }
  password: { secret: odd, env: ODD, inject: { basic: { user: bot } } }
  user: { secret: key, inject: { basic: { password: "" } } }
  query: { secret: odd, inject: { query: key } }
  php: { secret: key, inject: { query: api_key } }
  prefix: { secret: key, inject: { header: Authorization, prefix: Token token= } }
rules:
  - { allow: https://prefix.example.test/**, credential: prefix }
  - { allow: ${API}/v1/**, credential: bearer }
  - { allow: ${API}/public/** }
  - { allow: ${API}/session/**, permit: [cookies, foreign-keys, ranges] }
  - { allow: ${API}/v1/upload/**, permit: foreign-keys }
  - { allow: https://header.example.test/**, credential: header }
  - { allow: https://header.example.test/upload/**, permit: foreign-keys }
  - { allow: https://password.example.test/**, credential: password }
  - { allow: https://user.example.test/**, credential: user }
  - { allow: https://query.example.test/**, credential: query }
  - { allow: https://php.example.test/**, credential: php }
  - { allow: https://open.example.test/** }
`;

let origin: Origin;
let home: TestHome;
let broker: TestBroker;
let PH: string;
let ODD_PH: string;

const seen = () => origin.requests.at(-1)!;
const basic = (pair: string) => `Basic ${Buffer.from(pair).toString('base64')}`;

beforeAll(async () => {
  origin = await startOrigin({ hosts: HOSTS });
  const hosts = Object.fromEntries(HOSTS.map((host) => [host, origin.address]));
  home = createTestHome({ upstream: { hosts, ca: ['origin.pem'] } });
  home.write('origin.pem', origin.ca);
  await setSecret(home, 'key', KEY);
  await setSecret(home, 'odd', ODD);
  broker = await startBroker(home, home.write('policy.yaml', POLICY));
  ({ KEY: PH, ODD: ODD_PH } = broker.env);
});

beforeEach(() => {
  origin.requests.length = 0;
  origin.handler = (_, response) => response.end('ok');
});

afterAll(async () => {
  await broker.stop();
  await origin.close();
  home.remove();
});

describe('injection', () => {
  test('C1: the placeholder is replaced in the header and left alone in the body', async () => {
    const body = JSON.stringify({ transcript: `my key is ${PH}` });
    const answer = await broker.curl(
      '-H',
      `Authorization: Bearer ${PH}`,
      '-H',
      `X-Note: ${PH}`,
      '-d',
      body,
      `${API}/v1/chat`,
    );
    expect(answer).toMatchObject({ status: 200, body: 'ok' });
    expect(seen().headers).toMatchObject({ authorization: `Bearer ${KEY}`, 'x-note': PH, host: 'api.example.test' });
    expect(seen().headers).not.toHaveProperty('proxy-authorization');
    expect(seen().body.toString()).toBe(body);
  });

  test("C2: the placeholder has the key's prefix and length", () => {
    expect(PH).toMatch(/^sk-proj-[\w-]+$/);
    expect(PH).toHaveLength(KEY.length);
    expect(PH).not.toBe(KEY);
  });

  test('C4: Basic carries the secret in the declared half', async () => {
    await broker.curl('-u', `x:${ODD_PH}`, 'https://password.example.test/');
    expect(seen().headers.authorization).toBe(basic(`bot:${ODD}`));
    await broker.curl('-u', `${PH}:`, 'https://user.example.test/');
    expect(seen().headers.authorization).toBe(basic(`${KEY}:`));
  });

  test('C5: a rule without a credential adds none', async () => {
    await broker.curl(`${API}/public/a`);
    await broker.curl('-H', `Authorization: Bearer ${PH}`, `${API}/public/a`);
    expect(origin.requests.map(({ headers }) => headers.authorization)).toEqual([undefined, `Bearer ${PH}`]);
  });

  test('C11: TRACE gets no secret', async () => {
    expect((await broker.curl('-X', 'TRACE', `${API}/v1/a`)).status).toBe(200);
    expect(seen().headers.authorization).toBeUndefined();
  });

  test('an empty slot is filled, even if Connection names it', async () => {
    await broker.curl('-H', 'Connection: x-api-key', 'https://header.example.test/');
    expect(seen().headers['x-api-key']).toBe(KEY);
  });

  test('a placeholder is recognised after a prefix', async () => {
    await broker.curl('-H', `Authorization: Token token=${PH}`, 'https://prefix.example.test/');
    expect(seen().headers.authorization).toBe(`Token token=${KEY}`);
  });

  test('a query credential leaves the other parameters as they were', async () => {
    await broker.curl(`https://query.example.test/s?a=%2f+b&key=${ODD_PH}&q=${ODD_PH}&k%65y=`);
    expect(seen().url).toBe(`/s?a=%2f+b&key=${encodeURIComponent(ODD)}&q=${ODD_PH}`);
  });

  test('a redirect goes back to the client', async () => {
    origin.handler = (_, response) => response.writeHead(302, { location: 'https://open.example.test/' }).end();
    expect((await broker.curl(`${API}/v1/a`)).status).toBe(302);
    expect(origin.requests).toHaveLength(1);
  });
});

describe('foreign keys', () => {
  test.each([
    ['a bearer token', '-H', 'Authorization: Bearer theirs', `${API}/v1/a`],
    ['under a rule without a credential', '-H', 'Authorization: Bearer theirs', `${API}/public/a`],
    ['a Basic pair', '-u', 'them:theirs', `${API}/v1/a`],
    ['a cookie', '-b', 'session=theirs', `${API}/v1/a`],
    ['the declared header', '-H', 'x-api-key: theirs', 'https://header.example.test/'],
    ['that header with underscores', '-H', 'X_API_KEY: theirs', 'https://header.example.test/'],
    ['Authorization beside another slot', '-H', 'Authorization: theirs', 'https://header.example.test/'],
    ['the declared parameter, escaped', '-X', 'GET', 'https://query.example.test/?key=&%4Bey=theirs'],
    ['that parameter after a semicolon', '-X', 'GET', 'https://query.example.test/?a=1;key=theirs'],
    ['that parameter with a semicolon in its value', '-X', 'GET', 'https://query.example.test/?key=;theirs'],
    ['that parameter as an array', '-X', 'GET', 'https://query.example.test/?key[]=theirs'],
    [
      'a parameter that PHP reads as the declared one',
      '-X',
      'GET',
      'https://php.example.test/?api_key=&api.key=theirs',
    ],
  ])('refused: %s', async (_, ...args) => {
    const { status, body } = await broker.curl(...args);
    expect([status, JSON.parse(body).error]).toEqual([403, 'foreign_key']);
    expect(body).not.toContain('theirs');
    expect(origin.requests).toEqual([]);
  });

  test('one cannot ride along with the placeholder', async () => {
    const twice = await broker.curl(
      '-H',
      `Authorization: Bearer ${PH}`,
      '-H',
      'Authorization: Bearer theirs',
      `${API}/public/a`,
    );
    expect(twice.status).toBe(403);
    await broker.curl('-u', `theirs:${PH}`, `${API}/public/a`);
    expect(seen().headers.authorization).toBeUndefined();
  });

  test.each([`${API}/session/a`, 'https://open.example.test/'])('keys, cookies and ranges pass at %s', async (url) => {
    origin.handler = (_, response) => response.writeHead(206, { 'set-cookie': ['a=1', 'b=2'] }).end('o');
    const { head, status } = await broker.curl('-H', 'Authorization: Bearer theirs', '-b', 'a=1', '-r', '0-0', url);
    expect(seen().headers).toMatchObject({ authorization: 'Bearer theirs', cookie: 'a=1', range: 'bytes=0-0' });
    expect([status, head.match(/set-cookie/g)?.length]).toEqual([206, 2]);
  });

  test('a permitted key is not replaced or joined by the secret of a wider rule', async () => {
    await broker.curl('-H', 'Authorization: Bearer narrow', `${API}/v1/upload/a`);
    expect(seen().headers.authorization).toBe('Bearer narrow');
    await broker.curl('-H', 'Authorization: Bearer narrow', 'https://header.example.test/upload/a');
    expect(seen().headers).not.toHaveProperty('x-api-key');
    await broker.curl('-H', `Authorization: Bearer ${PH}`, `${API}/v1/upload/a`);
    expect(seen().headers.authorization).toBe(`Bearer ${KEY}`);
  });

  test('Set-Cookie is dropped otherwise', async () => {
    origin.handler = (_, response) => response.setHeader('set-cookie', 'session=earned').end();
    expect((await broker.curl(`${API}/v1/a`)).head).toMatch(/^HTTP\/1.1 200(?!.*earned)/s);
  });
});

describe('C10: an echoed secret reaches the client as the placeholder', () => {
  test('in a header, its name, the status text or a trailer', async () => {
    origin.handler = (_, response) => {
      response.writeHead(200, KEY, { 'x-echo': `Bearer ${KEY}`, [KEY]: '1' }).addTrailers({ 'x-late': KEY });
      response.end();
    };
    const { stdout } = await broker.curl(`${API}/v1/a`);
    expect(stdout).toContain(`x-echo: Bearer ${PH}`);
    expect(stdout).not.toContain(KEY);
  });

  test.each([
    ['gzip', gzipSync],
    ['deflate', deflateSync],
    ['br', brotliCompressSync],
  ])('in %s', async (coding, compress) => {
    origin.handler = (_, response) => response.setHeader('content-encoding', coding).end(compress(`<${KEY}>`));
    expect(await broker.curl('--compressed', `${API}/v1/a`)).toMatchObject({ code: 0, body: `<${PH}>` });
    expect(seen().headers['accept-encoding']).toBe('identity');
  });

  test('split over two chunks', async () => {
    origin.handler = (_, response) => {
      response.write(`<${KEY.slice(0, 20)}`, () => setTimeout(() => response.end(`${KEY.slice(20)}>`), 20));
    };
    expect((await broker.curl(`${API}/v1/a`)).body).toBe(`<${PH}>`);
  });

  test('as its Basic form', async () => {
    origin.handler = ({ headers }, response) => response.end(headers.authorization);
    expect(await broker.curl('https://password.example.test/')).toMatchObject({
      code: 0,
      body: basic(`bot:${ODD_PH}`),
    });
  });

  test('escaped for a URL or for JSON, though the length changes', async () => {
    origin.handler = ({ url }, response) => response.end(JSON.stringify([url, ODD]));
    const { code, body } = await broker.curl('https://query.example.test/');
    expect([code, JSON.parse(body)]).toEqual([0, [`/?key=${ODD_PH}`, ODD_PH]]);
  });

  test('in the reply to a request that carried no credential', async () => {
    origin.handler = (_, response) => response.end(KEY);
    expect((await broker.curl(`${API}/public/log`)).body).toBe(PH);
  });

  test('not in pieces by Range', async () => {
    origin.handler = (_, response) => response.end(KEY);
    expect((await broker.curl('-r', '8-20', `${API}/v1/a`)).body).toBe(PH);
    expect(seen().headers.range).toBeUndefined();
  });

  test('not as the tail of a broken reply', async () => {
    origin.handler = (_, response) => response.write(`line\n${KEY.slice(0, -1)}`, () => response.destroy());
    const { code, stdout } = await broker.curl(`${API}/v1/a`);
    expect(code).not.toBe(0);
    expect(stdout).not.toContain(KEY.slice(0, 12));
  });

  test.each([
    [200, { 'content-encoding': 'zstd' }],
    [200, { 'content-encoding': 'gzip, gzip' }],
    [200, { 'transfer-encoding': 'gzip, chunked' }],
    [200, { 'content-type': 'text/plain; charset=UTF-16' }],
    [206, { 'content-range': 'bytes 0-9/40' }],
  ])('a reply that cannot be scanned is withheld: %i %j', async (status, headers) => {
    origin.handler = (_, response) => response.writeHead(status, headers).end('hidden');
    const answer = await broker.curl(`${API}/v1/a`);
    expect(answer.status).toBe(502);
    expect(answer.stdout).not.toContain('hidden');
  });
});

test('no file in the home, and no log, holds a secret', async () => {
  await broker.curl(`${API}/v1/a`);
  const files = readdirSync(home.root, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  const everything = Buffer.concat(files.map((file) => readFileSync(join(file.parentPath, file.name))));
  expect(everything.includes(PH)).toBe(true);
  for (const secret of [KEY, ODD, encodeURIComponent(ODD)]) expect(everything.includes(secret)).toBe(false);
  expect(broker.log()).toBe('');
});
