// What holds across the fleet.
import { spawn } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { GetObjectCommand } from '@aws-sdk/client-s3';
import { Sandbox } from 'e2b';
import { expect, onTestFinished, test } from 'vitest';
import { finish } from '../support/home.ts';
import { PATIENTLY } from '../support/stage.ts';
import { POLICY } from '../support/world.ts';
import { useCluster } from './use-cluster.ts';

const fleet = useCluster({
  a: {
    fleet: { discardSeconds: '0' },
    capacity: { sandboxes: 2 },
    e2b: { listen: '127.0.0.1:7001' },
    api: { listen: '127.0.0.1:7002' },
  },
  b: { fleet: { discardSeconds: '0', cacheMiB: '0' } },
});
const statusOf = (node, id, path, flags = '') =>
  node.sh(id, `curl -so /dev/null -w '%{http_code}' ${flags} https://api.example.test${path}`);

async function apply(node, name, rules) {
  const text = POLICY.replace('name: agent', `name: ${name}`).replace(/rules:.*/s, `rules: ${JSON.stringify(rules)}`);
  await node.cli(['policy', 'apply', node.home.write(`${name}.yaml`, text)]);
}

test('one budget holds across both nodes', async () => {
  const { a, b, cluster } = fleet;
  await apply(a, 'thrifty', [{ allow: 'GET https://api.example.test/**', credential: 'api', budget: '25/day' }]);
  const ids = [await a.create({ policy: 'thrifty' }), await b.create({ policy: 'thrifty' })];
  // Each has some of it before they race for the rest.
  for (const id of ids) expect(await statusOf(a, id, '/first')).toBe('200');
  const race = (id) => a.sh(id, `curl -sZ -o /dev/null -w '%{http_code}\\n' 'https://api.example.test/[1-30]'`);
  const statuses = (await Promise.all(ids.map(race))).join('\n').split('\n');
  expect(statuses.sort()).toEqual([...Array(23).fill('200'), ...Array(37).fill('429')]);
  expect(cluster.origin.requests).toHaveLength(25);
  expect(new Set(cluster.origin.requests.map(({ from }) => from)).size).toBe(2);
});

test('policies, secrets, approvals and revocations made on one node hold on the other', async () => {
  const { a, b, cluster } = fleet;
  await apply(a, 'changing', []);
  const id = await b.create({ policy: 'changing' });
  expect(await statusOf(b, id, '/v1/me')).toBe('403');
  const rules = [
    { allow: 'GET https://api.example.test/**', credential: 'api' },
    { ask: 'POST https://api.example.test/**', credential: 'api' },
  ];
  await apply(a, 'changing', rules);
  await a.cli(['secret', 'set', 'api-key'], 'sk_live_rotated0000000000000000000000000\n');
  expect(await statusOf(b, id, '/v1/me')).toBe('200');
  expect(cluster.origin.requests.at(-1).headers.authorization).toMatch(/rotated/);

  // Back and forth between two polls of the store.
  const apiApply = (node, name) =>
    node.api.call('POST', '/v1/policies', { json: { text: readFileSync(join(a.home.root, name), 'utf8') } });
  a.home.write('closed.yaml', 'version: 1\nname: changing\n');
  await apiApply(b, 'closed.yaml');
  await apiApply(a, 'changing.yaml');
  expect(await statusOf(b, id, '/v1/me')).toBe('200');

  const asking = statusOf(b, id, '/v1/refunds', '-X POST');
  const pending = async () => (await a.api.call('GET', '/v1/approvals')).approvals;
  await expect.poll(pending, PATIENTLY).toHaveLength(1);
  await a.cli(['approve', (await pending())[0].id]);
  expect(await asking).toBe('200');

  const [child] = await b.branch(id);
  expect((await a.cli(['revoke', id])).split('\n')).toEqual([id, child]);
  expect(await statusOf(b, child, '/v1/me')).toBe('403');
});

test("either node answers and verifies the whole audit log, and finds an edit of the other's part", async () => {
  const { a, b } = fleet;
  const ids = [await a.create(), await b.create()];
  for (const id of ids) await statusOf(a, id, `/v1/${id}`);
  const paths = async (node) => (await node.home.auditEntries('--verdict', 'allow')).map(({ path }) => path);
  const wanted = expect.arrayContaining(ids.map((id) => `/v1/${id}`));
  for (const node of [a, b]) await expect.poll(() => paths(node), PATIENTLY).toEqual(wanted);
  expect((await a.api.call('GET', `/v1/audit?sandbox=${ids[1]}&verdict=allow`)).entries).toHaveLength(1);
  expect(await b.api.call('GET', '/v1/audit/verify')).toMatchObject({ problems: [] });
  expect(await a.cli(['audit', 'verify'])).toMatch(/The log is intact/);

  const found = await finish(spawn('grep', ['-rl', `/v1/${ids[1]}`, a.home.audit]));
  const copy = found.stdout.trim();
  const text = readFileSync(copy, 'utf8');
  writeFileSync(copy, text.replace('/v1/sb', '/v2/sb'));
  expect(await a.home.run(['audit', 'verify'])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('was edited'),
  });
  writeFileSync(copy, text);
});

