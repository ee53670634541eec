// The API's TCP port, over TLS and with real guests. test/service/access.test.ts tries every route with every role.
import { Agent, request } from 'undici';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Outkey } from '../../clients/sdk/index.ts';
import { freePorts } from '../support/conda.ts';
import { issueFor } from '../support/protocol-stage.ts';
import { POLICY, World } from '../support/world.ts';
import { openDatabase } from '../../core/database.ts';

const world = new World();
const tokens = {};
let url, ca, dispatcher, id;

const issue = (json) => world.api.call('POST', '/v1/tokens', { json: { name: 'test', ...json } });

async function call(token, line, json, headers) {
  const [method, path] = line.split(' ');
  const all = {
    ...headers,
    ...(token && { authorization: `Bearer ${token}` }),
    ...(json && { 'content-type': 'application/json' }),
  };
  const { statusCode, body } = await request(url + path, {
    method,
    headers: all,
    body: json && JSON.stringify(json),
    dispatcher,
  });
  const text = await body.text();
  return { ...(text.startsWith('{') && JSON.parse(text)), status: statusCode, text };
}

beforeAll(async () => {
  const [[port], issued] = await Promise.all([freePorts(1), issueFor('127.0.0.1')]);
  [url, ca, dispatcher] = [`https://127.0.0.1:${port}`, issued.ca, new Agent({ connect: { ca: issued.ca } })];
  const files = (home) => Object.entries(issued.tls).forEach(([name, pem]) => home.write(`${name}.pem`, pem));
  await world.open({ api: { listen: `127.0.0.1:${port}`, cert: 'cert.pem', key: 'key.pem' } }, files);
  tokens.operator = await world.cli(['token', 'create', 'ci', '--role', 'operator', '--policy', 'agent', '--shared']);
  tokens.admin = (await issue({ role: 'admin' })).token;
  tokens.stranger = (await issue({ role: 'admin', tenant: 'other' })).token;
  id = await world.create();
});
afterAll(() => dispatcher.destroy().then(() => world.close()));

test("a second tenant's sandbox gets its own secret of the same name", async () => {
  await call(tokens.stranger, 'PUT /v1/secrets/api-key', { value: 'the-other-tenants-key' });
  await call(tokens.stranger, 'POST /v1/policies', { text: POLICY });
  const sandbox = await new Outkey({ url, ca, token: tokens.stranger }).create({ policy: 'agent' });
  await sandbox.exec('curl -s https://api.example.test/v1/me').finally(() => sandbox.remove());
  expect(world.origin.requests.at(-1).headers.authorization).toBe('Bearer the-other-tenants-key');
  expect(await world.home.auditEntries()).toEqual([]);
});

test('a repeated call takes effect once, across a restart too, and lists come in pages', async () => {
  const branch = (count = 1) =>
    call(tokens.operator, `POST /v1/sandboxes/${id}/branch`, { count }, { 'idempotency-key': 'one' });
  const [first, twin] = await Promise.all([branch(), branch()]);
  await world.killDaemon();
  await world.cli(['ls']);
  expect([first.status, twin, await branch()]).toEqual([201, first, first]);
  expect((await branch(2)).error).toBe('conflict');

  const page = await call(tokens.operator, 'GET /v1/sandboxes?limit=1');
  const last = await call(tokens.operator, `GET /v1/sandboxes?limit=1&after=${page.next}`);
  expect([page, last]).toMatchObject([
    { sandboxes: [{ id }] },
    { sandboxes: [{ id: first.sandboxes[0].id }], next: null },
  ]);
});

test('a command runs once, although its daemon died before it had kept the reply', async () => {
  const command = ['sh', '-c', 'echo ran >>runs'];
  const start = () =>
    call(tokens.operator, `POST /v1/sandboxes/${id}/processes`, { command }, { 'idempotency-key': 'two' });
  const first = await start();
  await world.killDaemon();
  const database = openDatabase(world.home);
  await database
    .deleteFrom('api_replies')
    .execute()
    .finally(() => database.destroy());
  await world.cli(['ls']);
  expect(await start()).toMatchObject({ status: 201, id: first.id, pid: first.pid });
  expect(await world.sh(id, 'cat runs')).toBe('ran');
});

test("revoking a token ends its streams, and the daemon's certificate is checked", async () => {
  const brief = await issue({ role: 'operator', policies: ['agent'], shared: true });
  const sandbox = await new Outkey({ url, ca, token: brief.token }).get(id);
  const output = (await sandbox.start('echo up; sleep 600')).output();
  await output.next();
  await world.api.call('DELETE', `/v1/tokens/${brief.id}`);
  await expect(output.next()).rejects.toMatchObject({ code: 'unauthenticated' });
  await expect(new Outkey({ url, token: tokens.admin }).get(id)).rejects.toThrow('Cannot reach');
});
