// What reads a PostgreSQL client's bytes before its login, and the server's during and after it.
import assert from 'node:assert/strict';
import { Duplex } from 'node:stream';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Refusal } from '../../broker/net/refusal.ts';
import { decide } from '../../broker/policy/decide.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { sessionRequest } from '../../broker/policy/postgres.ts';
import { logIn } from '../../broker/proxy/postgres/login.ts';
import { parseStartup, readPacket, startupMessage } from '../../broker/proxy/postgres/startup.ts';
import { int32, message, MessageBoundary } from '../../broker/proxy/postgres/wire.ts';
import { Secret } from '../../core/secret.ts';
import { CANCEL, GSS, packet, PASSWORD, SSL, startup } from '../support/postgres-stage.ts';
import { bytesOf, chunkSizes, chunksOf, fuzz, mutated, outcomeOf } from './fuzz.ts';

const bodyOf = (words) => [...words, '', ''].join('\0');
const read = (body) => parseStartup({ kind: 'startup', code: 0x30000, body: bytesOf(body) });
const BODIES = [
  ['user', 'me', 'database', 'app', 'application_name', 'psql', 'DateStyle', 'ISO'],
  ['database', 'app', 'options', '-c a.b=c\\ d --work-mem=1MB -cx=y', '_pq_.x', '', 'replication', 'off'],
  ['user', 'a'.repeat(63)],
].map(bodyOf);
const WORDS = [
  '\0replication\0true',
  '\0Database\0x',
  '\0user\0root',
  ' -c replication=1',
  ' --database=x',
  '\\',
  '/',
  '%',
  '.',
];
const POLICY = parsePolicy(
  `version: 1
credentials: { db: { secret: s, inject: { postgres: { user: agent } } } }
rules: [{ allow: 'postgres://db.test/app', credential: db }]`,
  'p.yaml',
);

test.each([
  [['database', 'app', 'replication', 'true'], 'replication'],
  [['database', 'app', 'replication', ''], 'replication'],
  [['database', 'app', 'Replication', 'database'], 'replication'],
  [['database', 'app', 'options', '-c replication=database'], 'replication'],
  [['database', 'app', 'options', '--database=other'], 'cannot be given as a setting'],
  [['database', 'app', 'options', 'endpoint=other'], 'only settings'],
  [['database', 'app', 'database', 'other'], 'each parameter once'],
  [['database', 'app', 'DATABASE', 'other'], 'each parameter once'],
  [['user', 'app', 'Database', 'other'], 'cannot be given as a setting'],
  [['database', 'app', '', 'database', 'other'], 'pair up'],
  [['database', '\xff'], 'UTF-8'],
  [['database', ''], 'must name a database'],
])('the start-up %j is refused', (words, reason) => expect(() => read(bodyOf(words))).toThrow(reason));

fuzz(
  'the server is told of one role and of the database that was judged, and of settings besides',
  1500,
  { body: mutated(BODIES, WORDS) },
  async ({ body }) => {
    const { value } = await outcomeOf(() => read(body), Refusal);
    if (!value) return;
    const sent = startupMessage('agent', value);
    assert.equal(sent.readUInt32BE(), sent.length);
    const [user, role, key, database, ...rest] = sent.toString('latin1', 8).split('\0');
    assert.deepEqual([user, role, key, ...rest.splice(-2)], ['user', 'agent', 'database', '', '']);
    assert.ok(database.length <= 63 && body.includes(`\0${database}\0`) && rest.length % 2 === 0);
    for (const name of rest.filter((_, at) => at % 2 === 0))
      assert.doesNotMatch(name, /^(|user|database|options|replication|_pq_\..*)$/i);
    const { verdict } = decide(POLICY, sessionRequest('db.test', 5432, value.database));
    assert.equal(verdict === 'allow', database === 'app');
  },
);

async function firstPacketOf(chunks) {
  const socket = new Duplex({ read() {} });
  const reading = outcomeOf(() => readPacket(socket), Refusal);
  for (const chunk of [...chunks, null]) socket.push(chunk);
  const { value, error } = await reading;
  return error?.message ?? { ...value, rest: Buffer.concat(socket.readableEnded ? [] : await socket.toArray()) };
}

const PACKETS = [packet(SSL), packet(GSS), packet(CANCEL, '12345678'), startup(['user', 'me'], 0x30002)];

fuzz(
  'a packet is the same however it is cut, and what follows it is left unread',
  200,
  { bytes: mutated(PACKETS.map((each) => `${each.toString('latin1')}more`)), sizes: chunkSizes },
  async ({ bytes, sizes }) => {
    const found = await firstPacketOf(chunksOf(bytes, sizes));
    assert.deepEqual(found, await firstPacketOf([bytesOf(bytes)]));
    if (typeof found !== 'string')
      assert.deepEqual(Buffer.concat([packet(found.code, found.body.toString('latin1')), found.rest]), bytesOf(bytes));
  },
);

fuzz(
  'a boundary is reached exactly between two messages',
  100,
  { bodies: fc.array(fc.uint8Array({ maxLength: 600, size: 'max' })), sizes: chunkSizes },
  ({ bodies, sizes }) => {
    const messages = bodies.map((body) => message('D', body));
    let [end, at] = [0, 0];
    const ends = new Set(messages.map(({ length }) => (end += length)));
    const boundary = new MessageBoundary();
    for (const chunk of chunksOf(Buffer.concat(messages).toString('latin1'), sizes)) {
      boundary.follow(chunk);
      assert.equal(boundary.isReached, ends.has((at += chunk.length)));
    }
  },
);

const authentication = (step, text) => message('R', int32(step), Buffer.from(text)).toString('latin1');
/** The client's nonce takes the place of these 24 characters. */
const NONCE = 'N'.repeat(24);
const LOGIN = [
  authentication(10, 'SCRAM-SHA-256\0\0'),
  authentication(11, `r=${NONCE}more,s=c2FsdA==,i=1`),
  authentication(12, `v=${btoa('x'.repeat(32))}`) + authentication(0, '') + message('Z', bytesOf('I')),
];
const ERROR = message('E', Buffer.from(`SFATAL\0C28P01\0M${PASSWORD}\0\0`)).toString('latin1');

fuzz(
  'a server that does not know the password gets no session, is not sent it, and is not quoted',
  200,
  { step: fc.nat(2), text: mutated([...LOGIN, ERROR], [',', 'i=', 'e=', '9']), sizes: chunkSizes },
  async ({ step, text, sizes }) => {
    const replies = LOGIN.with(step, text);
    const server = new Duplex({
      read() {},
      write(bytes, _, done) {
        assert.ok(!bytes.includes(PASSWORD));
        const reply = replies.shift()?.replace(NONCE, /r=(.*)/.exec(bytes)?.[1]) ?? '';
        for (const chunk of chunksOf(reply, sizes)) server.push(chunk);
        // Anything but one whole message may end in a part, whose rest would be waited for.
        if (reply.length < 5 || bytesOf(reply).readUInt32BE(1) !== reply.length - 1 || replies.length === 0)
          server.push(null);
        done();
      },
    }).on('error', () => {});
    const login = { host: 'db.test', role: 'agent', password: new Secret(PASSWORD), startup: read(BODIES[0]) };
    const { error } = await outcomeOf(() => logIn(server, login), Refusal);
    assert.deepEqual(
      [error?.error, error.response, error.message.includes(PASSWORD)],
      ['login_failed', undefined, false],
    );
  },
);
