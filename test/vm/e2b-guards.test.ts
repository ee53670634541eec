// Who may call the E2B adapter, and what it makes of bad input.
import { connect } from 'node:net';
import { text as readAll } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { Sandbox } from 'e2b';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { openSqlite } from '../../core/database.ts';
import { E2bWorld } from '../support/e2b.ts';
import { eventually } from '../support/eventually.ts';
import { POLICY } from '../support/world.ts';

const world = new E2bWorld();
let mine;
beforeAll(async () => {
  await world.open();
  mine = (await rest('POST /v2/sandboxes', { timeout: 3600 })).body;
});
afterAll(() => world.close());

async function send(line, headers, body) {
  const [method, path] = line.split(' ');
  const reply = await fetch(world.url + path, { method, headers, body });
  const text = await reply.text();
  return { status: reply.status, text, body: /^[[{]/.test(text) && JSON.parse(text) };
}

function rest(line, json, { apiKey } = world.options, headers = {}) {
  const type = json && { 'content-type': 'application/json' };
  return send(line, { 'x-api-key': apiKey, ...type, ...headers }, json && JSON.stringify(json));
}

function envd(line, headers, body, { sandboxID, envdAccessToken } = mine) {
  return send(line, { 'e2b-sandbox-id': sandboxID, 'x-access-token': envdAccessToken, ...headers }, body);
}

const ON_ONE = ['GET ', 'DELETE ', 'GET /metrics', 'PUT /network'].concat(
  ['connect', 'resume', 'timeout', 'pause', 'fork', 'snapshots'].map((action) => `POST /${action}`),
);
const onMine = (key) =>
  Promise.all(
    ON_ONE.map(async (line) => {
      const json = line.startsWith('P') ? { timeout: 1 } : undefined;
      return (await rest(line.replace(' ', ` /sandboxes/${mine.sandboxID}`), json, key)).status;
    }),
  );

test('a sandbox is shut to bad keys, other roles, other policies and other tenants', async () => {
  await world.cli(['policy', 'apply', world.home.write('other.yaml', POLICY.replace('name: agent', 'name: other'))]);
  const { snapshotID } = (await rest(`POST /sandboxes/${mine.sandboxID}/snapshots`, {})).body;
  const strangers = [
    await world.keyFor('--role', 'admin', '--tenant', 'other'),
    await world.keyFor('--role', 'operator', '--policy', 'other'),
  ];
  for (const key of strangers) {
    expect(new Set(await onMine(key))).toEqual(new Set([404]));
    for (const list of ['/v2/sandboxes', '/snapshots'])
      expect((await rest(`GET ${list}`, undefined, key)).body).toEqual([]);
    expect((await rest('POST /sandboxes', { templateID: snapshotID }, key)).status).toBe(404);
    expect((await rest(`DELETE /templates/${snapshotID}`, undefined, key)).status).toBe(404);
  }
  expect(new Set(await onMine({ apiKey: `e2b_${'0'.repeat(40)}` }))).toEqual(new Set([401]));
  expect(new Set(await onMine(await world.keyFor('--role', 'auditor')))).toEqual(new Set([403]));
  expect((await rest('POST /sandboxes', { metadata: { 'outkey.policy': 'other' } })).status).toBe(403);
  expect((await rest(`DELETE /templates/${mine.sandboxID}`)).status).toBe(404);
});

test("a snapshot's name holds only within its policy, and no call wakes a snapshot", async () => {
  const both = await world.keyFor('--role', 'operator', '--policy', 'other', '--policy', 'agent');
  const take = async (name) => (await rest(`POST /sandboxes/${mine.sandboxID}/snapshots`, { name })).body.snapshotID;
  const [, second] = [await take('app'), await take('app:default')];
  expect((await rest('GET /snapshots?name=app')).body).toEqual([{ snapshotID: second, names: ['app'] }]);
  expect((await rest('POST /sandboxes', { templateID: 'app' }, both)).status).toBe(404);
  expect((await rest('DELETE /templates/app', undefined, both)).status).toBe(404);
  await expect(world.exec(second, ['true'])).rejects.toThrow('no call wakes it');
  expect((await rest('DELETE /templates/app')).status).toBe(204);
});

test('a call to no route, or with no key, is answered and cut off before its body has come', async () => {
  for (const [path, status] of [
    ['/nope', 400],
    ['/sandboxes', 401],
  ]) {
    const socket = connect(new URL(world.url).port, '127.0.0.1');
    socket.write(`POST ${path} HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nContent-Length: 9999\r\n\r\n{`);
    expect(await readAll(socket)).toContain(`HTTP/1.1 ${status}`);
  }
});

test('an access token opens one sandbox, and it, its streams and its URLs end with the key', async () => {
  const options = await world.keyFor('--role', 'admin');
  const sandbox = await Sandbox.connect(mine.sandboxID, options);
  const other = await world.create();
  expect((await envd('GET /health')).status).toBe(204);
  expect((await envd('GET /health', { 'e2b-sandbox-id': other })).status).toBe(401);
  expect((await envd('GET /health', { 'x-access-token': '' })).status).toBe(401);
  expect((await rest(`GET /sandboxes/${other}`)).status).toBe(404);

  const url = await sandbox.downloadUrl('/etc/passwd');
  expect((await fetch(url)).status).toBe(200);
  const command = await sandbox.commands.run('sleep 600', { background: true, timeoutMs: 0 });
  const { tokens } = await world.api.call('GET', '/v1/tokens');
  await world.cli(['token', 'revoke', tokens.find(({ role }) => role === 'admin').id]);
  await expect(command.wait()).rejects.toThrow('terminated');
  expect((await fetch(url)).status).toBe(401);
  await expect(sandbox.files.exists('/')).rejects.toThrow(/401|unauthenticated/);
});

test.each([
  ['POST /sandboxes', { volumeMounts: [{ name: 'a', path: '/a' }] }, 'does not support volumes'],
  ['POST /sandboxes', { network: { denyOut: ['10.0.0.0/8'] } }, 'denying single addresses'],
  ['POST /sandboxes', { network: { denyOut: ['0.0.0.0/0'], allowOut: ['a.test/x'] } }, 'in allowOut'],
  ['POST /sandboxes', { network: { rules: { 'a.test': [] } } }, 'Give the policy a credential'],
  ['POST /sandboxes', { network: { denyOut: ['::/0'] } }, 'denying single addresses'],
  ['POST /sandboxes', { network: { allowOut: ['a.test'] } }, 'more than the policy'],
  ['POST /sandboxes/any/snapshots', { memory: false }, 'without memory'],
  ['POST /v2/sandboxes/any/connect', { memoryMB: 1024 }, 'change of size'],
  ['POST /sandboxes', { timeout: -1 }, 'timeout'],
  ['POST /sandboxes', { metadata: { a: 'x'.repeat(40_000) } }, 'at most'],
  ['POST /v3/templates', {}, 'needs a name'],
  ['POST /secrets', {}, 'outkey secret set'],
])('%s refuses case %#, and says why', async (line, json, reason) => {
  expect((await rest(line, json)).body).toEqual({ code: 400, message: expect.stringContaining(reason) });
});

test('malformed messages and uploads are refused, and the sandbox goes on', async () => {
  const stream = { 'content-type': 'application/connect+json' };
  const envelope = (text, length = text.length) =>
    Buffer.concat([Buffer.from([0, length >> 24, 0, 0, length & 255]), Buffer.from(text)]);
  for (const body of ['', envelope('{'), envelope('{}'), envelope('{}', 9), envelope('', 1 << 30)])
    expect((await envd('POST /process.Process/Start', stream, body)).text).toContain('"code":"invalid_argument"');
  const proto = await envd('POST /process.Process/List', { 'content-type': 'application/proto' }, 'x');
  expect(proto.body.message).toContain('Send JSON');
  expect((await envd('GET /health', { 'e2b-sandbox-port': '8000' })).body.message).toContain('not public');

  const form = { 'content-type': 'multipart/form-data; boundary=b' };
  const part = '--b\r\nContent-Disposition: form-data; name="file"; filename="cut"\r\n\r\nsome';
  for (const [path, headers, body] of [
    ['?path=cut', { 'content-encoding': 'gzip' }, gzipSync('x'.repeat(1000)).subarray(0, 20)],
    ['?path=cut', { 'content-encoding': 'br' }, 'x'],
    ['?path=/etc', {}, 'x'],
    ['', {}, 'x'],
    ['', form, part],
    ['', form, 'no parts'],
    ['', { ...form, 'content-encoding': 'gzip' }, gzipSync(part).subarray(0, -8)],
    ['', { 'content-type': 'multipart/form-data' }, part],
  ])
    expect((await envd(`POST /files${path}`, headers, body)).status, `${path} ${body}`).toBe(400);
  expect((await envd('POST /files', form, `${part}\r\n--b--\r\n`)).body).toMatchObject([{ name: 'cut' }]);
});

test('a repeated create makes one sandbox, and one that a crash left without its entry is removed', async () => {
  const create = async () =>
    (await rest('POST /v2/sandboxes', {}, undefined, { 'idempotency-key': 'k' })).body.sandboxID;
  const [first, second] = await Promise.all([create(), create()]);
  expect([second, (await world.get(first)).state]).toEqual([first, 'running']);

  await world.killDaemon();
  const database = openSqlite(world.home.database);
  database.prepare('delete from e2b_entries where sandbox = ?').run(first);
  database.close();
  await world.cli(['ls']);
  await eventually(() => expect(world.get(first)).rejects.toThrow('no sandbox'));
  expect((await envd('GET /health')).status).toBe(204);
});

test("the calls that the JavaScript SDK does not make are served, and a call's size and time are limited", async () => {
  const rpc = (method, json) => envd(`POST /${method}`, { 'content-type': 'application/json' }, JSON.stringify(json));
  const streamed = async (method, messages, headers = {}) => {
    const envelopes = messages
      .map((each) => JSON.stringify(each))
      .map((text) => `\0\0\0\0${String.fromCharCode(text.length)}${text}`);
    const type = { 'content-type': 'application/connect+json' };
    return (
      await envd(`POST /process.Process/${method}`, { ...type, ...headers }, Buffer.from(envelopes.join(''), 'latin1'))
    ).text;
  };
  const { watcherId } = (await rpc('filesystem.Filesystem/CreateWatcher', { path: '/tmp' })).body;
  const sandbox = await Sandbox.connect(mine.sandboxID, world.options);
  const command = await sandbox.commands.run('head -c 2 | tee /tmp/typed', { background: true, stdin: true });
  const process = { pid: command.pid };
  expect(await streamed('Connect', [{ process }], { 'connect-timeout-ms': '500' })).toContain('deadline_exceeded');
  const input = [{ start: { process } }, { keepalive: {} }, { data: { input: { stdin: btoa('hi') } } }];
  expect(await streamed('StreamInput', input)).not.toContain('error');
  expect((await command.wait()).stdout).toBe('hi');
  await eventually(async () => {
    const { events } = (await rpc('filesystem.Filesystem/GetWatcherEvents', { watcherId })).body;
    expect(events).toContainEqual({ name: 'typed', type: 'EVENT_TYPE_CREATE' });
  });
  expect((await rpc('filesystem.Filesystem/RemoveWatcher', { watcherId })).status).toBe(200);

  expect(await rpc('filesystem.Filesystem/MakeDir', { path: '/tmp' })).toMatchObject({
    status: 409,
    body: { code: 'already_exists' },
  });
  expect(await rpc('filesystem.Filesystem/Stat', { path: 'x'.repeat(8 * 2 ** 20) })).toMatchObject({
    status: 413,
    body: { code: 'invalid_argument' },
  });
});

test("a timeout comes before a tenant's default lifetime, and never before its longest", async () => {
  await world.cli(['tenant', 'create', 'brief', '--lifetime', '1s', '--max-lifetime', '1h']);
  const key = await world.keyFor('--role', 'admin', '--tenant', 'brief');
  const { sandboxID } = (await rest('POST /sandboxes', { timeout: 7200 }, key)).body;
  const { startedAt, endAt } = (await rest(`GET /sandboxes/${sandboxID}`, undefined, key)).body;
  expect(Math.round((Date.parse(endAt) - Date.parse(startedAt)) / 60_000)).toBe(60);
  await world.cli(['--tenant', 'brief', 'extend', sandboxID, '--lifetime', '1s']);
  const told = async () => (await rest(`GET /sandboxes/${sandboxID}`, undefined, key)).body.message;
  await expect.poll(told, { timeout: 60_000, interval: 250 }).toContain('reached the end of its lifetime');
});
