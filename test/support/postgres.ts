// Debian's PostgreSQL, as a server of the test's own.
import { execFileSync, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { sql } from 'kysely';
import { openPostgres } from '../../core/database.ts';
import { freePorts } from './conda.ts';
import { eventually } from './eventually.ts';

const VERSIONS = '/usr/lib/postgresql';
/** It refuses to run as root. */
const NOBODY = { uid: 65_534, gid: 65_534, cwd: '/' };

export function postgresPrograms() {
  const folders = existsSync(VERSIONS) ? readdirSync(VERSIONS).map((each) => join(VERSIONS, each, 'bin')) : [];
  return folders.findLast((folder) => existsSync(join(folder, 'initdb')));
}

/** `tls` is a certificate with its key. `hba` has lines that come before the one which lets every role in by SCRAM. */
export async function startPostgres(host = '127.0.0.1', { tls = undefined, hba = [] } = {}) {
  const folder = mkdtempSync(join(tmpdir(), 'outkey-pg-'));
  const password = randomBytes(12).toString('hex');
  const data = join(folder, 'data');
  chownSync(folder, NOBODY.uid, NOBODY.gid);
  writeFileSync(join(folder, 'password'), password);
  writeFileSync(join(folder, 'hba.conf'), [...hba, 'host all all samenet scram-sha-256\n'].join('\n'));
  const pem = join(folder, 'server.pem');
  if (tls) {
    writeFileSync(pem, `${tls.cert}\n${tls.key}`, { mode: 0o600 });
    chownSync(pem, NOBODY.uid, NOBODY.gid);
  }
  const options = [
    '--no-sync',
    '--username=outkey',
    `--pwfile=${folder}/password`,
    '--encoding=UTF8',
    '--locale=C.UTF-8',
  ];
  execFileSync(join(postgresPrograms(), 'initdb'), [...options, data], { ...NOBODY, stdio: 'pipe' });
  const [port] = await freePorts(1);
  const urlOf = (name) =>
    `postgres://outkey:${password}@${host}:${port}/${name}${host === '127.0.0.1' ? '' : '?sslmode=disable'}`;
  let server;

  async function ask(query, name = 'postgres') {
    const database = openPostgres(urlOf(name));
    return query.execute(database).finally(() => database.destroy());
  }

  const postgres = {
    port,
    password,
    /** Runs one statement as the superuser, and gives its rows. */
    query: async (text, name = 'postgres') => (await ask(sql.raw(text), name)).rows,
    pid: () => server.pid,
    async start() {
      const settings = { listen_addresses: host, port, unix_socket_directories: '', hba_file: `${folder}/hba.conf` };
      const flags = Object.entries({
        ...settings,
        ...(tls && { ssl: 'on', ssl_cert_file: pem, ssl_key_file: pem }),
      }).flatMap(([name, value]) => ['-c', `${name}=${value}`]);
      server = spawn(join(postgresPrograms(), 'postgres'), ['-D', data, ...flags], { ...NOBODY, stdio: 'ignore' });
      await eventually(() => ask(sql`select 1`));
    },
    /** Without a checkpoint, as in a crash. */
    async stop() {
      if (server.kill('SIGQUIT')) await once(server, 'exit');
    },
    /** Gives its URL. */
    async createDatabase() {
      const name = `test_${randomBytes(4).toString('hex')}`;
      await ask(sql`create database ${sql.id(name)}`);
      return urlOf(name);
    },
    async close() {
      await postgres.stop();
      rmSync(folder, { recursive: true, force: true });
    },
  };
  await postgres.start();
  return postgres;
}
