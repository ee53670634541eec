import { X509Certificate } from 'node:crypto';
import { createServer } from 'node:https';
import { createServer as createTcpServer } from 'node:net';
import { Duplex } from 'node:stream';
import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { explain } from '../../broker/policy/explain.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { parseTargets } from '../../broker/policy/pattern.ts';
import { CancelToken } from '../../broker/net/cancel-token.ts';
import { Meter } from '../../broker/proxy/meter.ts';
import { splice } from '../../broker/proxy/splice.ts';
import { listenTo, talk } from '../support/broker.ts';
import { eventually } from '../support/eventually.ts';
import { issueFor, listen, startProtocolStage } from '../support/protocol-stage.ts';
import { KEY } from '../support/stage.ts';

const [READ, PINNED, DATABASE] = ['api.example.test', 'a.pinned.test', 'db.example.test'];
const credentials = { api: { secret: 'key', inject: 'bearer' } };
let stage, servers, identity;

beforeAll(async () => {
  identity = await issueFor(READ, PINNED);
  servers = [
    createServer(identity.tls, ({ headers }, response) =>
      response.end(`${headers.host} ${headers.authorization === `Bearer ${KEY}`}\n`),
    ),
    // It speaks first, and answers only when the client has finished.
    createTcpServer({ allowHalfOpen: true }, (socket) => {
      let heard = '';
      socket
        .on('error', () => {})
        .on('data', (data) => (heard += data))
        .on('end', () => socket.end(`heard ${heard}`))
        .write('hello\n');
    }),
  ];
  const [web, database] = await Promise.all(servers.map(listen));
  stage = await startProtocolStage(
    identity.ca,
    { [READ]: web, [PINNED]: web, [DATABASE]: database },
    {
      credentials,
      rules: [{ allow: `https://${READ}/**`, credential: 'api' }],
      passthrough: '*.pinned.test',
      tcp: [`${DATABASE}:5432`, `127.0.0.1:${servers[1].address().port}`],
    },
  );
});
afterAll(() => stage.close().finally(() => servers.forEach((server) => server.close())));

const entriesOf = async (host) => (await stage.home.auditEntries()).filter((entry) => entry.host === host);

test('T3: one process verifies an intercepted host and a pass-through host, and only the first gets a key', async () => {
  const { code, stdout } = await stage.broker.curl(`https://${READ}/`, `https://${PINNED}/private`);
  expect([code, stdout.match(/\S+ (true|false)/g)]).toEqual([0, [`${READ} true`, `${PINNED} false`]]);
  const entry = {
    verdict: 'allow',
    scheme: 'tls',
    port: 443,
    path: null,
    secret: null,
    rule: 'passthrough: *.pinned.test',
  };
  await eventually(async () =>
    expect(await entriesOf(PINNED)).toMatchObject([{ ...entry, durationMs: expect.any(Number) }]),
  );

  const socket = await stage.broker.secure(PINNED);
  expect(socket.getPeerCertificate().fingerprint256).toBe(new X509Certificate(identity.tls.cert).fingerprint256);
  socket.destroy();
});

test('a tunnel to a pass-through host carries neither another server name nor plain bytes', async () => {
  await expect(stage.broker.secure(PINNED, { servername: READ })).rejects.toThrow(/./);
  expect(
    await talk(
      await stage.broker.tunnel(`${PINNED}:443`),
      `GET / HTTP/1.1\r\nHost: ${PINNED}\r\nConnection: close\r\n\r\n`,
    ),
  ).toMatch(/^HTTP\/1.1 403/);
  expect((await stage.broker.curl(`https://${PINNED}:8443/`)).status).toBe(403);
});

test('raw TCP lets the server speak first, keeps a half-closed connection, and is only for its port', async () => {
  const socket = await stage.broker.tunnel(`${DATABASE}:5432`);
  socket.allowHalfOpen = true;
  expect(await text(socket.end('\0binary'))).toMatch(/^(hello\n)?heard \0binary$/);
  await eventually(async () =>
    expect(await entriesOf(DATABASE)).toMatchObject([
      { scheme: 'tcp', verdict: 'allow', durationMs: expect.any(Number) },
    ]),
  );
  expect(await talk(await stage.broker.tunnel(`${DATABASE}:5433`), '\0binary')).toBe('');
});

test('a guest that is gone does not wait for an origin that has stopped reading', async () => {
  const guest = new Duplex({ read() {}, write: (_chunk, _encoding, done) => done() });
  const origin = new Duplex({ read() {}, write() {} });
  guest.push('last');
  for (const side of [guest, origin]) side.push(null);
  await splice(guest, origin, { cancelToken: new CancelToken(), meter: new Meter() });
  expect(origin.destroyed).toBe(true);
});

test('a hello that is cut short or malformed is recorded', async () => {
  for (const [host, bytes] of [
    ['short.pinned.test', '\x16\x03\x01\x01\x00\x01'],
    ['wrong.pinned.test', '\x16\x03\x01\x00\x04\x09\x00\x00\x00'],
  ]) {
    (await stage.broker.tunnel(`${host}:443`))
      .on('error', () => {})
      .resume()
      .end(bytes, 'latin1');
    await eventually(async () => expect(await entriesOf(host)).toMatchObject([{ error: 'handshake_failed' }]));
  }
  expect(stage.broker.log()).toBe('');
});

test('the address guard holds for raw TCP', async () => {
  const socket = await stage.broker.tunnel(`127.0.0.1:${servers[1].address().port}`);
  expect(await listenTo(socket).closed, 'ends in an error').toBe(true);
  await eventually(async () =>
    expect(await entriesOf('127.0.0.1')).toMatchObject([{ verdict: 'deny', error: 'address_refused' }]),
  );
});

const load = (policy) => parsePolicy(JSON.stringify({ version: 1, name: 'p', credentials, ...policy }), 'p.json');

test.for([
  [
    'C12: a credential',
    { passthrough: '*.example.test', rules: [{ allow: `https://${READ}/**`, credential: 'api' }] },
    /credential cannot be sent/,
  ],
  [
    'C12: a credential on another port',
    { tcp: `${READ}:22`, rules: [{ allow: `https://${READ}/**`, credential: 'api' }] },
    /credential cannot be sent/,
  ],
  ['a deny rule', { passthrough: READ, rules: [{ deny: 'https://*.example.test/admin' }] }, /cannot be enforced/],
  ['a URL', { passthrough: `https://${READ}/` }, /not a host name/],
  ['an address for a server name', { passthrough: '192.0.2.1' }, /not a host name/],
  ['no port', { tcp: DATABASE }, /one host and a port/],
  ['a wildcard', { tcp: '*.example.test:22' }, /one host and a port/],
])('a host that passes unread does not load with %s', ([, policy, cause]) => {
  expect(() => load(policy)).toThrow(cause);
});

test('explain knows of them', () => {
  const [target] = parseTargets(`DELETE https://${PINNED}/anything`);
  expect(explain(load({ passthrough: PINNED }), target)).toMatchObject({
    verdict: 'allow',
    rule: `passthrough: ${PINNED}`,
    credential: null,
  });
});
