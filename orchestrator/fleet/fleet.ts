// What a node of a fleet has that a machine alone does not. The operations on it are beside this file.
import { readFileSync, statSync } from 'node:fs';
import { isIPv6 } from 'node:net';
import { join } from 'node:path';
import { sql } from 'kysely';
import type { Logger } from 'pino';
import type { EncryptedObjectStore } from '../../broker/secrets/object-store.ts';
import type { Authority } from '../../broker/authority.ts';
import { POLICY_LEVEL } from '../../broker/store/nodes.ts';
import { type Database, openPostgres } from '../../core/database.ts';
import { invalidConfig, OutkeyError } from '../../core/errors.ts';
import type { FleetConfig } from '../../core/fleet-config.ts';
import { homeId } from '../../core/home-id.ts';
import { DEFAULT_TENANT, type Home } from '../../core/home.ts';
import { requireSameStore } from '../../core/store-identity.ts';
import type { Capacity } from '../sandbox/capacity.ts';
import type { Directory, Ownership } from '../sandbox/ownership.ts';
import type { SnapshotStore } from '../sandbox/snapshots.ts';
import { NodeStore } from '../store/nodes.ts';
import { Store } from '../store/store.ts';
import type { Runtime } from '../runtime/runtime.ts';
import { labelOf } from '../snapshots/runtime-kind.ts';
import { Calls } from './calls.ts';
import { Lease } from './lease.ts';
import { Peers } from './peers/peers.ts';
import { bucketSnapshotStore, fleetDirectory, leasedOwnership } from './seams.ts';
import { SharedSnapshots } from './shared/snapshots.ts';
import { FleetTemplates } from './shared/templates.ts';

const COLLECT_MS = 600_000;

export interface Fleet {
  /** This is this node's id. */
  readonly id: string;
  readonly config: FleetConfig;
  readonly nodes: NodeStore;
  readonly lease: Lease;
  /** The store on a connection whose deadline allows for a look at every snapshot. */
  readonly collector: Store;
  readonly peers: Peers;
  readonly calls: Calls;
  readonly objects: EncryptedObjectStore;
  readonly snapshots: SharedSnapshots;
  readonly templates: FleetTemplates;
  /** The lifecycle sees the fleet only through these. */
  readonly ownership: Ownership;
  readonly directory: Directory;
  readonly snapshotStore: SnapshotStore;
  /** Throws if the database has gone back in time. It comes before anything is ended on the store's word. */
  requireSameStore(): Promise<void>;
}

interface Deps {
  home: Home;
  store: Store;
  database: Database;
  authority: Authority;
  runtime: Runtime;
  capacity: Capacity;
  log: Logger;
}

export async function openFleet(config: FleetConfig, deps: Deps): Promise<Fleet> {
  const { home, store, database, authority, runtime, capacity, log } = deps;
  const id = homeId(home);
  const nodes = new NodeStore(database);
  const objects = authority.objects as EncryptedObjectStore;
  const peers = new Peers(await authority.signingKey(DEFAULT_TENANT, 'nodes').catch(explainKeyFailure));
  capacity.isDraining = Boolean((await nodes.get(id))?.isDraining);

  const address = await addressOf(config, database);
  const occupant = `${readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim()} ${statSync(home.root).ino}`;
  const self = { id, name: config.node, address, occupant, isolation: runtime.isolation, policyLevel: POLICY_LEVEL };
  // A connection of its own, so that a renewal waits behind no other work.
  const line = openPostgres(config.database, { connections: 1, deadlineMs: 500 * config.leaseSeconds });
  const renewals = new NodeStore(line);
  const lease = new Lease(config, log, (leaseMs, options) =>
    renewals.renew(
      {
        ...self,
        vmm: labelOf(runtime),
        snapshotFormat: runtime.snapshotFormat ?? '',
        hostKernel: runtime.hostKernel ?? '',
        ...capacity.free,
        isDraining: Number(capacity.isDraining),
      },
      leaseMs,
      options,
    ),
  );
  const snapshots = new SharedSnapshots(database, objects, { ...config, id, directory: join(home.root, 'snapshots') });
  return {
    id,
    config,
    nodes,
    lease,
    peers,
    objects,
    calls: new Calls(),
    requireSameStore: () => requireSameStore(home, database),
    collector: await Store.open(openPostgres(config.database, { connections: 1, deadlineMs: COLLECT_MS }), id),
    snapshots,
    ownership: leasedOwnership(id, lease),
    directory: fleetDirectory(id, store, nodes, peers),
    snapshotStore: bucketSnapshotStore(snapshots),
    templates: new FleetTemplates(database, objects),
  };
}

async function addressOf({ advertise, listen }: FleetConfig, database: Database): Promise<string> {
  const { host, port } = advertise ?? listen;
  if (host !== '0.0.0.0' && host !== '[::]') return `${host}:${port}`;
  const { rows } = await sql<{ seen: string | null }>`select host(inet_client_addr()) as seen`.execute(database);
  const seen = rows[0]?.seen;
  if (seen) return `${isIPv6(seen) ? `[${seen}]` : seen}:${port}`;
  const fix = 'Set fleet.advertise in config.yaml.';
  throw invalidConfig('The database cannot tell where other nodes would find this one.', fix);
}

function explainKeyFailure(cause: unknown): never {
  if (!(cause instanceof OutkeyError) || cause.code !== 'kms_unavailable') throw cause;
  const fix = 'Every node needs the same KMS key. If that is a local one, copy the key file from the first node.';
  throw new OutkeyError(cause.code, cause.message, fix, { cause });
}
