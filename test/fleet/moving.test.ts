import { randomBytes } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { Outkey } from '../../clients/sdk/index.ts';
import { PATIENTLY } from '../support/stage.ts';
import { brokersOf, keepCalling, useCluster } from './use-cluster.ts';

const fleet = useCluster({ a: { capacity: { sandboxes: 2 } }, b: { capacity: { sandboxes: 4 } } });
const CALL = 'curl -sS https://api.example.test/v1/me';

test('a sandbox paused on one node resumes on the other, with its processes, when the first is full', async () => {
  const { a, b, cluster } = fleet;
  const id = await a.create();
  await a.remember(id, 'only in memory');
  await a.sh(id, 'echo on disk >note');
  expect(await b.post(id, 'pause')).toMatchObject({ state: 'paused', node: 'a', durable: true });
  // While there is room it stays where its snapshot is.
  expect(await b.post(id, 'resume')).toMatchObject({ state: 'running', node: 'a' });
  await a.post(id, 'pause');

  await Promise.all([a.create(), a.create()]);
  expect(await a.post(id, 'resume')).toMatchObject({ state: 'running', node: 'b' });
  expect([await a.recall(id), await a.sh(id, 'cat note')]).toEqual(['only in memory', 'on disk']);
  expect(await a.sh(id, CALL)).toBe('ok');
  expect(cluster.origin.requests).toMatchObject([
    { from: b.host.address, headers: { authorization: `Bearer ${cluster.secret}` } },
  ]);
  expect([a.vmms().length, b.vmms().length]).toEqual([2, 1]);
  expect(await a.cli(['ls'])).toMatch(new RegExp(`${id} +running +agent +b `));
});

test('creates and branches go where there is room, and are refused when there is none', async () => {
  const { a, b } = fleet;
  const parent = await a.create();
  await a.remember(parent, 'inherited');
  const { id: checkpoint } = await b.post(parent, 'checkpoints');
  const { sandboxes: children } = await b.post(parent, 'branch', { count: 2 });
  expect(children.map(({ node, state }) => `${node} ${state}`).sort()).toEqual(['a running', 'b running']);
  const later = await b.create({ from: checkpoint });
  for (const id of [...children.map((child) => child.id), later]) expect(await a.recall(id)).toBe('inherited');

  const repeat = (node) => node.api.call('POST', '/v1/sandboxes', { json: {}, headers: { 'idempotency-key': 'k' } });
  const [first, second] = await Promise.all([repeat(a), repeat(b)]);
  expect(first).toMatchObject({ id: second.id, node: 'b' });
  expect(await a.cli(['run', '--policy', 'agent', '--', 'sh', '-c', CALL])).toBe('ok');
  await expect.poll(() => b.vmms().length, PATIENTLY).toBe(3);

  await expect(a.branch(parent, 2)).rejects.toMatchObject({ code: 'at_capacity' });
  expect(await b.list()).toHaveLength(5);
  await a.create();
  await expect(a.create()).rejects.toMatchObject({ code: 'at_capacity' });
});

test("any node carries a sandbox's streams: input, output, files and ports", async () => {
  const { a, b } = fleet;
  const id = await b.create();
  expect(await a.cli(['exec', id, '--', 'tr', 'a-z', 'A-Z'], 'through two nodes')).toBe('THROUGH TWO NODES');
  const bytes = randomBytes(5_000_000);
  const file = `/v1/sandboxes/${id}/files/content?path=/home/user/blob`;
  await a.api.call('PUT', file, { bytes: Readable.from([bytes]) });
  expect((await buffer(a.api.chunks('GET', file))).equals(bytes)).toBe(true);
  await expect(a.api.call('GET', `${file}-none`)).rejects.toMatchObject({ code: 'not_found' });

  await a.post(id, 'processes', { command: ['sh', '-c', 'echo hello >index.html; exec python3 -m http.server 8000'] });
  const url = await a.cli(['port', id, '8000', '--listen', `${a.host.address}:8080`]);
  const page = () => fetch(url).then((reply) => reply.text());
  await expect.poll(page, PATIENTLY).toBe('hello\n');
  await b.cli(['node', 'drain']);
  expect([(await a.get(id)).node, await page()]).toEqual(['a', 'hello\n']);
  await b.cli(['port', id, '8000', '--close']);
  await expect(page()).rejects.toThrow('fetch failed');
});

