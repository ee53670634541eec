import { spawn } from 'node:child_process';
import { X509Certificate } from 'node:crypto';
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { splitReply, talk } from '../support/broker.ts';
import { finish } from '../support/home.ts';
import { type Origin, startOrigin } from '../support/origin.ts';
import { API, KEY, PATIENTLY, request, type Stage, startStage } from '../support/stage.ts';

let stage: Stage;
let stranger: Origin;

beforeAll(async () => {
  stranger = await startOrigin({ hosts: ['stranger.example.test'] });
  stage = await startStage({
    rules: [{ allow: 'https://*.example.test/**', credential: 'api' }],
    hosts: (address) => ({ 'misnamed.example.test': address, 'stranger.example.test': stranger.address }),
  });
});
beforeEach(() => stage.reset());
afterAll(() => Promise.all([stage.close(), stranger.close()]));

test('T1: openssl verify -x509_strict accepts the chain', async () => {
  const socket = await stage.broker.secure('api.example.test');
  const peer = socket.getPeerCertificate(true);
  socket.destroy();
  const leaf = stage.home.write('leaf.pem', new X509Certificate(peer.raw).toString());
  const issuer = stage.home.write('issuer.pem', new X509Certificate(peer.issuerCertificate.raw).toString());
  const strictly = ['verify', '-x509_strict', '-purpose', 'sslserver', '-verify_hostname', 'api.example.test'];
  const result = await finish(
    spawn('openssl', [...strictly, '-CAfile', stage.broker.caFile, '-untrusted', issuer, leaf]),
  );
  expect(result).toMatchObject({ code: 0, stdout: `${leaf}: OK\n` });
});

test("T1: Python accepts the chain under the flags of 3.13's default context", async () => {
  const script = `
import ssl, sys, urllib.request
context = ssl.create_default_context(cafile=sys.argv[1])
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen("${API}/", context=context).read().decode())`;
  const env = { ...stage.home.env, https_proxy: stage.broker.proxyUrl };
  expect(await finish(spawn('python3', ['-c', script, stage.broker.caFile], { env }))).toMatchObject({
    stdout: 'ok\n',
  });
  expect(stage.origin.requests[0].headers.authorization).toBe(`Bearer ${KEY}`);
});

test('TLS 1.2 works', async () => {
  expect((await stage.broker.curl('--tls-max', '1.2', API)).body).toBe('ok');
});

test.each(['192.0.2.7', '[2001:db8::7]', `${'a'.repeat(63)}.${'b'.repeat(63)}.test`])(
  'a refusal for %s arrives over verified TLS',
  async (host) => {
    expect(await stage.broker.curl(`https://${host}/`)).toMatchObject({ code: 0, status: 403 });
  },
);

test('T2: a client with a trust store of its own leaves an entry with the host and the remedy', async () => {
  const { code } = await stage.broker.curl(
    '--cacert',
    stage.home.write('own.pem', stranger.ca),
    'https://own.example.test/',
  );
  expect(code).toBe(60);
  await expect
    .poll(async () => (await stage.home.auditEntries()).filter(({ host }) => host === 'own.example.test'), PATIENTLY)
    .toMatchObject([{ verdict: 'deny', status: null, reason: expect.stringContaining('trust store') }]);
});

test.each([
  ['misnamed', 'another name'],
  ['stranger', 'upstream.ca'],
])('T5: the certificate of %s.example.test gives a 502, and nothing is sent', async (name, cause) => {
  const { status, body } = await stage.broker.curl('-d', 'data', `https://${name}.example.test/`);
  expect(status).toBe(502);
  expect(JSON.parse(body)).toMatchObject({ error: 'upstream_certificate', reason: expect.stringContaining(cause) });
  expect([...stage.origin.requests, ...stranger.requests]).toEqual([]);
});

test.each(['API.Example.TEST', 'api.example.test.', 'api.example.test:443'])('T6: %s is the one name', async (host) => {
  const socket = await stage.broker.secure('api.example.test', { servername: 'Api.example.test' });
  expect(splitReply(await talk(socket, request('GET /', `Host: ${host}`))).status).toBe(200);
  expect(stage.origin.requests[0].headers.host).toBe('api.example.test');
});

test.each([
  [403, 'GET /', 'Host: other.example.test'],
  [403, 'GET /', 'Host: api.example.test:8443'],
  [403, 'GET /', 'Host: api.example.test..'],
  [403, 'GET /', 'Host: api.example.test@other.example.test'],
  [403, 'GET /', 'Host: api%2eexample.test'],
  [403, 'GET /', 'Host: api.example.test\r\nHost: other.example.test'],
  [403, 'GET https://other.example.test/', 'Host: api.example.test'],
  [403, 'GET http://api.example.test:443/', 'Host: api.example.test'],
  [400, 'GET /', 'Host: api.example.test\0.other.test'],
])('T6: %i for %s with %j', async (status, line, host) => {
  const reply = await talk(await stage.broker.secure('api.example.test'), request(line, host));
  expect(splitReply(reply).status).toBe(status);
  expect(stage.origin.requests).toEqual([]);
});

test.each(['0x7f.1', '2130706433', '127.1', '0177.0.0.1'])('T6: the numeric form %s is refused', async (host) => {
  await expect(stage.broker.tunnel(`${host}:443`)).rejects.toThrow(/403.*invalid_host/s);
});

test.each(['other.example.test', 'a b.example.test'])(
  'T6: the server name %j is refused in the tunnel',
  async (servername) => {
    const options = { servername, checkServerIdentity: () => undefined };
    await expect(stage.broker.secure('api.example.test', options)).rejects.toMatchObject({ code: 'ECONNRESET' });
  },
);
