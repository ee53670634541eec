// The only wiring: puts the orchestrator together, and takes it apart in the reverse order.
import { chmod, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { AdminService } from '../broker/admin/service.ts';
import { AuditReader } from '../broker/audit/query/reader.ts';
import { intentOf } from '../broker/audit/write/intent.ts';
import { Authority } from '../broker/authority.ts';
import { ConsentService } from '../broker/consent/service.ts';
import { BrokerPool } from '../broker/workers/pool.ts';
import { type Actor, systemActor } from '../core/actor.ts';
import type { Config } from '../core/config.ts';
import type { Database } from '../core/database.ts';
import { OutkeyError } from '../core/errors.ts';
import { homeId } from '../core/home-id.ts';
import { createHome, DEFAULT_TENANT, type Home } from '../core/home.ts';
import { type ConfigChanges, LiveConfig } from '../core/live-config.ts';
import { lockFile } from '../core/lock.ts';
import { repeat } from '../core/repeat.ts';
import { closeStore, openStoreOf, stampHome, WrongStore } from '../core/store-identity.ts';
import { ApiTokens } from './auth/tokens.ts';
import type { Fleet } from './fleet/fleet.ts';
import { joinFleet, type Membership } from './fleet/membership.ts';
import { CallDrain, CALLS_DRAIN_MS } from './frontends/http/drain.ts';
import { listenOnTcp, prepareRenewal } from './frontends/http/tcp.ts';
import { Metrics } from './frontends/metrics.ts';
import { Ports } from './frontends/ports/ports.ts';
import { createApi } from './frontends/rest/server.ts';
import { Ballast } from './host/ballast.ts';
import { Drafts } from './host/drafts.ts';
import { requireHost } from './host/requirements.ts';
import { Scratch } from './host/scratch.ts';
import { openRuntime, type RuntimeSetting } from './runtime/open.ts';
import type { Runtime } from './runtime/runtime.ts';
import { WarmPool } from './runtime/pool.ts';
import { SandboxAudit } from './sandbox/audit.ts';
import { Capacity } from './sandbox/capacity.ts';
import { CommandExits } from './sandbox/command-exits.ts';
import { watchDisk } from './sandbox/disk-watch.ts';
import { takeInventory } from './sandbox/inventory.ts';
import { type LifecycleDeps, LocalSandboxes } from './sandbox/local.ts';
import { SandboxNetwork } from './sandbox/network.ts';
import { type Directory, soleOwnership } from './sandbox/ownership.ts';
import { SandboxPolicies } from './sandbox/policies.ts';
import { recover, superviseVms } from './sandbox/recovery.ts';
import { SandboxRegistry } from './sandbox/registry.ts';
import type { SandboxService } from './sandbox/service.ts';
import { localSnapshotStore, SandboxSnapshots } from './sandbox/snapshots.ts';
import { sweep } from './sandbox/sweep.ts';
import { tasksIn } from './sandbox/tasks.ts';
import { Tenancy } from './sandbox/tenancy.ts';
import { startTimers } from './sandbox/timers.ts';
import { SandboxVms } from './sandbox/vms.ts';
import { Snapshots } from './snapshots/snapshots.ts';
import { AccessStore } from './store/access.ts';
import { E2bEntryStore } from './store/e2b-entries.ts';
import { Store } from './store/store.ts';
import { Meter } from './teams/meter.ts';
import { TenantService } from './teams/tenants.ts';
import { UsageReports } from './teams/usage.ts';
import { NamedTemplates } from './templates/named.ts';
import { runtimesOf } from './templates/template.ts';
import { Templates } from './templates/templates.ts';

/** A fleet's revision rises at each stamp, which is a write. One machine's rises only with a change. */
const STAMP_MS = { machine: 1000, fleet: 10_000 };
const EXPIRE_MS = 3_600_000;
const METER_MS = 10_000;
const SUSPENSIONS_MS = 1000;

export interface Daemon {
  /** Resolves when a caller asks the daemon to stop. */
  stopRequested: Promise<void>;
  /** Lets API calls and guests' requests finish. Sandboxes live on, and their new connections wait for the next daemon. */
  stop(): Promise<void>;
  /** Applies config.yaml, and logs the outcome. */
  reload(): Promise<void>;
}

/** What is open before anything that knows of sandboxes. */
interface Base {
  home: Home;
  config: Config;
  liveConfig: LiveConfig;
  log: Logger;
  unlock(): void;
  ballast: Ballast;
  database: Database;
  authority: Authority;
}

interface Engine {
  deps: LifecycleDeps;
  broker: BrokerPool;
  directory: Directory;
  sandboxes: SandboxService;
  meter: Meter;
  fleet: Fleet | undefined;
  membership: Membership | undefined;
}

interface Frontends {
  reload(actor: Actor): Promise<ConfigChanges>;
  /** Calls in flight have `graceMs` to finish. */
  close(graceMs: number): Promise<void>;
}

export interface DaemonOptions {
  log: Logger;
  /** The default is the runtime that the configuration names, which needs root and a host that is set up. */
  runtime?: (setting: RuntimeSetting) => Promise<Runtime>;
}

export async function startDaemon(home: Home, { log, runtime }: DaemonOptions): Promise<Daemon> {
  if (!runtime) requireHost();
  const base = await openBase(home, log);
  const { authority, config, database } = base;
  const engine = await openEngine(base, runtime ?? openRuntime);
  const { deps, broker, meter, membership } = engine;
  const stopWatching = watchDisk(deps);
  const records = await deps.store.sandboxes();
  await deps.exits.inherit(records);
  await recover(deps, records);
  const stopTimers = startTimers(deps);
  let shutDown = (): void => {};
  const stopRequested = new Promise<void>((resolve) => (shutDown = resolve));
  let graceMs = CALLS_DRAIN_MS;
  const stopTending = tendStore(base, engine, () => {
    // What a call wrote to the wrong store would be lost.
    graceMs = 0;
    shutDown();
  });
  const usual = await deps.templates.find(DEFAULT_TENANT, config.sandbox).catch(() => undefined);
  if (usual) deps.vms.pool.stock(usual);
  const frontends = await serve(base, engine, shutDown);

  return {
    stopRequested,
    async stop() {
      stopTimers();
      // The broker still serves, since a command in flight may need it.
      await frontends.close(graceMs);
      for (const stop of [stopWatching, stopTending]) stop();
      await Promise.all([deps.registry.idle(), deps.vms.pool.close()]);
      await Promise.all([deps.vms.runtime.close(), broker.close()]);
      await meter.flush().catch((error: unknown) => log.warn({ err: error }, 'usage is left for the next start'));
      await membership?.leave();
      authority.compiler.close();
      await authority.auditService.close();
      await closeStore(home, database);
      base.unlock();
    },
    async reload() {
      const report = (error: unknown): void => log.error({ err: error }, 'config.yaml was not applied');
      await frontends.reload(systemActor(DEFAULT_TENANT, 'SIGHUP')).catch(report);
    },
  };
}

async function openBase(home: Home, log: Logger): Promise<Base> {
  // A jailed VMM must be able to read the files that it is given. The folders above them keep others out.
  process.umask(0o022);
  const liveConfig = new LiveConfig(home);
  const config = liveConfig.current;
  createHome(home);
  const lock = await lockFile(home.daemonLock, 0);
  if (!lock) throw new OutkeyError('conflict', `A daemon already serves ${home.root}.`, 'Stop it with `outkey down`.');

  const ballast = new Ballast(join(home.root, 'ballast'));
  await ballast.trim();
  const database = await openStoreOf(home, config.fleet);
  const authority = await Authority.open({ home, config, database });
  authority.compiler.isolate();
  return { home, config, liveConfig, log, ballast, database, authority, unlock: () => lock.release() };
}

/** Makes the sandbox service, joins the fleet if there is one, and removes what an earlier daemon left half made. */
async function openEngine(
  { home, config, log, ballast, database, authority }: Base,
  open: Required<DaemonOptions>['runtime'],
): Promise<Engine> {
  const folder = (name: string): string => join(home.root, name);
  const drafts = new Drafts(home.root);
  const runtime = await open({ home, config, drafts, log, earlier: await runtimesOf(folder('templates')) });
  const [broker, store, scratch] = await Promise.all([
    BrokerPool.start({ home, config, authority, log, isLeased: config.fleet !== undefined }),
    Store.open(database, config.fleet ? homeId(home) : null),
    Scratch.open(folder('scratch')),
  ]);
  const capacity = new Capacity(config.capacity, home.root);
  const fleet: Fleet | undefined =
    config.fleet &&
    (await (
      await import('./fleet/fleet.ts')
    ).openFleet(config.fleet, { home, store, database, authority, runtime, capacity, log }));

  const pool = new WarmPool(runtime, config.pool.size, log);
  const templates = new Templates({
    directory: folder('templates'),
    runtime,
    drafts,
    currentRoot: (tenant) => authority.certificateAuthorities.currentRoot(tenant),
    fleet: fleet?.templates,
  });
  const folders = new Snapshots(folder('snapshots'), authority.keys, runtime, fleet?.snapshots.borrow);

  const audit = new SandboxAudit(authority.auditService, runtime.name);
  const policies = new SandboxPolicies(authority);
  const network = new SandboxNetwork(broker, policies, runtime.name);
  const registry = new SandboxRegistry(store, ballast, config.capacity);
  const ownership = fleet?.ownership ?? soleOwnership();
  const storage = fleet?.snapshotStore ?? localSnapshotStore(store, folders);
  const directory = fleet?.directory ?? registry;
  const deps: LifecycleDeps = {
    audit,
    defaults: config.sandbox,
    exits: new CommandExits({ audit, log, registry }, folder('running-commands.json')),
    log,
    namedTemplates: await NamedTemplates.open({ store, templates, drafts, pool, log, usual: config.sandbox }),
    network,
    policies,
    registry,
    snapshots: new SandboxSnapshots({ runtime, folders, storage, scratch, drafts, templates, audit, log }),
    store,
    templates,
    tenancy: new Tenancy({ authority, usage: store.usage, templates, hostLifetimes: config.lifetimes }),
    vms: new SandboxVms({ runtime, pool, capacity, ownership, network, templates, drafts }),
  };
  const local = new LocalSandboxes(deps, { authority, directory, scratch, upstream: config.upstream });
  const meter = new Meter({ ...deps, auditFolder: home.audit, node: fleet?.id ?? null });
  superviseVms(deps);
  await authority.tenants.discover();

  const membership = fleet && (await joinFleet({ ...deps, broker }, fleet, local));
  await runtime.requireAdoptable((await store.sandboxes()).flatMap(({ machine }) => machine ?? []));
  await sweep({ ...deps, drafts }, await takeInventory(home.root, store, fleet?.id));
  return { deps, broker, directory, sandboxes: membership?.sandboxes ?? local, meter, fleet, membership };
}

/** Opens every front end. */
async function serve(base: Base, engine: Engine, shutDown: () => void): Promise<Frontends> {
  const { home, config, liveConfig, log, database, authority } = base;
  const { deps, broker, directory, sandboxes, meter, fleet, membership } = engine;
  const { isolation } = deps.vms.runtime;
  const access = new AccessStore(database);
  const tokens = new ApiTokens(access, authority);
  const auditReader = new AuditReader(home);
  const ports = await Ports.restore({ sandboxes, store: deps.store, jail: broker.jail, log });
  const metrics = new Metrics({ ...deps, broker, meter });
  const { requireUpgraded } = authority;
  const releaseTemplates = (tenant: string): Promise<void> | undefined => fleet?.templates.removeTenant(tenant);
  const api = await createApi(log, {
    sandboxes,
    admin: new AdminService(
      authority,
      (change) => Promise.all([deps.network.refresh(change), directory.broadcastChange()]),
      tasksIn(directory, deps.policies),
    ),
    consents: new ConsentService(authority),
    tokens,
    tenants: new TenantService({ ...deps, authority, access, directory, sandboxes, requireUpgraded, releaseTemplates }),
    usage: new UsageReports(deps.store.usage, meter),
    requireUpgraded,
    ports,
    replies: access,
    auditReader,
    auditService: authority.auditService,
    daemon: { metrics, warm: () => deps.vms.pool.ready, shutDown, compareConfig: () => liveConfig.compare(), reload },
    console: { authority, liveConfig, isolation, addressFile: join(home.root, 'console.json') },
    fleet: membership && { ...membership, lock: (tenant, name) => authority.lock(tenant, name) },
  });
  await api.ready();
  // In a fleet, any node may come to own a sandbox that was made through E2B's API.
  const e2b =
    (config.e2b.listen ?? config.fleet) &&
    (await (
      await import('./frontends/e2b/server.ts')
    ).openE2b(log, {
      sandboxes,
      fleet: membership?.sandboxes,
      tokens,
      signingKey: () => authority.signingKey(DEFAULT_TENANT, 'e2b'),
      store: await E2bEntryStore.open(database),
      ports,
      config: config.e2b,
    }));

  const drain = new CallDrain();
  const servers = {
    metrics: config.metrics.listen && (await metrics.listen(config.metrics.listen)),
    api: drain.add(await listenOnTcp(api, 'api', config, isolation)),
    e2b: drain.add(e2b && (await listenOnTcp(e2b.api, 'e2b', config, isolation))),
  };
  for (const section of ['api', 'e2b'] as const)
    liveConfig.onReload(() => prepareRenewal(servers[section], config[section]));
  drain.add(api.server);
  drain.add(fleet?.peers.server);
  await membership?.serve(() => ports.prune());
  await rm(home.apiSocket, { force: true });
  // The socket's mode is the authentication. The umask already keeps others from connecting.
  await api.listen({ path: home.apiSocket });
  await chmod(home.apiSocket, 0o600);

  async function reload(actor: Actor): Promise<ConfigChanges> {
    const changes = liveConfig.reload();
    log[changes.needRestart.length > 0 ? 'warn' : 'info'](changes, 'config.yaml was reloaded');
    const details = { applied: changes.reloadable.join() || undefined };
    await authority.auditService.record(intentOf(actor, { action: 'config.reload', details }));
    return changes;
  }

  async function close(graceMs: number): Promise<void> {
    membership?.stopJobs();
    e2b?.stop();
    const cut = await drain.close(graceMs);
    log[cut.callsCut > 0 ? 'warn' : 'info'](cut, 'the API has stopped');
    await ports.stop();
    servers.metrics?.close().closeAllConnections();
    auditReader.close();
    await api.close();
  }
  return { reload, close };
}

/**
 * Keeps store.json, usage and suspensions current, and stops the daemon if the store is no longer the right one. Returns
 * a function that stops this.
 */
function tendStore({ home, config, database, log }: Base, { deps, meter }: Engine, shutDown: () => void): () => void {
  const { store, tenancy } = deps;
  const stopping = new AbortController();
  const { signal } = stopping;
  function report(error: unknown): void {
    if (!(error instanceof WrongStore))
      return log.warn({ err: error }, 'upkeep of the store failed; it will be tried again');
    log.fatal(`the daemon stops: ${error.message} ${error.fix}`);
    shutDown();
  }
  void repeat({ everyMs: STAMP_MS[config.fleet ? 'fleet' : 'machine'], signal, report }, () =>
    stampHome(home, database),
  );
  void repeat({ everyMs: SUSPENSIONS_MS, signal, report }, () => tenancy.refresh());
  void repeat({ everyMs: METER_MS, signal, report }, () => meter.flush());
  void repeat({ everyMs: EXPIRE_MS, signal, report }, () =>
    Promise.all([store.released.expire(), store.expired.prune(), store.usage.prune(), meter.measureSnapshots()]),
  );
  return () => stopping.abort();
}
