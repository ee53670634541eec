// A daemon's part in its fleet, from its start to its end.
import type { BrokerPool } from '../../broker/workers/pool.ts';
import { invalidConfig } from '../../core/errors.ts';
import type { Needs } from '../sandbox/deps.ts';
import type { RecoveryDeps } from '../sandbox/recovery.ts';
import type { SandboxService } from '../sandbox/service.ts';
import { startBackgroundJobs, trimTemplates } from './background-jobs.ts';
import { FleetSandboxes } from './fleet-sandboxes.ts';
import type { Fleet } from './fleet.ts';
import { FleetNodes } from './nodes.ts';
import { serveNodes } from './peers/routes.ts';
import { serveTunnels } from './peers/tunnel.ts';
import { dropTaken } from './takeover.ts';

export interface Membership {
  readonly sandboxes: FleetSandboxes;
  readonly nodes: FleetNodes;
  /** Call this once the daemon has its sandboxes and its API. `prunePorts` closes the ports that other nodes have changed. */
  serve(prunePorts: () => Promise<void>): Promise<void>;
  /** The caller closes the server for other nodes, together with the API's. */
  stopJobs(): void;
  /** Call this once nothing is brokered any more. */
  leave(): Promise<void>;
}

type Deps = RecoveryDeps & Needs<'network'> & { broker: Pick<BrokerPool, 'serveUntil'> };

/** Takes the lease, after which the store's word on which sandboxes are this node's holds. */
export async function joinFleet(deps: Deps, fleet: Fleet, local: SandboxService): Promise<Membership> {
  const { broker, log, network, registry } = deps;
  const stopping = new AbortController();
  function forEachMachine(action: 'hold' | 'release'): void {
    for (const { id, machine } of registry.all())
      machine?.[action]('lease').catch((error: unknown) =>
        log.error({ err: error, sandbox: id, action }, 'a VM did not obey'),
      );
  }
  await fleet.lease.take({
    lapse() {
      void broker.serveUntil(0);
      forEachMachine('hold');
    },
    regain: async () => void (await dropTaken(deps, fleet)),
    extend: (until) => void broker.serveUntil(until).then(() => fleet.lease.isHeld && forEachMachine('release')),
  });
  await trimTemplates(deps, fleet);
  await requireOriginal(deps);
  const sandboxes = new FleetSandboxes(local, deps, fleet);
  return {
    sandboxes,
    nodes: new FleetNodes(deps, fleet),
    async serve(prunePorts) {
      serveNodes(deps, fleet, () => Promise.all([network.followPolicies(), network.refresh(), prunePorts()]));
      serveTunnels(fleet.peers, sandboxes);
      await fleet.peers.listen(fleet.config.listen);
      startBackgroundJobs(deps, fleet, () => network.followPolicies().then(prunePorts), stopping.signal);
    },
    stopJobs: () => stopping.abort(),
    leave: () => fleet.lease.leave().catch((error: unknown) => log.error({ err: error }, 'the fleet was not told')),
  };
}

/** A copy of a node's data directory would tell the whole fleet that the original's sandboxes have crashed. */
async function requireOriginal({ store, vms }: Needs<'store' | 'vms'>): Promise<void> {
  for (const { machine } of await store.sandboxes()) {
    if (machine === null || !(await vms.runtime.isForeign(machine))) continue;
    const message = `This data directory is a copy of a node's, and the original still runs ${machine}.`;
    throw invalidConfig(message, 'Start the original. A new node needs an empty data directory.');
  }
}
