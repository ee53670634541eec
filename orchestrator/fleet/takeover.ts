// Sandboxes that come to this node, because they were handed over or their node was lost, and those that have gone.
import { setTimeout as sleep } from 'node:timers/promises';
import { type Actor, systemActor } from '../../core/actor.ts';
import { OutkeyError } from '../../core/errors.ts';
import { SYSTEM } from '../sandbox/audit.ts';
import { inBackground, untilStored } from '../sandbox/background.ts';
import type { Needs } from '../sandbox/deps.ts';
import { reconcile, type RecoveryDeps } from '../sandbox/recovery.ts';
import { remove } from '../sandbox/remove.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import type { Node } from '../store/nodes.ts';
import type { SandboxRecord } from '../store/schema.ts';
import { Moved } from '../store/states.ts';
import type { Claim } from '../store/store.ts';
import type { Fleet } from './fleet.ts';
import { resumeAnywhere } from './placement.ts';

const DELETING = { state: 'deleting', machine: null } as const;
const RETRY_MS = 2000;
const MAX_RETRY_MS = 60_000;

/** Takes up a sandbox that the store gives to this node. */
export async function claim(deps: RecoveryDeps, fleet: Fleet, given: Claim): Promise<void> {
  const sandbox = await deps.registry.claim(given.id, () => fleet.nodes.accept(given, fleet.id));
  if (sandbox) void untilStored(deps, sandbox, () => reconcile(deps, sandbox));
}

/** The sandbox has no snapshot in the bucket, so only its own node could bring it back. */
export class OwnerLost extends OutkeyError {
  constructor(id: string, node: string) {
    const fix = 'Bring that node back, or remove the sandbox.';
    super('unavailable', `Sandbox ${id} has no checkpoint, and its node ${node} is lost.`, fix);
  }
}

/**
 * Takes a lost node's sandbox at the last snapshot that the bucket has, and resumes it if it ran. `from` is that node,
 * unless the fleet has forgotten it. Says whether this node was first.
 */
export async function takeOver(
  deps: RecoveryDeps,
  fleet: Fleet,
  record: SandboxRecord,
  from: Node | undefined,
): Promise<boolean> {
  const node = from?.name ?? record.node;
  if (!fleet.lease.mayJudgeOthers) {
    const message = `The node ${node}, which has sandbox ${record.id}, is silent, and may be about to return.`;
    throw new OutkeyError('unavailable', message, `Try again in ${fleet.config.leaseSeconds} s.`);
  }
  const changesFor = ({ state, snapshot, uploaded, ephemeral, expiresAt }: SandboxRecord): Partial<SandboxRecord> => {
    const isOver =
      ephemeral || state === 'creating' || state === 'deleting' || Date.parse(expiresAt ?? '') <= Date.now();
    if (isOver) return DELETING;
    if (uploaded === null) throw new OwnerLost(record.id, node);
    const notice = `At ${new Date().toISOString()}, its node ${node} was lost. It came back from its last checkpoint. If that node returns, its newer files become a rescue checkpoint.`;
    const isWhole = snapshot === uploaded && (state === 'paused' || state === 'resuming');
    return { state: 'paused', machine: null, snapshot: uploaded, ...(!isWhole && { notice }) };
  };
  const sandbox = await deps.registry.claim(record.id, () => fleet.nodes.takeOver(record, fleet.id, changesFor));
  if (!sandbox) return false;
  await deps.audit.record(sandbox, SYSTEM, 'sandbox.takeover', {
    from: node,
    to: fleet.config.node,
    was: record.state,
  });
  if (sandbox.record.state === 'deleting') void untilStored(deps, sandbox, () => remove(deps, sandbox));
  else if (record.state !== 'paused') await Promise.race([bringBack(deps, fleet, sandbox), sleep(RETRY_MS)]);
  return true;
}

/** Removes a sandbox whose owner is lost. That node ends what is left of it, if it ever returns. */
export async function abandon(deps: RecoveryDeps, fleet: Fleet, actor: Actor, record: SandboxRecord): Promise<void> {
  const sandbox = await deps.registry.claim(record.id, () => fleet.nodes.takeOver(record, fleet.id, () => DELETING));
  if (!sandbox) throw new Moved(record.id);
  await untilStored(deps, sandbox, () => remove(deps, sandbox, actor));
}

/** Waits for capacity, or for the bucket, until the sandbox has run or someone has done something else with it. */
async function bringBack(deps: RecoveryDeps, fleet: Fleet, sandbox: Sandbox): Promise<void> {
  const { snapshot, tenant } = sandbox.record;
  const isWaiting = (): boolean =>
    !sandbox.hasMoved && sandbox.record.state === 'paused' && sandbox.record.snapshot === snapshot;
  for (let tries = 1; isWaiting(); tries++) {
    try {
      return await resumeAnywhere(deps, fleet, sandbox, systemActor(tenant));
    } catch (error) {
      const mayPass = error instanceof OutkeyError && error.status === 503;
      if (tries === 1 || !mayPass)
        deps.log.error({ err: error, sandbox: sandbox.id }, 'a sandbox was not brought back');
      if (!mayPass) return;
    }
    await sleep(Math.min(MAX_RETRY_MS, RETRY_MS * tries), undefined, { ref: false });
  }
}

/** Ends what is left here of the sandboxes that the store no longer gives to this node. Gives those that it does. */
export async function dropTaken(
  { registry, store, vms }: Needs<'registry' | 'store' | 'vms'>,
  fleet: Fleet,
): Promise<Claim[]> {
  // These are listed before the store is read, so that none is newer than its answer.
  const known = registry.all();
  const claims = await store.claims();
  await fleet.requireSameStore();
  const epochs = new Map(claims.map(({ id, epoch }) => [id, epoch]));
  const taken = known.filter(({ id, record }) => epochs.get(id) !== record.epoch && registry.find(id));
  await Promise.all(taken.map((sandbox) => vms.relinquish(sandbox)));
  return claims;
}

/** Makes this node's sandboxes those that the store says, after answers that were lost and hand-overs that were missed. */
export async function reconcileWithStore(deps: RecoveryDeps, fleet: Fleet): Promise<void> {
  for (const given of await dropTaken(deps, fleet)) await claim(deps, fleet, given);
  // An intent that was taken back while the database was down still stands there.
  for (const { id } of await deps.store.intents()) {
    const sandbox = deps.registry.find(id);
    if (sandbox?.record.state === 'running' || sandbox?.record.state === 'paused')
      void inBackground(deps, sandbox, () => sandbox.amend({ state: sandbox.record.state }));
  }
}
