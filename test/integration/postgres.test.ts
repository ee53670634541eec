// The broker logs in to PostgreSQL for a client that has no password, and to no server that could learn it.
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { TLSSocket } from 'node:tls';
import pg from 'pg';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { int32, message } from '../../broker/proxy/postgres/wire.ts';
import { listenTo, talk } from '../support/broker.ts';
import {
  DB,
  GSS,
  packet,
  PASSWORD,
  SSL,
  startClient,
  startDatabase,
  startDatabaseBroker,
  startup,
} from '../support/postgres-stage.ts';
import { listen } from '../support/protocol-stage.ts';
import { PATIENTLY } from '../support/stage.ts';

const [MOCK, MISNAMED] = ['mock.example.test', 'misnamed.example.test'];
const authentication = (step, text = '') => message('R', int32(step), Buffer.from(text));
const nonceIn = (bytes) => /r=([^,]+)/.exec(bytes)[1];
const offer = () => authentication(10, 'SCRAM-SHA-256\0\0');
const challenge = (iterations) => (bytes) => authentication(11, `r=${nonceIn(bytes)}more,s=c2FsdA==,i=${iterations}`);
const quoting = () => message('E', Buffer.from(`SFATAL\0C28P01\0Mexpected ${PASSWORD}\0\0`));

/** The mock's answer to each message in turn, by the database that it is asked for. */
const SCRIPTS = {
  md5: [() => authentication(5, 'salt')],
  quotes: [quoting],
  quotes_late: [offer, challenge(1), () => authentication(12, `e=${PASSWORD}`)],
  unsigned: [offer, challenge(1), () => authentication(0)],
  forged: [offer, challenge(1), () => Buffer.concat([authentication(12, 'v=AAAA'), authentication(0)])],
  costly: [offer, challenge(2_000_000_000)],
  endless: [() => Buffer.from('R\x7f\0\0\0')],
};

let database, stage, port, mock;
const heardByMock = [];
let answerToSsl = 'S';

function serveMock(socket) {
  socket
    .on('error', () => {})
    .once('data', () => {
      socket.write(answerToSsl);
      if (answerToSsl !== 'S') return void socket.on('data', (bytes) => heardByMock.push(bytes));
      const secure = new TLSSocket(socket, { isServer: true, ...database.tls }).on('error', () => {});
      let script;
      secure.on('data', (bytes) => {
        heardByMock.push(bytes);
        script ??= [...SCRIPTS[/database\0(\w+)/.exec(bytes)[1]]];
        secure.write(script.shift()?.(String(bytes)) ?? '');
      });
    });
}

beforeAll(async () => {
  database = await startDatabase(MOCK);
  mock = createServer(serveMock);
  const hosts = { [DB]: database.address, [MISNAMED]: database.address, [MOCK]: await listen(mock) };
  const rules = [
    ...[DB, MOCK, MISNAMED].map((host) => ({ allow: `postgres://${host}/*`, credential: 'db' })),
    { deny: `postgres://${DB}/postgres`, reason: 'Use app.' },
  ];
  stage = await startDatabaseBroker(database.ca, hosts, { rules });
  port = await stage.portOf(DB);
});
afterAll(async () => {
  await stage?.close();
  mock?.close();
  await database?.close();
});

function psql(settings, query) {
  const target = `host=${DB} hostaddr=127.0.0.1 port=${port} user=agent dbname=app ${settings}`;
  return startClient('psql', ['-XAtw', target, '-c', query], { PGPASSWORD: stage.broker.env.PGPASSWORD });
}
const send = async (bytes, host = DB) => talk(await stage.broker.tunnel(`${host}:5432`), bytes);
const lastEntry = async () => (await stage.home.auditEntries()).findLast(({ scheme }) => scheme === 'postgres');
const WHO = 'select current_user, current_database(), ssl from pg_stat_ssl where pid = pg_backend_pid()';

test.each(['disable', 'prefer', 'require', 'verify-full'])('psql logs in with sslmode=%s', async (mode) => {
  const { result } = psql(`sslmode=${mode} sslrootcert=${stage.broker.caFile}`, WHO);
  expect(await result).toEqual({ code: 0, stdout: 'agent|app|t\n', stderr: '' });
  await expect.poll(lastEntry, PATIENTLY).toMatchObject({
    host: DB,
    port: 5432,
    database: 'app',
    role: 'agent',
    secret: 'db-password',
    verdict: 'allow',
    effect: 'write',
    // The query's message and the Terminate.
    bytesSent: WHO.length + 6 + 5,
    bytesReceived: expect.toSatisfy((bytes) => bytes > 100),
    durationMs: expect.any(Number),
  });
});

test.each([false, true])('node-postgres sends and gets large values, with TLS: %s', async (isSecure) => {
  const ssl = isSecure && { ca: readFileSync(stage.broker.caFile), servername: DB };
  const client = new pg.Client({ host: '127.0.0.1', port, database: 'app', user: 'agent', password: 'any', ssl });
  await client.connect();
  onTestFinished(() => client.end());
  const text = 'é'.repeat(2 ** 20);
  const { rows } = await client.query('select $1::text as text, pg_backend_pid() as pid', [text]);
  expect([rows[0].text === text, rows[0].pid]).toEqual([true, client.processID]);
});