test('a drain under load loses no call, no output and no process', async () => {
  const { a, b } = fleet;
  const ids = [await a.create(), await a.create()];
  const paused = (await a.post(ids[0], 'branch', { paused: true })).sandboxes[0].id;
  for (const id of ids) await keepCalling(a, id);
  const sandbox = await new Outkey({ home: b.home.root }).get(ids[0]);
  const counter = await sandbox.start('i=0; until [ -e stop ]; do echo $i; i=$((i + 1)); sleep 0.2; done');
  const output = (async () => {
    let all = '';
    for await (const { data } of counter.output()) all += data;
    return all;
  })();

  let isOver = false;
  const writers = ids.map(async (id, at) => {
    let written = 0;
    while (!isOver) await [a, b][at].sh(id, `echo ${written++} >>log`);
    return written;
  });
  await expect.poll(() => ids.map((id) => brokersOf(fleet, id)), PATIENTLY).toEqual([['a'], ['a']]);
  const lines = (await b.cli(['node', 'drain', 'a', '--wait', '5s', '--json']))
    .split('\n')
    .map((line) => JSON.parse(line));
  expect(lines.toSorted((x, y) => x.sandbox.localeCompare(y.sandbox))).toEqual(
    [...ids, paused].sort().map((id) => ({ sandbox: id, to: 'b', problem: null })),
  );
  await expect.poll(() => ids.map((id) => brokersOf(fleet, id).join()), PATIENTLY).toEqual(['a,b', 'a,b']);
  isOver = true;

  const counting = (length) => Array.from({ length }, (_, at) => at).join('\n');
  for (const [at, id] of ids.entries()) expect(counting(await writers[at])).toBe(await b.sh(id, 'cat log'));
  await b.sh(ids[0], 'touch stop');
  const heard = (await output).trimEnd();
  expect(heard).toBe(counting(heard.split('\n').length));
  expect([a.vmms(), await a.states(), (await a.get(paused)).state]).toEqual([
    [],
    { a: 'draining', b: 'active' },
    'paused',
  ]);
  expect((await a.get(await a.create())).node).toBe('b');
});

test('a drain that cannot move a sandbox says so, and leaves it running', async () => {
  const { a, b, cluster } = fleet;
  const id = await a.create();
  await a.remember(id, 'still here');
  a.refuse(cluster.s3.port);
  const { code, stdout } = await b.home.run(['node', 'drain', 'a']);
  expect([code, stdout]).toEqual([1, expect.stringMatching(/only its node has its snapshot.*ECONNREFUSED/)]);
  expect(await b.get(id)).toMatchObject({ node: 'a', state: 'running' });
  expect(await b.recall(id)).toBe('still here');
});

test('a drain into too little room moves what fits, and leaves the rest running', async () => {
  const { a, b } = fleet;
  await Promise.all([a.create(), b.create(), b.create(), b.create()]);
  expect((await b.home.run(['node', 'drain'])).stdout.match(/has room for it/g)).toHaveLength(2);
  const places = (await a.list()).map(({ node, state }) => `${node} ${state}`);
  expect(places.sort()).toEqual(['a running', 'a running', 'b running', 'b running']);
});

test('a template that is built on one node starts on the other', async () => {
  const { a, b } = fleet;
  await a.cli(['template', 'build', 'tools', '--setup', 'echo built >/home/user/proof']);
  const id = await b.create({ template: 'tools' });
  expect([(await b.get(id)).node, await b.sh(id, 'cat proof')]).toEqual(['b', 'built']);
  await b.cli(['template', 'rm', 'tools']);
  await expect(a.create({ template: 'tools' })).rejects.toMatchObject({ code: 'not_found' });
  await b.cli(['rm', id]);
  const builds = (node) => readdirSync(join(node.home.root, 'templates')).filter((name) => name.includes('.tp-'));
  await expect.poll(() => [builds(a), builds(b)], PATIENTLY).toEqual([[], []]);
});
