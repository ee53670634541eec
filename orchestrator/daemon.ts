// Puts the orchestrator together, and takes it apart in the reverse order.
import { rm } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { pino } from 'pino';
import { Authority } from '../broker/authority/authority.ts';
import { BrokerPool } from '../broker/pool.ts';
import { loadConfig } from '../core/config.ts';
import { openDatabase } from '../core/database.ts';
import { OutkeyError } from '../core/errors.ts';
import { createHome, type Home } from '../core/home.ts';
import { lockFile } from '../core/lock.ts';
import { requireImage } from '../guest-image/image.ts';
import { createApi } from './api/server.ts';
import { requireHost } from './host/requirements.ts';
import { Machines } from './machines/machines.ts';
import { Sandboxes } from './sandbox/sandboxes.ts';
import { Store } from './store/store.ts';
import { Templates } from './templates/templates.ts';
import { Qemu } from './vmm/qemu/driver.ts';

export interface Daemon {
  /** Resolves when a caller asks the daemon to stop. */
  stopRequested: Promise<void>;
  /** Sandboxes live on, with no network until the next daemon adopts them. */
  stop(): Promise<void>;
}

export async function startDaemon(home: Home): Promise<Daemon> {
  const config = loadConfig(home);
  requireHost();
  const image = requireImage(home.cache);
  createHome(home);
  const lock = await lockFile(home.daemonLock, 0);
  if (!lock) throw new OutkeyError('conflict', `A daemon already serves ${home.root}.`, 'Stop it with `outkey down`.');

  const log = pino({ base: undefined, timestamp: pino.stdTimeFunctions.isoTime }, process.stderr);
  const database = openDatabase(home);
  const authority = await Authority.open({ home, config, database });
  const store = await Store.open(database);
  const [broker, vmm] = await Promise.all([
    BrokerPool.start({ home, config, authority, log }),
    Qemu.open(image.parts.tools),
  ]);
  const machines = new Machines(vmm, join(home.root, 'machines'));
  const caCertificate = (tenant: string): Promise<string> => authority.caCertificate(tenant);
  const templates = new Templates({ directory: join(home.root, 'templates'), image, machines, caCertificate });
  const sandboxes = new Sandboxes({ node: hostname(), config, log, store, authority, broker, templates, machines });
  await sandboxes.recover();

  let shutDown = (): void => {};
  const stopRequested = new Promise<void>((resolve) => (shutDown = resolve));
  const api = createApi({ log, sandboxes, shutDown });
  await rm(home.apiSocket, { force: true });
  await api.ready();
  // The socket's mode is the authentication, so it must be right from the first instant.
  const umask = process.umask(0o177);
  await api.listen({ path: home.apiSocket }).finally(() => process.umask(umask));

  return {
    stopRequested,
    async stop() {
      await api.close();
      await broker.close();
      await database.destroy();
    },
  };
}
