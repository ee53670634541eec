// Routing and placement between two daemons in this process, on real PostgreSQL and S3 servers.
import assert from 'node:assert/strict';
import { copyFileSync } from 'node:fs';
import { connect } from 'node:net';
import { sql } from 'kysely';
import { stringify } from 'yaml';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { Outkey } from '../../clients/sdk/index.ts';
import { openDatabase } from '../../core/database.ts';
import { Agent } from '../../orchestrator/runtime/guest/agent.ts';
import { AccessStore } from '../../orchestrator/store/access.ts';
import { freePorts } from '../support/conda.ts';
import { eventually } from '../support/eventually.ts';
import { startOrigin } from '../support/origin.ts';
import { startPostgres } from '../support/postgres.ts';
import { S3_ENVIRONMENT, startS3 } from '../support/s3.ts';
import { Service } from '../support/service.ts';
import { API, bearerOf, formOf, sendJson } from '../support/subjects.ts';
import { addTeam, idsOf, ownerOf } from '../support/teams.ts';

const PATIENTLY = { timeout: 60_000 };
const [a, b] = [new Service(), new Service()];
let postgres, s3, origin, database;

beforeAll(async () => {
  for (const [name, value] of Object.entries(S3_ENVIRONMENT)) vi.stubEnv(name, value);
  [postgres, s3] = await Promise.all([startPostgres(), startS3()]);
  [origin, database] = await Promise.all([startOrigin(), postgres.createDatabase()]);
  const upstream = { hosts: { 'api.example.test': origin.address }, ca: 'origin.pem' };
  const shared = { database, bucket: await s3.createBucket(), endpoint: s3.endpoint };
  for (const [node, service] of Object.entries({ a, b })) {
    if (service === b) copyFileSync(a.home.masterKey, b.home.masterKey);
    const listen = `127.0.0.1:${(await freePorts(1))[0]}`;
    const fleet = { ...shared, node, listen, leaseSeconds: 9, restartSeconds: 9 };
    service.home.write('origin.pem', origin.ca);
    service.host.hasTraffic = true;
    await service.open({ fleet, upstream, capacity: { sandboxes: 2 } });
  }
});
afterEach(async () => {
  for (const [name, node] of Object.entries({ a, b })) {
    await node.start();
    await node.api.call('DELETE', `/v1/nodes/${name}/drain`);
  }
  await a.removeAll();
  // Placement goes by the capacity that each node reported when it last renewed its lease.
  await eventually(async () => assert.deepEqual(await freeSandboxes(), [2, 2]));
});
afterAll(async () => {
  await Promise.all([a.close(), b.close()]);
  await Promise.all([s3?.stop(), postgres?.close(), origin?.close()]);
});

const freeSandboxes = async () => (await a.api.call('GET', '/v1/nodes')).nodes.map((node) => node.freeSandboxes);
const nodesOf = async () => (await a.list()).map(({ node }) => node);

async function noted(node, text) {
  const id = await node.create();
  await node.note(id, text);
  return id;
}

test("any node takes a sandbox's calls, and only its owner runs it", async () => {
  const id = await a.create();
  await b.note(id, 'through b');
  expect(await b.notes(id)).toEqual(['through b', 'through b']);
  const { id: checkpoint } = await b.post(id, 'checkpoints');
  const copy = await b.create({ from: checkpoint });
  expect(await b.get(copy)).toMatchObject({ node: 'a', parent: id });
  expect(await b.post(id, 'pause')).toMatchObject({ node: 'a', state: 'paused', durable: true });
  expect(b.remains().guests).toEqual([]);
  await b.remove(copy);
  expect(a.remains().guests).toEqual([]);
});

test('a name is held once across nodes, and any node finds it', async () => {
  const id = await a.create({ name: 'fix', labels: { team: 'web' } });
  await expect(b.create({ name: 'fix' })).rejects.toThrow('The name fix is in use');
  await b.note('fix', 'by name');
  expect(await b.notes(id.slice(0, 10))).toEqual(['by name', 'by name']);
  expect((await b.api.call('GET', '/v1/sandboxes?label=team%3Dweb')).sandboxes).toMatchObject([{ id }]);
  await expect(b.api.call('DELETE', '/v1/policies/agent')).rejects.toThrow('still follows');
  await b.remove('fix');
  expect(await a.list()).toEqual([]);
});

test("a call that is passed on keeps its caller's name, role and tenant", async () => {
  const id = await a.create();
  const path = `/v1/sandboxes/${id}/pause`;
  for (const claims of [
    { role: 'admin', tenant: 'other' },
    { role: 'operator', policies: ['other'], shared: true },
    { role: 'operator', policies: ['agent'] },
  ])
    await expect((await b.client(claims)).call('POST', path, { json: {} })).rejects.toMatchObject({
      code: 'not_found',
    });
  await (
    await b.client({ name: 'ci', role: 'operator', policies: ['agent'], shared: true })
  ).call('POST', path, { json: {} });
  const { entries } = await a.api.call('GET', `/v1/audit?sandbox=${id}&kinds=lifecycle`);
  expect(entries.find(({ action }) => action === 'sandbox.pause').actor).toMatch(/^token:.*ci/);
});

