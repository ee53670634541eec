// A real server with TLS and the role "agent", and the ways in which clients reach it through the broker.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { setSecret, startBroker } from './broker.ts';
import { createTestHome, finish } from './home.ts';
import { postgresPrograms, startPostgres } from './postgres.ts';
import { issueFor } from './protocol-stage.ts';

export const DB = 'db.example.test';
export const PASSWORD = 'pâss w0rd-Zx81mQv7Lr0a';
export const CREDENTIAL = { secret: 'db-password', env: 'PGPASSWORD', inject: { postgres: { user: 'agent' } } };

/** `others` are more names for the certificate. In the databases named after a method, the server asks for that one. */
export async function startDatabase(...others) {
  const { ca, tls } = await issueFor(DB, ...others);
  const hba = ['password', 'trust'].map((method) => `host by_${method} all samenet ${method}`);
  const server = await startPostgres('127.0.0.1', { tls, hba });
  await server.query('alter system set fsync = off');
  await server.query('select pg_reload_conf()');
  await server.query(`create role agent login replication password '${PASSWORD}'`);
  for (const name of ['app', 'mail']) await server.query(`create database ${name} owner agent`);
  const isRunning = async (text) =>
    (await server.query(`select from pg_stat_activity where state = 'active' and query = '${text}'`)).length > 0;
  return { ...server, ca, tls, isRunning, address: `127.0.0.1:${server.port}` };
}

/** Runs one of PostgreSQL's programs, with none of this user's settings. */
export function startClient(program, args, env = {}) {
  const child = spawn(join(postgresPrograms(), program), args, { env: { HOME: '/nonexistent', LC_ALL: 'C', ...env } });
  return { child, result: finish(child) };
}

/** `outkey broker` with the password. libpq knows no proxies, so `portOf` gives a local port that tunnels to a host. */
export async function startDatabaseBroker(ca, hosts, policy) {
  const home = createTestHome({ upstream: { hosts, ca: 'origin.pem' } });
  home.write('origin.pem', ca);
  await setSecret(home, 'db-password', PASSWORD);
  const file = home.write('policy.yaml', { version: 1, name: 'stage', credentials: { db: CREDENTIAL }, ...policy });
  const broker = await startBroker(home, file);
  const forwarders = [];
  return {
    home,
    broker,
    file,
    async portOf(host) {
      const forwarder = createServer(async (client) => {
        const tunnel = await broker.tunnel(`${host}:5432`);
        client
          .on('error', () => tunnel.destroy())
          .pipe(tunnel.on('error', () => client.destroy()))
          .pipe(client);
      });
      forwarders.push(forwarder);
      await once(forwarder.listen(0, '127.0.0.1'), 'listening');
      return forwarder.address().port;
    },
    async close() {
      for (const forwarder of forwarders) forwarder.close();
      await broker.stop();
      home.remove();
    },
  };
}

/** A packet from before the login, whose text holds one byte a character. */
export function packet(code, text = '') {
  const bytes = Buffer.from(`........${text}`, 'latin1');
  bytes.writeUInt32BE(bytes.length);
  bytes.writeUInt32BE(code, 4);
  return bytes;
}

export const [CANCEL, SSL, GSS] = [80_877_102, 80_877_103, 80_877_104];
export const startup = (words, version = 0x30000) => packet(version, [...words, '', ''].join('\0'));
