// A PostgreSQL session obeys all that holds for a sandbox's requests, for as long as it is open.
import { connect, Socket } from 'node:net';
import pg from 'pg';
import { stringify } from 'yaml';
import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from 'vitest';
import { talk } from '../support/broker.ts';
import { CANCEL, CREDENTIAL, DB, packet, PASSWORD, startDatabase } from '../support/postgres-stage.ts';
import { PATIENTLY } from '../support/stage.ts';
import { useTraffic } from '../support/traffic.ts';

/** The fake runtime has the broker listen on this port alone. */
const PORT = 443;
const SERVER = `postgres://${DB}:${PORT}`;
const APP = { allow: `${SERVER}/app`, credential: 'db' };
const MAIL = { allow: `${SERVER}/mail`, credential: 'db', taint: 'private', effect: 'read' };

const database = await startDatabase();
afterAll(() => database.close());
const service = useTraffic({
  config: { upstream: { hosts: { [DB]: database.address }, ca: 'database.pem' } },
});
service.home.write('database.pem', database.ca);

const apply = (rules, db = CREDENTIAL) => service.apply({ name: 'data', credentials: { db }, rules });
const create = (options) => service.create({ policy: 'data', ...options });
const accessOf = async (id) => (await service.owner.get(id)).access;
beforeAll(() => service.api.call('PUT', '/v1/secrets/db-password', { json: { value: PASSWORD } }));
beforeEach(() => apply([APP, MAIL]));

const clients = [];
afterEach(() => Promise.all(clients.splice(0).map((client) => client.end())));

/** `ended` gives the error with which the session was closed. */
async function open(id, name = 'app', stream = new Socket()) {
  const ssl = { servername: DB, rejectUnauthorized: false };
  const client = new pg.Client({
    host: await service.addressOf(id),
    port: PORT,
    database: name,
    user: 'agent',
    ssl,
    stream,
  });
  const ended = new Promise((resolve) => client.on('error', resolve));
  await client.connect();
  clients.push(client);
  return Object.assign(client, { ended });
}
const userOf = async (client) => (await client.query('select current_user')).rows[0].current_user;

/** Resolves once the server is running the query. `outcome` gives its error. */
async function startSleeping(client, seconds) {
  const query = `select pg_sleep(${seconds})`;
  const outcome = client.query(query).catch((error) => error);
  await expect.poll(() => database.isRunning(query), PATIENTLY).toBe(true);
  return { query, outcome };
}

test('revocation closes open sessions with the reason, stops their queries, and lets no new one in', async () => {
  const [id, other] = [await create(), await create()];
  const [idle, busy, spared] = [await open(id), await open(id), await open(other)];
  const { query, outcome } = await startSleeping(busy, 600);
  await (await accessOf(id)).revoke('a leak');
  const refusal = { code: '42501', message: "Outkey: This sandbox's access was revoked: a leak" };
  expect([await idle.ended, await outcome]).toMatchObject([refusal, refusal]);
  await expect.poll(() => database.isRunning(query), PATIENTLY).toBe(false);
  await expect(open(id)).rejects.toMatchObject(refusal);
  expect(await userOf(spared)).toBe('agent');
  expect((await service.entries(id, 3)).map(({ error }) => error)).toEqual(['revoked', 'revoked', 'revoked']);
});

test.each([
  ['its sandbox is removed', 602, (id) => service.api.call('DELETE', `/v1/sandboxes/${id}`)],
  ['its client resets the connection', 603, (_, socket) => socket.resetAndDestroy()],
  [
    'its client has hung up, and access is then revoked',
    604,
    async (id, socket) => {
      socket.destroy();
      await (await accessOf(id)).revoke('a leak');
    },
  ],
])('a query is stopped when %s', async (_, seconds, cutOff) => {
  const id = await create();
  const socket = new Socket();
  const { query } = await startSleeping(await open(id, 'app', socket), seconds);
  await cutOff(id, socket);
  await expect.poll(() => database.isRunning(query), PATIENTLY).toBe(false);
});

test("a sandbox cancels its own query, and cannot cancel another's even with its key", async () => {
  const [id, other] = [await create(), await create()];
  const client = await open(id);
  const { query, outcome } = await startSleeping(client, 601);
  const key = Buffer.from(new Int32Array([client.processID, client.secretKey]).buffer).swap32();
  const cancelFrom = async (sandbox) =>
    talk(connect(PORT, await service.addressOf(sandbox)), packet(CANCEL, key.toString('latin1')));
  await cancelFrom(other);
  expect(await service.entries(other, 1)).toMatchObject([{ verdict: 'deny', operations: ['postgres cancel'] }]);
  expect(await database.isRunning(query)).toBe(true);
  await cancelFrom(id);
  expect(await outcome).toMatchObject({ code: '57014' });
  expect(await userOf(client)).toBe('agent');
});

