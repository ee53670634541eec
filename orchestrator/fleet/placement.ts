// Where a sandbox runs. It stays on the node that owns it, with its snapshots at hand, while that has capacity.
import type { Actor } from '../../core/actor.ts';
import { codeOf } from '../../core/errors.ts';
import { scaledTimeout } from '../../core/time-scale.ts';
import { detailsAgree, isSameKind, labelOf, type RuntimeKind } from '../snapshots/runtime-kind.ts';
import { type Author, SYSTEM } from '../sandbox/audit.ts';
import { inBackground } from '../sandbox/background.ts';
import type { Needs } from '../sandbox/deps.ts';
import { LockedSandbox } from '../sandbox/locked.ts';
import { pause } from '../sandbox/pause.ts';
import type { RecoveryDeps } from '../sandbox/recovery.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import type { Node } from '../store/nodes.ts';
import type { Fleet } from './fleet.ts';

const NODES_ASKED = 5;
const ASK_MS = scaledTimeout(3000);

export interface Need {
  readonly memoryMiB: number;
  /** This is what saved the sandbox's memory, if it has any. */
  readonly savedBy?: RuntimeKind | undefined;
}

export interface Booking {
  readonly sandbox: string;
  readonly over: Promise<unknown>;
}

export function runsKind(node: Node, kind: RuntimeKind): boolean {
  return node.vmm === labelOf(kind) && detailsAgree(node, kind);
}

/** Gives the other nodes that could take a sandbox, the one with most free memory first. */
export async function candidates(fleet: Fleet, { savedBy }: Pick<Need, 'savedBy'>): Promise<Node[]> {
  return (await fleet.nodes.list())
    .filter(({ id, isLive, occupant, isDraining }) => id !== fleet.id && isLive && occupant !== null && !isDraining)
    .filter((node) => !savedBy || runsKind(node, savedBy))
    .sort((a, b) => b.freeMemory - a.freeMemory);
}

/** Asks the nodes themselves, since the store's figures are seconds old. A `booking` holds the capacity until it is over. */
export async function findCapacity(fleet: Fleet, need: Need, booking?: Booking): Promise<Node | undefined> {
  for (const node of (await candidates(fleet, need)).slice(0, NODES_ASKED)) {
    const late = new AbortController();
    const timer = setTimeout(() => late.abort(), ASK_MS);
    const path = `/room/${need.memoryMiB}/${booking?.sandbox ?? ''}`;
    const reply = await fleet.peers
      .send(node, { to: 'node', method: 'POST', path, signal: late.signal })
      .catch(() => undefined);
    clearTimeout(timer);
    // The other node holds it for as long as the connection lasts, so that no crash leaves it held.
    const release = (): unknown => reply?.on('error', () => {}).destroy();
    void (reply?.statusCode === 200 && booking ? booking.over.then(release) : release());
    if (reply?.statusCode === 200) return node;
  }
  return undefined;
}

export async function needOf({ templates, vms }: Needs<'templates' | 'vms'>, template: string): Promise<Need> {
  const { resources, runtime } = await templates.describe(template);
  return { memoryMiB: resources.memoryMiB, savedBy: likelySaver(runtime, vms.runtime) };
}

/** An older template states no details, but the snapshots that this node takes of its guests state this node's. */
function likelySaver(ofTemplate: RuntimeKind, ofThisNode: RuntimeKind): RuntimeKind {
  return isSameKind(ofTemplate, ofThisNode) ? ofThisNode : ofTemplate;
}

/** Pauses a sandbox, and gives it to another node once the bucket has all of it. The caller holds its lock. */
export async function handOver(
  deps: RecoveryDeps,
  fleet: Fleet,
  sandbox: Sandbox,
  to: Node,
  author: Author,
): Promise<void> {
  const { audit, namedTemplates, store, vms } = deps;
  await pause(deps, sandbox);
  // A checkpoint that a lost node holds is that node's to upload, if it returns.
  const unsent = new Set((await fleet.snapshots.unsent()).map(({ id }) => id));
  for (const { tenant, snapshot } of await store.checkpoints(sandbox.id))
    if (unsent.has(snapshot)) await fleet.snapshots.upload({ tenant, id: snapshot });
  await sandbox.amend({ node: to.id, epoch: sandbox.record.epoch + 1 });
  fleet.calls.hangUp(sandbox);
  await vms.relinquish(sandbox);
  await audit.record(sandbox, author, 'sandbox.move', { from: fleet.config.node, to: to.name });
  // Without this call the other node finds out by itself, only later.
  const notice = { to: 'node', method: 'POST', path: `/accept/${sandbox.id}` } as const;
  await fleet.peers.call(to, { ...notice, signal: AbortSignal.timeout(ASK_MS) }).catch(() => {});
  await namedTemplates.collect(sandbox.record.template);
}

/**
 * Makes sure that a paused sandbox can wake. If this node can run it, capacity is held here until `over`. Otherwise the
 * sandbox is handed to a node that can, which is returned.
 */
export async function place(
  deps: RecoveryDeps,
  fleet: Fleet,
  sandbox: Sandbox,
  over: Promise<unknown>,
): Promise<Node | undefined> {
  const { capacity, runtime } = deps.vms;
  const { resources, runtime: savedBy } = await deps.templates.describe(sandbox.record.template);
  if (sandbox.hasMoved) return undefined;
  try {
    if (isSameKind(savedBy, runtime)) {
      capacity.reserve([sandbox.id], resources);
      void over.then(() => releaseUnused(deps, sandbox));
      return undefined;
    }
  } catch (error) {
    if (codeOf(error) !== 'at_capacity') throw error;
  }
  const node = await findCapacity(
    fleet,
    { ...resources, savedBy: likelySaver(savedBy, runtime) },
    { sandbox: sandbox.id, over },
  );
  if (!node) return undefined;
  return fleet.calls.between(sandbox, 0, async () => {
    if (sandbox.hasMoved) return undefined;
    return sandbox.withLock(async () => {
      if (sandbox.record.state !== 'paused') return undefined;
      await handOver(deps, fleet, sandbox, node, SYSTEM);
      return node;
    });
  });
}

/** Gives back the capacity that was held for a sandbox, unless it has come to run. */
export async function releaseUnused(deps: Needs<'log' | 'vms'>, sandbox: Sandbox): Promise<void> {
  if (!sandbox.hasMoved) await inBackground(deps, sandbox, async () => deps.vms.releaseIfStopped(sandbox));
}

/** Resumes a paused sandbox here or, failing that, on another node. */
export async function resumeAnywhere(deps: RecoveryDeps, fleet: Fleet, sandbox: Sandbox, actor: Actor): Promise<void> {
  let finish = (): void => {};
  try {
    const node = await place(deps, fleet, sandbox, new Promise<void>((resolve) => (finish = resolve)));
    if (node) return await resumeOn(fleet, node, sandbox.id, actor);
    await sandbox.withLock(async () => {
      if (!sandbox.machine) await new LockedSandbox(deps, sandbox, actor).resume();
    });
  } finally {
    finish();
  }
}

export async function resumeOn({ peers }: Fleet, node: Node, id: string, actor: Actor): Promise<void> {
  await peers.call(node, { method: 'POST', path: `/v1/sandboxes/${id}/resume`, actor, body: {} });
}
