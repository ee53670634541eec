// psycopg brings a newer libpq than Debian's: it can start with TLS, ask for protocol 3.2, and cancel over TLS.
import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { finish } from '../support/home.ts';
import { DB, startDatabase, startDatabaseBroker } from '../support/postgres-stage.ts';
import { installPython, pythonPrefix } from '../support/python.ts';

const PREFIX = pythonPrefix('psycopg');
let database, stage, port;

beforeAll(async () => {
  installPython(PREFIX, ['psycopg[binary]==3.3.11']);
  database = await startDatabase();
  const rules = [{ allow: `postgres://${DB}/app`, credential: 'db' }];
  stage = await startDatabaseBroker(database.ca, { [DB]: database.address }, { rules });
  port = await stage.portOf(DB);
});
afterAll(async () => {
  await stage?.close();
  await database?.close();
});

test.each([
  'sslmode=disable',
  'sslmode=prefer',
  'sslmode=verify-full',
  'sslmode=verify-full sslnegotiation=direct',
  'sslmode=require max_protocol_version=latest',
])('psycopg copies, queries and cancels with %s', async (settings) => {
  const target = `host=${DB} hostaddr=127.0.0.1 port=${port} dbname=app sslrootcert=${stage.broker.caFile} ${settings}`;
  const program = join(import.meta.dirname, 'programs/psycopg_session.py');
  const env = { PGPASSWORD: stage.broker.env.PGPASSWORD };
  const { stdout, stderr } = await finish(spawn(join(PREFIX, 'bin/python'), [program, target], { env }));
  expect(stderr).toBe('');
  expect(JSON.parse(stdout)).toEqual({
    role: 'agent',
    total: 49_995_000,
    tls: !settings.includes('disable'),
    error: '57014',
  });
});
