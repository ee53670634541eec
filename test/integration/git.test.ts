import { randomBytes } from 'node:crypto';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { gitThrough, startGitServer } from '../support/git.ts';
import { startProtocolStage } from '../support/protocol-stage.ts';
import { KEY } from '../support/stage.ts';

const HOST = 'git.example.test';
let server, stage;

beforeAll(async () => {
  server = await startGitServer({ authorization: `Basic ${btoa(`bot:${KEY}`)}` });
  stage = await startProtocolStage(
    server.ca,
    { [HOST]: server.address },
    {
      credentials: { git: { secret: 'key', inject: { basic: { user: 'bot' } } } },
      rules: [{ allow: `GET,POST https://${HOST}/acme/app.git/**`, credential: 'git' }],
    },
  );
});
afterAll(() => Promise.all([stage.close(), server.close()]));

async function git(...args) {
  const { code, stdout, stderr } = await gitThrough(stage.broker, stage.home.root, ...args);
  if (code !== 0) throw new Error(stderr);
  return stdout.trimEnd();
}

test.for(['HTTP/1.1', 'HTTP/2'])('H2: a push of 5 MiB over %s is a probe, then a chunked pack', async (version) => {
  const name = version.replace('/', '-');
  await git('clone', '--config', `http.version=${version}`, `https://${HOST}/acme/app.git`, name);
  stage.home.write(`${name}/large`, randomBytes(5 << 20));
  await git('-C', name, 'add', '.');
  await git('-C', name, 'commit', '-m', 'Add a large file');
  const [seen, audited] = [server.requests.length, (await stage.home.auditEntries()).length];
  await git('-C', name, 'push', 'origin', `HEAD:${name}`);

  expect(server.git('acme/app.git', 'rev-parse', name)).toBe(await git('-C', name, 'rev-parse', 'HEAD'));
  const [, probe, pack] = server.requests.slice(seen);
  expect([String(probe.body), pack.headers['transfer-encoding']]).toEqual(['0000', 'chunked']);
  expect(pack.body.length).toBeGreaterThan(5 << 20);
  const entries = (await stage.home.auditEntries()).slice(audited).filter(({ host }) => host === HOST);
  expect(entries).toMatchObject(['GET', 'POST', 'POST'].map((method) => ({ method, secret: 'key', status: 200 })));
});

test('twelve large pushes at once all end, though git prefers HTTP/2', async () => {
  await git('clone', `https://${HOST}/acme/app.git`, 'busy');
  const names = Array.from({ length: 12 }, (_, index) => `busy-${index}`);
  for (const name of names) {
    await git('-C', 'busy', 'switch', '--orphan', name);
    stage.home.write('busy/large', randomBytes(1_200_000));
    await git('-C', 'busy', 'add', '.');
    await git('-C', 'busy', 'commit', '-m', name);
  }
  await Promise.all(names.map((name) => git('-C', 'busy', '-c', 'http.version=HTTP/2', 'push', 'origin', name)));
  expect(server.git('acme/app.git', 'rev-parse', ...names)).toBe(await git('-C', 'busy', 'rev-parse', ...names));
});

test('a push that starts over HTTP/2 sends its pack over HTTP/1.1, where curl cannot make git wait for ever', async () => {
  await git('clone', `https://${HOST}/acme/app.git`, 'traced');
  stage.home.write('traced/large', randomBytes(1_200_000));
  await git('-C', 'traced', 'add', '.');
  await git('-C', 'traced', 'commit', '-m', 'Add a large file');
  const traced = 'alias.traced=!GIT_TRACE_CURL=1 GIT_TRACE_CURL_NO_DATA=1 git push origin HEAD:traced 2>&1';
  const lines = (await git('-C', 'traced', '-c', traced, 'traced')).matchAll(/Send header: (GET|POST) \S+ (\S+)/g);
  expect([...lines].map(([, method, version]) => `${method} ${version}`)).toEqual([
    'GET HTTP/2',
    'POST HTTP/2',
    'POST HTTP/1.1',
    'POST HTTP/1.1',
  ]);
});
