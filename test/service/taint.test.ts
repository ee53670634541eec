// A sandbox that has read private data loses the ways out that its policy says, at once and for good.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:tls';
import { beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { startBroker } from '../support/broker.ts';
import { eventually } from '../support/eventually.ts';
import { PATIENTLY } from '../support/stage.ts';
import { postJson, useTraffic } from '../support/traffic.ts';

const [MAIL, CHAT, PAY] = ['mail', 'chat', 'pay'].map((name) => `https://${name}.example.test`);
const POST = { method: 'POST', body: 'hello' };
const RULES = [
  { allow: `GET ${MAIL}/**` },
  { allow: `${MAIL}/inbox/**`, taint: 'private', id: 'inbox' },
  { allow: `${CHAT}/**` },
  { deny: `POST ${CHAT}/**`, whenTainted: ['private'] },
  { allow: `POST ${PAY}/**` },
  { ask: `POST ${PAY}/**`, whenTainted: 'private' },
  { ask: `GET ${PAY}/live`, websocket: true, reason: 'It moves money.' },
  { allow: `GET ${PAY}/rates`, websocket: true },
  { ask: `PUT ${CHAT}/topic` },
  { deny: `PUT ${CHAT}/topic`, whenTainted: 'private' },
  { deny: `POST ${MAIL}/inbox/**`, whenTainted: 'private' },
  { deny: 'https://pinned.example.test/**', whenTainted: 'private' },
];

const service = useTraffic({ hosts: ['mail', 'chat', 'pay', 'pinned'].map((name) => `${name}.example.test`) });
beforeEach(() => service.apply({ name: 'mailer', passthrough: 'pinned.example.test', rules: RULES }));

const create = (options) => service.create({ policy: 'mailer', ...options });
const read = (id) => service.statusOf(id, `${MAIL}/inbox/1`);
const post = (id) => service.statusOf(id, `${CHAT}/post`, POST);
const taintsOf = async (id) => (await service.get(id)).taints;
const paths = () => service.origin.requests.map(({ url }) => url);

test('reading mail closes the channel, for that sandbox alone, and the log says why', async () => {
  const [id, other] = [await create(), await create()];
  expect([await post(id), await read(id), await post(other)]).toEqual([200, 200, 200]);
  const { status, body } = await service.fetchAs(id, `${CHAT}/post`, POST);
  expect([status, JSON.parse(body).reason]).toEqual([403, expect.stringContaining('tainted: private')]);
  expect(await service.statusOf(id, `${CHAT}/history`)).toBe(200);

  expect((await service.cli(['ls', '--json'])).split('\n').map((line) => JSON.parse(line).taints)).toEqual([
    ['private'],
    [],
  ]);
  expect(JSON.parse(await service.cli(['taints', id, '--json']))).toMatchObject({ name: 'private', source: id });
  expect((await service.entries(id, 4)).map(({ tainted, taints }) => [tainted, taints])).toEqual([
    [undefined, undefined],
    [undefined, ['private']],
    [['private'], undefined],
    [['private'], undefined],
  ]);
  expect(JSON.parse((await service.fetchAs(id, 'https://outkey.internal/policy')).body).taints).toEqual(['private']);
  expect(await service.cli(['policy', 'explain', '--sandbox', id, 'POST', `${CHAT}/post`])).toMatch(/^deny by/);
});

test('no other spelling of the path reads mail without the taint', async () => {
  for (const path of ['/INBOX/1', '/%69nbox/1', '/inbox;a/1', '//inbox/1']) {
    const id = await create();
    const status = await service.statusOf(id, MAIL + path);
    expect([path, status === 403 || (await taintsOf(id)).length === 1]).toEqual([path, true]);
  }
});

test('the taint is stored before the origin sees the request', async () => {
  const id = await create();
  let seen;
  service.origin.handler = async (_, response) => ((seen = await taintsOf(id)), response.end());
  await read(id);
  expect(seen).toEqual(['private']);
});

test('an upload that was opened before the mail was read cannot carry it', async () => {
  const id = await create();
  const uploads = [await service.openAs(id, `${CHAT}/post`), await service.openAs(id, `${PAY}/charge`)];
  const started = async () => (await service.api.call('GET', `/v1/audit?sandbox=${id}`)).entries;
  await expect.poll(started, PATIENTLY).toHaveLength(2);
  await read(id);
  for (const { sent } of uploads) sent.end('the mail');
  expect(await Promise.all(uploads.map(async ({ reply }) => (await reply)?.status ?? 403))).toEqual([403, 403]);
  expect(paths()).toEqual(['/inbox/1']);
});

test('a request is spared its own taint only if it was whole before any mail came', async () => {
  const first = await create();
  expect(await service.statusOf(first, `${MAIL}/inbox/search`, POST)).toBe(200);
  expect(await service.statusOf(first, `${MAIL}/inbox/search`, POST)).toBe(403);

  const second = await create();
  const slow = await service.openAs(second, `${MAIL}/inbox/search`, { headers: { expect: '100-continue' } });
  await once(slow.sent, 'continue');
  await read(second);
  slow.sent.end('the mail');
  expect((await slow.reply).status).toBe(403);
  expect(paths()).toEqual(['/inbox/search', '/inbox/1']);
});

test('posts that race with the read never reach the origin after it', async () => {
  const id = await create();
  let hasMail = false;
  const poster = async () => {
    while (
      (await service.statusOf(id, `${CHAT}/post`, { method: 'POST', body: String(hasMail) }).catch(() => 0)) === 200
    );
  };
  const posting = Promise.all([poster(), poster(), poster(), poster()]);
  await expect.poll(() => paths().length, PATIENTLY).toBeGreaterThan(4);
  await read(id);
  hasMail = true;
  await posting;
  expect(await post(id)).toBe(403);
  expect(service.origin.requests.filter(({ body }) => String(body) === 'true')).toEqual([]);
});

test('a connection that passes unread is closed before the mail arrives, and stays closed', async () => {
  const id = await create();
  const place = { host: await service.addressOf(id), port: 443, servername: 'pinned.example.test' };
  const socket = connect({ ...place, ca: service.origin.ca }).on('error', () => {});
  await once(socket.resume(), 'secureConnect');
  const closed = new Promise((resolve) => socket.once('close', resolve));
  await read(id);
  socket.write('GET /leak HTTP/1.1\r\nHost: pinned.example.test\r\n\r\n');
  await closed;
  expect(await service.statusOf(id, 'https://pinned.example.test/leak')).toBe(403);
  expect(paths()).toEqual(['/inbox/1']);
});

test('a taint makes a rule ask, and withdraws a question that it now denies', async () => {
  const id = await create();
  const topic = service.fetchAs(id, `${CHAT}/topic`, { method: 'PUT' });
  await service.questions(1);
  await read(id);
  expect(JSON.parse((await topic).body)).toMatchObject({ error: 'denied_by_rule' });
  await service.questions(0);

  const charge = service.statusOf(id, `${PAY}/charge`, POST);
  const [question] = await service.questions(1);
  expect(question.reason).toBe('The sandbox is tainted: private.');
  await service.owner.approvals.approve(question.id);
  expect(await charge).toBe(200);
});

test('a WebSocket ends at the taint, also one that was approved before it', async () => {
  const id = await create();
  const sockets = new WebSocketServer({ server: service.origin.server });
  onTestFinished(() => sockets.close());
  const place = { host: await service.addressOf(id), port: 443, servername: 'pay.example.test' };
  const createConnection = () => connect({ ...place, rejectUnauthorized: false });
  const dial = (path) => new WebSocket(`wss://pay.example.test${path}`, { createConnection }).on('error', () => {});
  const clients = [dial('/live'), dial('/rates')];
  const opened = Promise.all(clients.map((client) => once(client, 'open')));
  await service.owner.approvals.approve((await service.questions(1))[0].id);
  await opened;

  await read(id);
  await expect.poll(() => sockets.clients.size, PATIENTLY).toBe(0);
  dial('/live');
  expect(await service.questions(1)).toMatchObject([{ reason: 'It moves money. The sandbox is tainted: private.' }]);
});

test('a taint outlasts a rollback, a pause and a restart, and passes to later descendants', async () => {
  const id = await create();
  const { id: clean } = await service.post(id, 'checkpoints');
  const [earlier] = await service.branch(id);
  await read(id);
  const [later] = await service.branch(id);
  const fromCheckpoint = await service.create({ policy: undefined, from: clean });
  await service.post(id, 'rollback', { checkpoint: clean });
  await service.post(id, 'pause');
  await service.restart();
  await service.post(id, 'resume');
  expect(await Promise.all([id, later, fromCheckpoint, earlier].map(post))).toEqual([403, 403, 403, 200]);
});

test("a template has its builder's taints", async () => {
  const building = service.owner.templates.build({
    name: 'mailed',
    policy: 'mailer',
    setup: [{ command: ['sleep', '3600'] }],
  });
  const { id } = await eventually(async () => {
    const [builder] = await service.list();
    assert((await service.actions(builder.id)).includes('sandbox.create'));
    return builder;
  });
  // The fake guest has no client, so the test reads the mail for it, and then ends its sleep.
  await read(id);
  const { agent } = service.host.guests.get((await service.get(id)).machine);
  const waking = setInterval(() => {
    const clock = vi.spyOn(Date, 'now').mockReturnValue(Infinity);
    agent.freeze();
    clock.mockRestore();
    agent.thaw();
  }, 100);
  await building.finally(() => clearInterval(waking));
  expect(await post(await create({ template: 'mailed' }))).toBe(403);
});

test('only an admin lifts a taint, with a reason, and a checkpoint that had it brings it back', async () => {
  const operator = await service.client({ role: 'operator', policies: ['mailer'] });
  const { id } = await operator.call('POST', '/v1/sandboxes', { json: { policy: 'mailer' } });
  await read(id);
  const { id: checkpoint } = await service.post(id, 'checkpoints');
  const lift = (client, json) => client.call('POST', `/v1/sandboxes/${id}/untaint`, { json });
  await expect(lift(operator, { taint: 'private', reason: 'mine' })).rejects.toMatchObject({
    code: 'permission_denied',
  });
  await expect(lift(service.api, { taint: 'private', reason: ' ' })).rejects.toMatchObject({ code: 'invalid_input' });
  await expect(lift(service.api, { taint: 'privat', reason: 'a' })).rejects.toMatchObject({ code: 'not_found' });
  expect(await post(id)).toBe(403);

  await service.cli(['untaint', id, 'private', '--reason', 'a newsletter']);
  expect(await post(id)).toBe(200);
  const { entries } = await service.api.call('GET', `/v1/audit?sandbox=${id}&kinds=admin`);
  expect(entries[0]).toMatchObject({ action: 'taint.lift', target: 'private', details: { reason: 'a newsletter' } });
  expect(await post(await service.create({ policy: undefined, from: checkpoint }))).toBe(403);
  await service.post(id, 'rollback', { checkpoint });
  expect(await post(id)).toBe(403);
});

test('a reply that is still arriving ends when its taint is lifted', async () => {
  const id = await create();
  service.origin.handler = (_, response) => response.write('the first mail');
  const stream = await service.openAs(id, `${MAIL}/inbox/feed`, { method: 'GET' });
  await once(stream.sent.end(), 'response');
  await service.post(id, 'untaint', { taint: 'private', reason: 'nothing came' });
  expect(await stream.reply).toBeNull();
});

test('guardrails can wait for a taint that a policy sets', async () => {
  const text = `version: 1\nname: company\nrules: [{ deny: 'GET ${CHAT}/**', whenTainted: private }]`;
  await service.api.call('PUT', '/v1/guardrails', { json: { text } });
  const id = await create();
  const history = () => service.statusOf(id, `${CHAT}/history`);
  expect([await history(), await read(id), await history()]).toEqual([200, 200, 403]);
});

test('replay follows a draft’s taint from a sandbox into its branch', async () => {
  await service.apply({ name: 'loose', rules: [{ allow: `${MAIL}/**` }, { allow: `${CHAT}/**` }] });
  const id = await create({ policy: 'loose' });
  await post(id);
  await read(id);
  const [child] = await service.branch(id);
  await service.fetchAs(child, `${CHAT}/leak`, postJson({}));
  await service.entries(child, 1);
  const draft = service.home.write('draft.yaml', { version: 1, rules: RULES });
  const lines = await service.cli(['policy', 'replay', draft, '--sandbox', id, '--descendants', '--json']);
  expect(JSON.parse(lines)).toMatchObject({ request: `POST ${CHAT}/leak`, now: { verdict: 'deny' }, count: 1 });
});

test("a workload's taint holds at every broker, in an open upload too, and after a broker is killed", async () => {
  const token = await service.cli(['broker', 'token', 'mailer']);
  const [first, second] = await Promise.all([startBroker(service.home), startBroker(service.home)]);
  onTestFinished(() => Promise.all([first.stop(), second.stop()]));
  const as = ['--proxy-user', `any:${token}`];
  const postAt = async (broker) => (await broker.curl(...as, '-d', 'hello', `${CHAT}/post`)).status;
  expect(await postAt(second)).toBe(200);
  const flags = ['-qsS', '-x', second.proxyUrl, '--cacert', second.caFile, ...as];
  const upload = spawn('curl', [...flags, '-X', 'POST', '-T', '-', `${CHAT}/leak`], { env: service.home.env });
  const uploaded = once(upload, 'close');
  upload.stdin.on('error', () => {});
  await expect
    .poll(() => service.home.auditEntries('--host', 'chat.example.test'), PATIENTLY)
    .toContainEqual(expect.objectContaining({ path: '/leak', vmm: null }));

  expect((await first.curl(...as, `${MAIL}/inbox/1`)).status).toBe(200);
  await first.stop('SIGKILL');
  expect(await postAt(second)).toBe(403);
  upload.stdin.end('the mail');
  await uploaded;
  expect(paths()).toEqual(['/post', '/inbox/1']);
});

test('after an older store is accepted, a sandbox that ran on has every taint until an admin lifts that', async () => {
  const id = await create();
  await read(id);
  await service.restart(async () => {
    await service.amend(id, { taints: '[]' });
    expect((await service.home.run(['restore', '--in-place'])).stderr).toContain("outkey untaint ID '*'");
  });
  const [branch] = (await service.post(id, 'branch')).sandboxes;
  expect([await post(id), await post(branch.id), await read(id)]).toEqual([403, 403, 200]);
  await service.cli(['untaint', branch.id, '*', '--reason', 'It read nothing.']);
  expect([await post(id), await post(branch.id)]).toEqual([403, 200]);
});