test('the bucket holds nothing in the clear, a node needs no cache, and what is removed goes from the bucket', async () => {
  const { a, b, cluster } = fleet;
  const { s3, site } = cluster;
  const id = await b.create();
  await b.remember(id, 'a-marker-in-memory');
  const { snapshot } = await b.post(id, 'pause');
  const names = await s3.keysIn(site.bucket);
  expect(new Set(names.map((name) => name.split('/')[1]))).toEqual(new Set(['audit', 'snapshots', 'templates']));
  for (const Key of names) {
    const found = await s3.client.send(new GetObjectCommand({ Bucket: site.bucket, Key })).catch(() => undefined);
    const bytes = await buffer(found?.Body ?? []);
    expect(['a-marker', 'requestId', 'Linux version', '"tenant"'].filter((text) => bytes.includes(text))).toEqual([]);
  }

  const isCached = () => existsSync(join(b.home.root, 'snapshots/default', snapshot));
  await expect.poll(isCached, PATIENTLY).toBe(false);
  expect(await a.recall(id)).toBe('a-marker-in-memory');
  await a.cli(['rm', id]);
  await expect.poll(() => s3.keysIn(site.bucket), PATIENTLY).not.toContain(`default/snapshots/${snapshot}`);
});

test("a token's role and tenant hold for a sandbox on another node, and its port lets no stranger in", async () => {
  const { a, b } = fleet;
  const id = await b.create();
  const call = async (flags, path = `${id}/exec`) => {
    const token = await b.cli(['token', 'create', 'visitor', ...flags]);
    const headers = [
      '-H',
      `authorization: Bearer ${token}`,
      '-H',
      'x-outkey-relay: e30=',
      '--json',
      '{"command":["true"]}',
    ];
    const curl = [
      'curl',
      '-so',
      '/dev/null',
      '-w',
      '%{http_code}',
      ...headers,
      `http://127.0.0.1:7002/v1/sandboxes/${path}`,
    ];
    return (await finish(spawn(a.host.enter[0], [a.host.enter[1], ...curl], { env: a.home.env }))).stdout;
  };
  expect(await call(['--role', 'operator', '--policy', 'agent', '--shared'])).toBe('200');
  expect(await call(['--role', 'operator', '--policy', 'agent'])).toBe('404');
  expect(await call(['--role', 'auditor'])).toBe('403');
  expect(await call(['--role', 'operator', '--policy', 'other', '--shared'])).toBe('404');
  expect(await call(['--role', 'admin', '--tenant', 'other'])).toBe('404');
  const stranger = await finish(
    spawn('curl', ['-sk', `https://${b.host.address}:7443/v1/sandboxes`], { env: a.home.env }),
  );
  expect([stranger.code, stranger.stdout]).toEqual([35, '']);
});

test("E2B's SDK works through one node in sandboxes on the other", async () => {
  const { a, b } = fleet;
  // The SDK runs here, and the adapter listens on its own host's loopback.
  const door = await a.host.expose(7001);
  onTestFinished(door.close);
  const apiKey = await b.cli(['token', 'create', 'sdk', '--role', 'operator', '--policy', 'agent', '--e2b']);
  const options = {
    apiKey,
    apiUrl: door.url,
    sandboxUrl: door.url,
    domain: 'outkey.invalid',
    requestTimeoutMs: 180_000,
  };
  await Promise.all([a.create(), a.create()]);
  const sandbox = await Sandbox.create({ ...options, envs: { COLOUR: 'green' } });
  expect((await a.get(sandbox.sandboxId)).node).toBe('b');
  await sandbox.files.write('note', 'kept');
  expect((await sandbox.commands.run('echo $COLOUR; cat note')).stdout).toBe('green\nkept');
  expect(await Sandbox.list(options).nextItems()).toMatchObject([{ sandboxId: sandbox.sandboxId }]);

  const { snapshotId } = await sandbox.createSnapshot();
  expect(await (await Sandbox.create(snapshotId, options)).kill()).toBe(true);
  await Sandbox.deleteSnapshot(snapshotId, options);
  for (const { id, node } of await a.list()) if (node === 'a') await a.cli(['rm', id]);
  await sandbox.setTimeout(25_000);
  await b.cli(['node', 'drain']);
  expect([(await a.get(sandbox.sandboxId)).node, await sandbox.files.read('note')]).toEqual(['a', 'kept']);
  await expect.poll(() => a.list(), PATIENTLY).toEqual([]);
});