test('creates and branches go where there is capacity, and are refused when there is none', async () => {
  const parent = await noted(a, 'shared');
  await a.create();
  await a.create();
  const [child] = await a.branch(parent);
  expect(await nodesOf()).toEqual(['a', 'a', 'b', 'b']);
  expect(await a.notes(child)).toEqual(['shared', 'shared']);
  await expect(a.create()).rejects.toMatchObject({ code: 'at_capacity' });
  await expect(a.branch(parent)).rejects.toMatchObject({ code: 'at_capacity' });
  expect(await nodesOf()).toHaveLength(4);
});

test('a create that went to another node is not made again when its reply was lost', async () => {
  const lost = vi.spyOn(AccessStore.prototype, 'addReply').mockResolvedValue();
  onTestFinished(() => lost.mockRestore());
  const [first] = [await a.create(), await a.create()];
  const create = () => a.api.call('POST', '/v1/sandboxes', { json: {}, headers: { 'idempotency-key': 'once' } });
  const { id, node } = await create();
  await a.remove(first);
  expect([node, (await create()).id]).toEqual(['b', id]);
});

test("a port reaches a guest on another node, and its reply's end is the guest's own", async () => {
  const server = await startOrigin({ plain: true });
  server.handler = (_, { socket }) => socket.end('HTTP/1.0 200 OK\r\n\r\nfrom b');
  const bridge = vi.spyOn(Agent.prototype, 'bridge').mockImplementation(() => connect(server.port, '127.0.0.1'));
  onTestFinished(() => (bridge.mockRestore(), server.close()));
  const { url } = await a.api.call('PUT', `/v1/sandboxes/${await b.create()}/ports/80`, { json: {} });
  expect(await (await fetch(url)).text()).toBe('from b');
});

test('a paused sandbox resumes on another node when its own is full', async () => {
  const id = await noted(a, 'moved');
  await a.post(id, 'pause');
  await Promise.all([a.create(), a.create()]);
  expect(await a.notes(id)).toEqual(['moved', 'moved']);
  expect(await a.get(id)).toMatchObject({ node: 'b', state: 'running' });
});

test('a drain moves running sandboxes with their memory, and new ones go elsewhere', async () => {
  const id = await noted(a, 'drained');
  for await (const _ of b.api.lines('POST', '/v1/nodes/a/drain', { json: {} }));
  await a.create();
  expect([await nodesOf(), a.remains().guests]).toEqual([['b', 'b'], []]);
  expect(await a.notes(id)).toEqual(['drained', 'drained']);
});

test('a sandbox does not move to a node with another kernel, but does to one that does not state its own', async () => {
  const runOn = (node, details) => node.restart(() => (node.host.details = details));
  onTestFinished(() => runOn(a, {}));
  // Its template states no kernel, as an older release's do.
  const id = await noted(a, 'old');
  await Promise.all([runOn(a, { hostKernel: '6.1' }), runOn(b, { hostKernel: '5.10' })]);
  await noted(a, 'new');
  const drain = async () => {
    for await (const _ of a.api.lines('POST', '/v1/nodes/a/drain', { json: {} }));
    return nodesOf();
  };
  expect(await drain()).toEqual(['a', 'a']);
  expect((await a.api.call('GET', '/v1/nodes')).nodes[1].vmm).toBe('fake 1 (CPU: none) on Linux 5.10');

  await runOn(b, {});
  expect(await drain()).toEqual(['b', 'b']);
  expect(await a.notes(id)).toEqual(['old', 'old']);
});

test("a lost node's sandbox comes back on another from its last snapshot, and the first ends its copy", async () => {
  const id = await noted(a, 'saved');
  await a.post(id, 'checkpoints');
  await a.stop();
  await expect.poll(() => b.notes(id), PATIENTLY).toEqual(['saved', 'saved']);
  await a.start();
  expect(await a.get(id)).toMatchObject({ node: 'b' });
  await expect.poll(() => a.remains().guests, PATIENTLY).toEqual([]);
});

