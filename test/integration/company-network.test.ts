// Client certificates, an upstream proxy, and one broker for many workloads.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { createServer as createPlainServer } from 'node:http';
import { createServer } from 'node:https';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { setSecret, startBroker } from '../support/broker.ts';
import { createTestHome } from '../support/home.ts';
import { startOrigin } from '../support/origin.ts';
import { issueFor, listen } from '../support/protocol-stage.ts';
import { API, KEY, PATIENTLY, policyWith } from '../support/stage.ts';

async function open(onTestFinished, upstream, ca) {
  const home = createTestHome({ upstream: { ...upstream, ca: 'origin.pem' } });
  onTestFinished(home.remove);
  home.write('origin.pem', ca);
  await setSecret(home, 'key', KEY);
  const start = async (policy) => {
    const broker = await startBroker(home, policy && home.write('policy.yaml', policy));
    onTestFinished(() => broker.stop());
    return broker;
  };
  return { home, start };
}

test('a client certificate is shown only under its rule, alone or beside a key', async ({ onTestFinished }) => {
  const identity = (name) =>
    String(
      execFileSync(
        'openssl',
        ['req', '-x509', '-newkey', 'ed25519', '-nodes', '-subj', `/CN=${name}`, '-keyout', '-'],
        { stdio: 'pipe' },
      ),
    );
  const { ca, tls } = await issueFor('api.example.test');
  const server = createServer(
    { ...tls, requestCert: true, rejectUnauthorized: false },
    ({ socket, headers }, response) =>
      response.end(`${socket.getPeerCertificate().subject?.CN} ${headers.authorization === `Bearer ${KEY}`}`),
  );
  onTestFinished(() => server.close().closeAllConnections());
  const { home, start } = await open(onTestFinished, { hosts: { 'api.example.test': await listen(server) } }, ca);
  await setSecret(home, 'cert', identity('first'));
  const broker = await start({
    credentials: { alone: { certificate: 'cert' }, both: { certificate: 'cert', secret: 'key', inject: 'bearer' } },
    rules: [
      { allow: `${API}/alone`, credential: 'alone' },
      { allow: `${API}/both`, credential: 'both' },
      { allow: `${API}/none` },
    ],
  });
  const call = async (path) => (await broker.curl(API + path)).body;
  expect([await call('/alone'), await call('/none'), await call('/both')]).toEqual([
    'first false',
    'undefined false',
    'first true',
  ]);
  await setSecret(home, 'cert', identity('second'));
  await expect.poll(() => call('/alone'), PATIENTLY).toBe('second false');
  await setSecret(home, 'cert', 'not-a-certificate');
  await expect.poll(() => call('/alone'), PATIENTLY).toContain('unusable_secret');
});

test.for(['http', 'https'])(
  'origins are reached through an %s proxy, which sees no key',
  async (scheme, { onTestFinished }) => {
    const origins = {
      'api.example.test:443': await startOrigin(),
      'api.example.test:80': await startOrigin({ plain: true }),
    };
    const own = await issueFor('127.0.0.1');
    const asked = [];
    let carried = '';
    const proxy = (scheme === 'http' ? createPlainServer() : createServer(own.tls)).on(
      'connect',
      ({ url, headers }, socket) => {
        asked.push(url);
        const isKnown = headers['proxy-authorization'] === `Basic ${btoa('user:p@ss')}`;
        if (!isKnown || !origins[url]) return socket.end(`HTTP/1.1 ${isKnown ? 403 : 407} No\r\n\r\n`);
        socket.on('error', () => {}).write('HTTP/1.1 200 OK\r\n\r\n');
        socket
          .on('data', (bytes) => (carried += bytes))
          .pipe(connect(origins[url].port, '127.0.0.1').on('error', () => {}))
          .pipe(socket);
      },
    );
    onTestFinished(() => Promise.all([proxy.close(), ...Object.values(origins).map((origin) => origin.close())]));
    const secure = origins['api.example.test:443'];
    const upstream = { proxy: `${scheme}://user:p%40ss@${await listen(proxy)}`, noProxy: '.direct.test' };
    const { start } = await open(onTestFinished, upstream, secure.ca + own.ca);
    const others = [
      'http://api.example.test',
      'https://other.example.test',
      `https://${secure.address}`,
      `https://localhost:${secure.port}`,
    ];
    const broker = await start(policyWith(others.map((url) => ({ allow: `${url}/**` }))));

    expect((await broker.curl(`${API}/me`)).body).toBe('ok');
    const [plain, blocked, ...guarded] = await Promise.all(
      others.map((url) => broker.curl('--noproxy', '', `${url}/me`)),
    );
    expect([secure.requests[0].headers.authorization, plain.body]).toEqual([`Bearer ${KEY}`, 'ok']);
    expect(JSON.parse(blocked.body).reason).toContain('the upstream proxy answered 403');
    expect(guarded.map(({ body }) => JSON.parse(body).error)).toEqual(['address_refused', 'address_refused']);
    expect(asked.toSorted()).toEqual(['api.example.test:443', 'api.example.test:80', 'other.example.test:443']);
    expect(carried).not.toContain(KEY);
  },
);

