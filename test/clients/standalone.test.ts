// Clients on the host, through `outkey broker`.
import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { runProgram } from '../../core/program.ts';
import { findGo } from '../../guest-image/go.ts';
import { finish } from '../support/home.ts';
import { startOrigin } from '../support/origin.ts';
import { API, KEY, startStage } from '../support/stage.ts';
import { transfer } from '../support/transfer.ts';
import { compileJava, PROGRAMS } from './prepare.ts';

const PLAIN = 'http://plain.example.test';
let stage, plain;

beforeAll(async () => {
  plain = await startOrigin({ plain: true, handler: ({ body }, response) => response.end(body) });
  stage = await startStage({
    rules: [{ allow: `${PLAIN}/**` }],
    hosts: () => ({ 'plain.example.test': plain.address }),
  });
  stage.origin.handler = plain.handler;
});
afterAll(() => Promise.all([stage.close(), plain.close()]));

async function run(program, args, env) {
  const { code, stdout, stderr } = await finish(spawn(program, args, { env: { ...stage.home.env, ...env } }));
  if (code !== 0) throw new Error(stderr);
  return stdout;
}

async function expectKeyedAndAudited(path, count) {
  const sent = stage.origin.requests.filter(({ url }) => url === path).map(({ headers }) => headers.authorization);
  expect(sent).toEqual(Array(count).fill(`Bearer ${KEY}`));
  const entries = (await stage.home.auditEntries()).filter((entry) => entry.path === path && entry.status === 200);
  expect(entries.map(({ secret }) => secret)).toEqual([...Array(count).fill('key'), ...Array(count).fill(null)]);
}

test('Go needs only the variables', async () => {
  const { proxyUrl, caFile } = stage.broker;
  const client = join(stage.home.root, 'client');
  await runProgram(findGo(), ['build', '-o', client, join(PROGRAMS, 'client.go')]);
  const env = { HTTPS_PROXY: proxyUrl, HTTP_PROXY: proxyUrl, SSL_CERT_FILE: caFile };
  expect(await run(client, [`${API}/go`], env)).toBe('HTTP/2.0 200 streamed\n');
  expect(await run(client, [`${PLAIN}/go`], env)).toBe('HTTP/1.1 200 streamed\n');
  await expectKeyedAndAudited('/go', 1);
});

test('Java needs properties and a trust store', async () => {
  const { proxyUrl, caFile } = stage.broker;
  const { hostname, port, password } = new URL(proxyUrl);
  const classes = await compileJava(join(stage.home.root, 'classes'));
  const store = join(stage.home.root, 'outkey.p12');
  await run('keytool', ['-importcert', '-noprompt', '-file', caFile, '-keystore', store, '-storepass', 'changeit']);
  const properties = [
    ...['http', 'https'].flatMap((scheme) => [`-D${scheme}.proxyHost=${hostname}`, `-D${scheme}.proxyPort=${port}`]),
    ...[`-Dhttps.proxyPassword=${password}`, '-Djdk.http.auth.tunneling.disabledSchemes='],
    ...[`-Djavax.net.ssl.trustStore=${store}`, '-Djavax.net.ssl.trustStorePassword=changeit'],
  ];
  const java = (url) => run('java', [...properties, '-cp', classes, 'Client', url]);
  expect(await java(`${API}/java`)).toBe('HTTP_2 200 streamed\n200 buffered\n');
  expect(await java(`${PLAIN}/java`)).toBe('HTTP_1_1 200 streamed\n200 buffered\n');
  await expectKeyedAndAudited('/java', 2);
});

test.for(['1.1', '2'])(
  "1 GiB each way over HTTP/%s raises a worker's memory by under 64 MB",
  async (version, { annotate }) => {
    const { sent, received, growth } = await transfer(1024, version);
    await annotate(`It rose by ${Math.round(growth / 1e6)} MB.`);
    expect(received).toEqual(sent);
    expect(growth).toBeLessThan(64e6);
  },
);