test('a session taints its sandbox, and those that the taint denies are closed before it opens', async () => {
  await apply([APP, MAIL, { deny: `${SERVER}/app`, whenTainted: 'private' }]);
  const id = await create();
  const app = await open(id);
  const mail = await open(id, 'mail');
  expect((await service.get(id)).taints).toEqual(['private']);
  await expect(userOf(app)).rejects.toThrow(/./);
  expect((await app.ended).message).toContain('tainted: private');
  expect(await userOf(mail)).toBe('agent');
});

test.each([
  [
    'a narrowing that denies it',
    async (id) =>
      (await accessOf(id)).narrow(stringify({ version: 1, rules: [{ deny: 'postgres://*.example.test:443/*' }] })),
  ],
  ['a policy that asks', () => apply([APP, { ask: `${SERVER}/*` }])],
  ['a policy with another role', () => apply([APP], { ...CREDENTIAL, inject: { postgres: { user: 'reader' } } })],
])('%s closes a session', async (_, change) => {
  const id = await create();
  const client = await open(id);
  await change(id);
  expect(await client.ended).toMatchObject({ code: '42501' });
});

test('a grant opens another database until it is withdrawn', async () => {
  const id = await create();
  await expect(open(id, 'postgres')).rejects.toThrow('No rule of the policy "data" allows a session');
  const access = await accessOf(id);
  const grant = await access.grant({ rule: { ...APP, allow: `${SERVER}/postgres` }, reason: 'a look', seconds: 600 });
  const client = await open(id, 'postgres');
  await access.withdraw(grant.id);
  expect(await client.ended).toMatchObject({ code: '42501' });
});

test('an ask rule holds the login until a person agrees, and a rate counts sessions', async () => {
  await apply([
    { ask: `${SERVER}/app`, credential: 'db' },
    { ...MAIL, rate: '1/hour' },
  ]);
  const id = await create();
  const opening = open(id);
  const [question] = await service.questions(1);
  expect(question).toMatchObject({ url: `${SERVER}/app`, operations: ['postgres session as agent'] });
  await service.owner.approvals.approve(question.id);
  expect(await userOf(await opening)).toBe('agent');
  await open(id, 'mail');
  await expect(open(id, 'mail')).rejects.toMatchObject({ code: '53400' });
  expect(await service.entries(id, 1)).toMatchObject([{ secret: null, withheldSecret: 'db-password' }]);
});

test('a taint that makes another rule ask closes an approved session, and the next question names it', async () => {
  const asking = { ask: `${SERVER}/app`, credential: 'db', reason: 'Ask first.' };
  await apply([asking, MAIL, { ask: `${SERVER}/a*`, whenTainted: 'private' }]);
  const id = await create();
  async function openApproved() {
    const opening = open(id);
    const [question] = await service.questions(1);
    await service.owner.approvals.approve(question.id);
    return { reason: question.reason, client: await opening };
  }
  const { client } = await openApproved();
  await open(id, 'mail');
  expect(await client.ended).toMatchObject({ code: '42501' });
  expect((await openApproved()).reason).toContain('The sandbox is tainted: private.');
});

test('a branch that holds its writes opens only a session that is a read, until it is promoted', async () => {
  const [{ id }] = (await service.post(await create(), 'branch', { count: 1, holdWrites: true })).sandboxes;
  expect(await userOf(await open(id, 'mail'))).toBe('agent');
  const opening = open(id);
  expect(await service.questions(1)).toMatchObject([{ isHeldWrite: true }]);
  await service.post(id, 'promote');
  expect(await userOf(await opening)).toBe('agent');
});

test("with perSubject, only the subject's own password is used", async () => {
  await apply([APP], { ...CREDENTIAL, perSubject: true });
  await service.owner.secrets.set('db-password', PASSWORD, { subject: 'ann' });
  await service.owner.secrets.set('db-password', 'not-the-password', { subject: 'bob' });
  expect(await userOf(await open(await create({ subject: 'ann' })))).toBe('agent');
  const id = await create({ subject: 'bob' });
  await expect(open(id)).rejects.toThrow('28P01');
  expect(await service.entries(id, 1)).toMatchObject([{ subjectSecret: 'db-password' }]);
});