test("O7: plain HTTP passes a proxy that tunnels only to 443, and its password stays the broker's", async ({
  onTestFinished,
}) => {
  const login = btoa('user:a-long-password');
  const seen = [];
  // Squid's error pages quote the request in a link.
  const proxy = createPlainServer(async (request, response) => {
    const { method, url, headers } = request;
    seen.push([method, url, headers.host, headers['proxy-authorization'], await text(request)].join(' '));
    if (url.endsWith('/down'))
      return response.writeHead(503, { 'content-encoding': 'gzip' }).end(gzipSync(headers['proxy-authorization']));
    response.writeHead(url.endsWith('/login') ? 407 : 200).end(encodeURIComponent(headers['proxy-authorization']));
  }).on('connect', ({ url }, socket) => (seen.push(`CONNECT ${url}`), socket.end('HTTP/1.1 403 Forbidden\r\n\r\n')));
  onTestFinished(() => proxy.close().closeAllConnections());
  const upstream = { proxy: `http://user:a-long-password@${await listen(proxy)}` };
  const { start } = await open(onTestFinished, upstream, (await issueFor('unused.test')).ca);
  const broker = await start({ rules: [{ allow: 'http://apt.example.test/**' }] });

  expect((await broker.curl('-d', 'a=1', 'http://apt.example.test/first?b=2')).body).toMatch(/^Basic%20\*+$/);
  expect((await broker.curl('-X', 'TRACE', 'http://apt.example.test/')).body).toContain('unsupported_request');
  expect((await broker.curl('http://apt.example.test/login')).body).toContain('the upstream proxy answered 407');
  expect(seen).toEqual([
    'CONNECT apt.example.test:80',
    `POST http://apt.example.test/first?b=2 apt.example.test Basic ${login} a=1`,
    `GET http://apt.example.test/login apt.example.test Basic ${login} `,
  ]);
  expect((await broker.curl('--compressed', 'http://apt.example.test/down')).body).toMatch(/^Basic \*+$/);
});

test('one broker serves each workload under the policy that its token names, until the token expires', async ({
  onTestFinished,
}) => {
  const origin = await startOrigin();
  onTestFinished(() => origin.close());
  const { home, start } = await open(onTestFinished, { hosts: { 'api.example.test': origin.address } }, origin.ca);
  const apply = (policy) => home.run(['policy', 'apply', home.write('applied.yaml', policy)]);
  await apply(policyWith());
  await apply({ name: 'reader', rules: [{ allow: `GET ${API}/public` }] });
  const issue = async (...args) => JSON.parse((await home.run(['broker', 'token', '--json', ...args])).stdout);
  const [writer, reader] = [await issue('stage', '--name', 'ci'), await issue('reader')];
  const broker = await start();
  const call = (token, path) => broker.curl('-U', `any:${token}`, API + path);

  expect(Object.keys(writer.env)).toEqual(['KEY']);
  expect((await call(writer.token, '/private')).status).toBe(200);
  expect((await call(reader.token, '/private')).status).toBe(403);
  expect((await broker.curl('--proxy-anyauth', '-U', `any:${reader.token}`, `${API}/public`)).status).toBe(200);
  expect(origin.requests.map(({ headers }) => headers.authorization)).toEqual([`Bearer ${KEY}`, undefined]);
  expect((await home.auditEntries('--sandbox', writer.id)).map(({ path }) => path)).toEqual(['/private']);
  expect(writer.id).toMatch(/^ci-/);

  const forged = reader.token.replace(/\..*\./, /\..*\./.exec(writer.token)[0]);
  for (const token of [forged, '', 'a.b']) expect((await call(token, '/private')).stderr).toContain('407');
  await apply({ name: 'reader', rules: [] });
  await expect.poll(async () => (await call(reader.token, '/public')).status, PATIENTLY).toBe(403);

  const brief = await issue('stage', '--ttl', '4s');
  const socket = connect(broker.port, '127.0.0.1').resume();
  socket.write(
    `CONNECT api.example.test:443 HTTP/1.1\r\nProxy-Authorization: Basic ${btoa(`a:${brief.token}`)}\r\n\r\n`,
  );
  await once(socket, 'close');
  expect(Date.now()).toBeGreaterThanOrEqual(Date.parse(brief.expiresAt));
  expect((await broker.curl('-U', `any:${brief.token}`, 'http://api.example.test/')).body).toContain('has expired');
  expect((await home.auditEntries('--sandbox', brief.id)).filter(({ error }) => error === 'timeout')).toEqual([]);
});
