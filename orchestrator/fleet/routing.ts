// Finds the node that owns a sandbox, and makes that this node if its owner is lost.
import type { Writable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { OutkeyError } from '../../core/errors.ts';
import { scaledTimeout } from '../../core/time-scale.ts';
import type { RecoveryDeps } from '../sandbox/recovery.ts';
import { isVisible, type Viewer } from '../sandbox/registry.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import type { Node } from '../store/nodes.ts';
import { NoSuchSandbox } from '../store/states.ts';
import type { Fleet } from './fleet.ts';
import { PeerUnreachable } from './peers/peers.ts';
import { place } from './placement.ts';
import { claim, takeOver } from './takeover.ts';

/** This is long enough for a daemon to restart. */
const DEADLINE_MS = scaledTimeout(15_000);
const RETRY_MS = 200;
/** A sandbox may move while a call is on its way, but not for ever. */
export const MAX_HOPS = 4;

/** What routing must know about a kind of call. */
export interface Routing {
  /** The call needs the guest to run. */
  readonly wakes?: boolean;
  /** The call's client can come back where it was. */
  readonly isStream?: boolean;
  /** The call is for a command that has started, and so may be what an earlier call waits for. */
  readonly isFollowUp?: boolean;
}

export interface RoutedCall extends Routing {
  readonly actor: Viewer;
  readonly id: string;
  /** The call counts as under way until this closes. */
  readonly reply?: Writable;
  readonly hops?: number | undefined;
}

export type Routed<Result> = { isHere: true } | { isHere: false; result: Result };

/** Resolves once the sandbox is ready for the call here, or with what `there` gives for the node that owns it. */
export async function routeToOwner<Result>(
  deps: RecoveryDeps,
  fleet: Fleet,
  call: RoutedCall,
  there: (node: Node) => Promise<Result>,
): Promise<Routed<Result>> {
  const { registry } = deps;
  const { id, reply, hops = 0 } = call;
  for (const deadline = Date.now() + DEADLINE_MS; ;) {
    fleet.lease.require();
    if (registry.find(id)) {
      if (await isReady(deps, fleet, registry.get(call.actor, id), call)) return { isHere: true };
      continue;
    }
    try {
      const node = await ownerOf(deps, fleet, call);
      if (node && hops >= MAX_HOPS) throw inTransit(id);
      if (node) return { isHere: false, result: await there(node) };
      if (registry.find(id)) continue;
      if (Date.now() > deadline) throw inTransit(id);
    } catch (error) {
      if (!(error instanceof PeerUnreachable) || Date.now() > deadline || reply?.destroyed) throw error;
    }
    await sleep(RETRY_MS);
  }
}

/** Gives false if the sandbox has moved, or may have. */
async function isReady(deps: RecoveryDeps, fleet: Fleet, sandbox: Sandbox, call: RoutedCall): Promise<boolean> {
  const { reply, wakes, isStream = false, isFollowUp = false, hops = 0 } = call;
  const needsPlacing = wakes && sandbox.record.state === 'paused' && hops < MAX_HOPS;
  if (reply && needsPlacing && !fleet.calls.gate(sandbox, { isFollowUp })) {
    const over = new Promise((resolve) => (reply.destroyed ? resolve(undefined) : reply.once('close', resolve)));
    await place(deps, fleet, sandbox, over);
  }
  const move = fleet.calls.gate(sandbox, { isFollowUp });
  if (move) return move.then(() => false);
  if (reply && !sandbox.hasMoved) fleet.calls.enter(sandbox, reply, { isStream });
  return !sandbox.hasMoved;
}

/** Gives undefined if the sandbox is coming here. */
async function ownerOf(deps: RecoveryDeps, fleet: Fleet, { actor, id }: RoutedCall): Promise<Node | undefined> {
  const record = await deps.store.sandbox(id);
  if (!record || !isVisible(actor, record)) throw new NoSuchSandbox(id);
  if (record.node === fleet.id) return void (await claim(deps, fleet, record));
  const owner = await fleet.nodes.get(record.node);
  if (owner?.isLive) return owner;
  return void (await takeOver(deps, fleet, record, owner));
}

function inTransit(id: string): OutkeyError {
  return new OutkeyError('unavailable', `Sandbox ${id} is on its way between nodes.`, 'Try again.');
}
