// Sandboxes that come to this node, because they were handed over or their node was lost, and those that have gone.
import { OutkeyError } from '../../core/errors.ts';
import { recordLifecycle, SYSTEM } from '../sandbox/acts.ts';
import { inBackground, persistently, settle } from '../sandbox/recovery.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import type { Sandboxes } from '../sandbox/sandboxes.ts';
import type { Node } from '../store/nodes.ts';
import type { SandboxRecord } from '../store/schema.ts';
import type { Claim } from '../store/store.ts';
import type { Fleet } from './fleet.ts';

/** Takes up a sandbox that the store gives to this node. */
export async function accept(sandboxes: Sandboxes, fleet: Fleet, claim: Claim): Promise<void> {
  const sandbox = await sandboxes.receive(claim.id, () => fleet.nodes.accept(claim, fleet.id));
  if (sandbox) void persistently(sandbox, () => settle(sandbox));
}

export interface Takeover {
  /** The node that has it, unless the fleet has forgotten that. */
  readonly from: Node | undefined;
  /** Takes even one of which the bucket has nothing, to remove it. */
  readonly toRemove?: boolean | undefined;
}

/** Takes a lost node's sandbox, paused at the last snapshot that the bucket has. Undefined if another node was first. */
export async function takeOver(
  sandboxes: Sandboxes,
  fleet: Fleet,
  record: SandboxRecord,
  { from, toRemove = false }: Takeover,
): Promise<Sandbox | undefined> {
  const node = from?.name ?? record.node;
  if (!fleet.lease.mayJudgeOthers) {
    const message = `The node ${node}, which has sandbox ${record.id}, is silent, and may be about to return.`;
    throw new OutkeyError('unavailable', message, `Try again in ${fleet.config.leaseSeconds} s.`);
  }
  const changesFor = ({ state, snapshot, uploaded, ephemeral, expiresAt }: SandboxRecord): Partial<SandboxRecord> => {
    const isOver =
      ephemeral || state === 'creating' || state === 'deleting' || Date.parse(expiresAt ?? '') <= Date.now();
    if (toRemove || isOver) return { state: 'deleting', machine: null };
    if (uploaded === null) {
      const message = `Sandbox ${record.id} has no checkpoint, and its node ${node} is lost.`;
      throw new OutkeyError('unavailable', message, 'Bring that node back, or remove the sandbox.');
    }
    const notice = `At ${new Date().toISOString()}, its node ${node} was lost. It came back from its last checkpoint.`;
    const isWhole = snapshot === uploaded && (state === 'paused' || state === 'resuming');
    return { state: 'paused', machine: null, snapshot: uploaded, ...(!isWhole && { notice }) };
  };
  const sandbox = await sandboxes.receive(record.id, () => fleet.nodes.takeOver(record, fleet.id, changesFor));
  if (!sandbox) return undefined;
  await recordLifecycle(sandbox, SYSTEM, 'sandbox.takeover', { from: node, to: fleet.config.node, was: record.state });
  // Whoever asked for the removal does it.
  if (!toRemove) void persistently(sandbox, () => settle(sandbox));
  return sandbox;
}

/** Ends what is left here of the sandboxes that the store no longer gives to this node. Gives those that it does. */
export async function dropTaken(sandboxes: Sandboxes): Promise<Claim[]> {
  // Before the store is read, so that none is newer than its answer.
  const known = sandboxes.all();
  const claims = await sandboxes.services.store.claims();
  const epochs = new Map(claims.map(({ id, epoch }) => [id, epoch]));
  const taken = known.filter(({ id, record }) => epochs.get(id) !== record.epoch && sandboxes.find(id));
  await Promise.all(taken.map((sandbox) => sandbox.leave()));
  return claims;
}

/** Makes this node's sandboxes those that the store says, after answers that were lost and nudges that were missed. */
export async function reconcile(sandboxes: Sandboxes, fleet: Fleet): Promise<void> {
  for (const claim of await dropTaken(sandboxes)) await accept(sandboxes, fleet, claim);
  // An intent that was taken back while the database was down still stands there.
  for (const { id } of await sandboxes.services.store.intents()) {
    const sandbox = sandboxes.find(id);
    if (sandbox?.record.state === 'running' || sandbox?.record.state === 'paused')
      void inBackground(sandbox, () => sandbox.amend({ state: sandbox.record.state }));
  }
}