test("a tenant's quota, usage, suspension and removal hold across nodes", async () => {
  const { client, owner } = await addTeam(a, 'spread', { quotas: { sandboxes: 3 } });
  const { id: token, ...ci } = await client('operator', 'ci');
  const through = [a, b].map(({ url }) => new Outkey({ url, token: ci.token }));
  const tries = await Promise.allSettled([...through, ...through].map((each) => each.create({ policy: 'agent' })));
  const made = tries.flatMap(({ value }) => value ?? []);
  expect([made.length, new Set(made.map(({ info }) => info.node)).size]).toEqual([3, 2]);
  expect(await idsOf(await client('operator', 'other'))).toEqual([]);

  for (const { info } of made) ({ a, b })[info.node].host.guests.get(info.machine).cpuSeconds = 5;
  await ownerOf(b).usage.report();
  for (const node of [a, b])
    expect((await ownerOf(node, 'spread').usage.report({ by: 'token' })).usage).toMatchObject([
      { token: 'ci', cpuSeconds: 15, requests: 0 },
    ]);

  const { sandboxes } = await owner.tokens.revoke(token, { stop: true });
  expect(sandboxes.map(({ state }) => state)).toEqual(Array(3).fill('paused'));
  const woken = await ownerOf(b, 'spread').get(made.find(({ info }) => info.node === 'b').id);
  await woken.resume();
  await ownerOf(a).tenants.suspend('spread');
  await eventually(async () => assert.equal((await woken.refresh()).state, 'paused'));
  expect((await ownerOf(a).tenants.get('spread')).holds).toMatchObject({ sandboxes: 3, running: 0 });

  await ownerOf(a).tenants.remove('spread');
  expect(await idsOf(ownerOf(b, 'spread'))).toEqual([]);
});

test("a subject's consent, rotated token and removal hold on every node", async () => {
  const [onA, onB] = [ownerOf(a), ownerOf(b)];
  const store = openDatabase(a.home, { database });
  onTestFinished(() => store.destroy());
  const spent = [];
  origin.handler = (seen, response) => {
    if (seen.url !== '/token') return response.end(`${bearerOf(seen).length}`);
    spent.push(formOf(seen).refresh_token ?? 'the code');
    return sendJson(response, {
      access_token: 'access-token',
      refresh_token: `refresh-${spent.length}`,
      token_type: 'bearer',
    });
  };
  const oauth2 = { tokenUrl: `${API}/token`, clientId: 'agent', clientAuth: 'none', refreshToken: 'mail' };
  const mail = { perSubject: true, mint: { oauth2 }, consent: { url: `${API}/auth` } };
  await onA.policies.apply(
    stringify({ version: 1, name: 'own', credentials: { mail }, rules: [{ allow: `${API}/me`, credential: 'mail' }] }),
  );
  const { url } = await onA.consents.start({ policy: 'own', credential: 'mail', subject: 'ada', redirectUrl: API });
  await onB.consents.finish({ url: `?code=1&state=${new URL(url).searchParams.get('state')}`, subject: 'ada' });
  const [here, there] = [
    await a.create({ policy: 'own', subject: 'ada' }),
    await b.create({ policy: 'own', subject: 'ada' }),
  ];
  const statusOn = async (node, id) => (await node.fetchAs(id, `${API}/me`)).status;

  // The store takes a's claim on the refresh token, and then refuses its successor.
  await sql`alter table secrets add constraint down check (version < 2 or subject = '')`.execute(store);
  expect([await statusOn(a, here), await statusOn(b, there)]).toEqual([500, 503]);
  await sql`alter table secrets drop constraint down`.execute(store);
  await expect.poll(() => statusOn(b, there), PATIENTLY).toBe(200);
  expect(spent).toEqual(['the code', 'refresh-1', 'refresh-2']);

  expect((await onB.secrets.list()).map(({ subject }) => subject)).toEqual([null, 'ada']);
  expect(await onB.subjects.remove('ada')).toEqual({ secrets: ['mail'], sandboxes: [here, there] });
  expect([await statusOn(a, here), await statusOn(b, there)]).toEqual([403, 403]);
});

test('a taint and a hold on writes follow a sandbox to another node', async () => {
  origin.handler = (_, response) => response.end('ok');
  const rules = [
    { allow: `GET ${API}/mail`, taint: 'private' },
    { allow: `${API}/out/*` },
    { deny: `GET ${API}/out/*`, whenTainted: 'private' },
  ];
  await ownerOf(a).policies.apply(stringify({ version: 1, name: 'mailer', rules }));
  const parent = await a.create({ policy: 'mailer' });
  await a.fetchAs(parent, `${API}/mail`);
  const { sandboxes } = await b.post(parent, 'branch', { holdWrites: true });
  const [{ id }] = sandboxes;
  await a.remove(parent);
  for await (const _ of b.api.lines('POST', '/v1/nodes/a/drain', { json: {} }));
  expect(await a.get(id)).toMatchObject({ node: 'b', taints: ['private'], holdsWrites: true });
  expect((await b.fetchAs(id, `${API}/out/1`)).status).toBe(403);

  const write = b.fetchAs(id, `${API}/out/2`, { method: 'POST' });
  await expect.poll(() => ownerOf(a).approvals.list(), PATIENTLY).toMatchObject([{ isClientWaiting: true }]);
  expect(await a.post(id, 'promote')).toEqual({ approved: 1 });
  expect(await write).toMatchObject({ status: 200 });
  await a.post(id, 'untaint', { taint: 'private', reason: 'checked' });
  expect((await b.fetchAs(id, `${API}/out/1`)).status).toBe(200);
});