test("the role is the policy's, and the client's settings hold", async () => {
  const settings = `user=outkey client_encoding=LATIN1 application_name=job options='-c search_path=a,\\\\ b --work-mem=7MB'`;
  const names = ['client_encoding', 'application_name', 'search_path', 'work_mem'];
  const { stdout } = await psql(settings, `select session_user, ${names.map((name) => `current_setting('${name}')`)}`)
    .result;
  expect(stdout).toBe('agent|LATIN1|job|a, b|7MB\n');
});

test('Ctrl-C in psql cancels its query', async () => {
  const { child, result } = psql('', 'select pg_sleep(600)');
  await expect.poll(() => database.isRunning('select pg_sleep(600)'), PATIENTLY).toBe(true);
  child.kill('SIGINT');
  expect((await result).stderr).toContain('canceling statement due to user request');
});

test.each([
  ['dbname=postgres', 'FATAL:  Outkey: Use app.', 'denied_by_rule'],
  ['replication=database', 'Outkey: A replication connection', 'unsupported_request'],
  [`dbname=${'a'.repeat(64)}`, '1 to 63 bytes', 'malformed_request'],
  ['dbname=missing', 'FATAL:  database "missing" does not exist', 'login_failed'],
  ['dbname=by_password', 'does not follow SCRAM', 'login_failed'],
  ['dbname=by_trust', 'does not follow SCRAM', 'login_failed'],
])('psql with %s is told why not, and tries only once', async (settings, reason, error) => {
  const { stderr } = await psql(settings, 'select 1').result;
  expect(stderr.split(reason)).toHaveLength(2);
  expect(await lastEntry()).toMatchObject({ error });
});

test('a client that asks for GSSAPI and protocol 3.2 is served in 3.0', async () => {
  const socket = await stage.broker.tunnel(`${DB}:5432`);
  socket.write(packet(GSS));
  expect(String((await once(socket, 'data'))[0])).toBe('N');
  const heard = listenTo(socket);
  socket.write(startup(['user', 'app', '_pq_.fast', 'on'], 0x30002));
  await expect.poll(() => heard.text, PATIENTLY).toMatch(/Z\0{3}.I$/);
  socket.destroy();
  expect(heard.text.split('R', 1)[0]).toBe('v\0\0\0\x16\0\x03\0\0\0\0\0\x01_pq_.fast\0');
  expect(await lastEntry()).toMatchObject({ database: 'app', role: 'agent' });
});

test.each([
  ['TLS', [packet(SSL), startup(['database', 'app'])]],
  ['the login', [startup(['database', 'app']), message('Q', Buffer.from('select 1\0'))]],
])('bytes that are sent ahead of %s are refused', async (_, parts) => {
  expect(await send(Buffer.concat(parts))).toContain('C08P01\0MOutkey: ');
  expect(await lastEntry()).toMatchObject({ verdict: 'deny', secret: null });
});

test('a host that the policy does not name gets a reason too', async () => {
  expect(await send(startup(['database', 'app']), 'other.example.test')).toContain(
    'allows a session at postgres://other.example.test/app',
  );
});

test.each(Object.keys(SCRIPTS))('a server that is "%s" gets no session, and nobody gets the password', async (name) => {
  heardByMock.length = 0;
  const reply = Buffer.from(await send(startup(['database', name]), MOCK), 'latin1');
  expect(String(reply)).toContain('login_failed');
  expect(String(reply)).not.toContain('did not answer in time');
  expect(heardByMock).toHaveLength(SCRIPTS[name].length);
  const log = readdirSync(stage.home.audit).filter((file) => file.endsWith('.jsonl'));
  const written = log.map((file) => readFileSync(join(stage.home.audit, file)));
  expect(Buffer.concat([reply, ...heardByMock, ...written]).toString() + stage.broker.log()).not.toContain(PASSWORD);
});

test.each([
  ['N', 'does not offer TLS'],
  ['SR', 'does not answer as PostgreSQL does'],
])('a server that answers "%s" to the request for TLS is sent nothing', async (answer, reason) => {
  [answerToSsl, heardByMock.length] = [answer, 0];
  onTestFinished(() => void (answerToSsl = 'S'));
  expect(await send(startup(['database', 'app']), MOCK)).toContain(reason);
  expect(heardByMock).toEqual([]);
});

test("a server whose certificate is another's is refused", async () => {
  expect(await send(startup(['database', 'app']), MISNAMED)).toContain('is for another name');
});

test('a broker that stops cancels the queries of its sessions', async () => {
  const rules = [{ allow: `postgres://${DB}/app`, credential: 'db' }];
  const own = await startDatabaseBroker(database.ca, { [DB]: database.address }, { rules });
  onTestFinished(() => own.close());
  const query = 'select pg_sleep(605)';
  const { result } = psql(`port=${await own.portOf(DB)}`, query);
  await expect.poll(() => database.isRunning(query), PATIENTLY).toBe(true);
  await Promise.all([own.broker.stop(), result]);
  await expect.poll(() => database.isRunning(query), PATIENTLY).toBe(false);
});

test('a wrong password is reported as that', async () => {
  await database.query("alter role agent password 'another'");
  onTestFinished(() => database.query(`alter role agent password '${PASSWORD}'`));
  expect((await psql('', 'select 1').result).stderr).toContain('(28P01). The password is wrong');
});
