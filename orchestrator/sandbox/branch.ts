// Makes sandboxes from another's snapshot: branches of its present, or a sandbox from one of its checkpoints.
import type { Actor } from '../../core/actor.ts';
import { invalidInput, OutkeyError } from '../../core/errors.ts';
import type { SandboxRecord, Settings } from '../store/schema.ts';
import { findCheckpoint } from './checkpoint-records.ts';
import { type CheckpointDeps, snapshotNow } from './checkpoint.ts';
import type { Needs } from './deps.ts';
import { addSandboxes, bringUp, type BringUpDeps, type Insert, newSandboxIds, setVariables } from './new-sandboxes.ts';
import { isVisible } from './registry.ts';
import { lineageOf, type Sandbox } from './sandbox.ts';
import { type CreateOptions, settingsOf, withOptions } from './settings.ts';
import { addTaints, taintsOf } from './taints.ts';

export type BranchDeps = BringUpDeps & CheckpointDeps & Needs<'policies'>;

export interface BranchOptions extends Pick<CreateOptions, 'narrow' | 'hasOwnEnd' | 'callDigest'> {
  count: number;
  /** There is one name for each branch, or none at all. */
  names?: readonly (string | undefined)[] | undefined;
  /** Paused branches get no machine, and so cost only a record each. */
  paused?: boolean | undefined;
  /** Every write of the branches waits for approval, until one is promoted. */
  holdWrites?: boolean | undefined;
}

interface Descent
  extends Pick<BranchOptions, 'count' | 'names' | 'paused' | 'hasOwnEnd' | 'callDigest'>, Pick<CreateOptions, 'env'> {
  parent: Sandbox;
  change(inherited: Settings): Settings & Partial<SandboxRecord>;
  /** This runs under the parent's lock. */
  pickSnapshot(): Promise<string>;
}

/** All of the branches start, or none is left. */
export async function branch(
  deps: BranchDeps,
  actor: Actor,
  parent: Sandbox,
  { narrow, holdWrites, ...options }: BranchOptions,
): Promise<Sandbox[]> {
  await deps.policies.checkNarrowing(actor.tenant, narrow);
  return descend(deps, actor, {
    ...options,
    parent,
    change: (inherited) => ({ ...withOptions(inherited, { narrow }), ...(holdWrites && { holdsWrites: 1 }) }),
    pickSnapshot: () => snapshotNow(deps, parent),
  });
}

export async function createFromCheckpoint(
  deps: BranchDeps,
  actor: Actor,
  id: string,
  options: CreateOptions,
): Promise<Sandbox> {
  const { policies, registry, store } = deps;
  if (options.cpus ?? options.memoryMiB ?? options.diskMiB) {
    const message = 'A sandbox from a checkpoint has the size of that checkpoint.';
    throw invalidInput(message, 'Leave the size out.');
  }
  if (options.template !== undefined) {
    const message = 'A sandbox from a checkpoint has the template of that checkpoint.';
    throw invalidInput(message, 'Leave the template out.');
  }
  const found = await store.findCheckpoint(actor.tenant, id);
  const source = found && registry.find(found.sandbox);
  if (!found || (source && !isVisible(actor, source.record)))
    throw new OutkeyError(
      'not_found',
      `There is no checkpoint ${id}.`,
      'Give an id from `outkey checkpoints SANDBOX`.',
    );
  const parent = registry.use(actor, found.sandbox);
  if (options.subject !== undefined && options.subject !== parent.record.subject) {
    const message = 'A sandbox from a checkpoint has the subject of that checkpoint.';
    throw invalidInput(message, 'Leave the subject out, or start from a template.');
  }
  const subject = parent.record.subject ?? undefined;
  const policy = options.policy === undefined ? {} : await policies.choose(actor, options.policy, subject);
  if (options.policy === undefined && subject !== undefined) await policies.checkSecrets(parent);
  await policies.checkNarrowing(actor.tenant, options.narrow);
  const [sandbox] = await descend(deps, actor, {
    parent,
    count: 1,
    names: [options.name],
    env: options.env,
    paused: options.paused,
    callDigest: options.callDigest,
    change: (inherited) => ({
      ...withOptions({ ...inherited, ...policy }, options),
      ephemeral: Number(options.ephemeral ?? 0),
      taints: addTaints(inherited.taints, taintsOf(found)),
    }),
    // The checkpoint may have been removed while this waited for the lock.
    pickSnapshot: async () => (await findCheckpoint(deps, parent.id, id)).snapshot,
  });
  return sandbox as Sandbox;
}

async function descend(deps: BranchDeps, actor: Actor, descent: Descent): Promise<Sandbox[]> {
  const children = await (descent.paused ? addPausedChildren : startChildren)(deps, actor, descent);
  await deps.snapshots.collect();
  return children;
}

function addPausedChildren(deps: BranchDeps, actor: Actor, descent: Descent): Promise<Sandbox[]> {
  return addSandboxes(deps, actor, newSandboxIds(descent.count), (insert) =>
    insertChildren(deps, descent, (fields, entry) => insert({ ...fields, state: 'paused' }, entry)),
  );
}

async function startChildren(deps: BranchDeps, actor: Actor, descent: Descent): Promise<Sandbox[]> {
  const { snapshots, templates, vms } = deps;
  const { parent, count } = descent;
  const template = await templates.get(parent.record.template);
  return bringUp(deps, actor, { count, resources: template.resources }, async (insert) => {
    const { children, snapshot } = await insertChildren(deps, descent, insert);
    // All of them start from the same files, so a runtime can let them share the memory that they do not write.
    await snapshots.withUnpacked(parent, { id: snapshot }, (files) =>
      vms.start(
        children,
        () => vms.launch(template, { from: 'snapshot', files, consume: count === 1 }),
        (child) => setVariables(child, descent.env),
      ),
    );
  });
}

/** Once the children's records hold the snapshot, the parent is free to move on or to be removed. */
function insertChildren(
  { snapshots }: Needs<'snapshots'>,
  { parent, names, hasOwnEnd, callDigest, change, pickSnapshot }: Descent,
  insert: Insert,
): Promise<{ children: Sandbox[]; snapshot: string }> {
  return parent.withLock(async () => {
    // Settings that are refused must cost no snapshot.
    change(settingsOf(parent.record));
    const snapshot = await pickSnapshot();
    // A taint is stored before its reply is delivered, so whatever the snapshot holds has its taint by now.
    const settings = change(settingsOf(parent.record));
    const { uploaded } = await snapshots.storage.persist({ tenant: parent.record.tenant, id: snapshot });
    const ancestors = JSON.stringify(lineageOf(parent.record));
    const details = {
      parent: parent.id,
      policy: settings.policyName,
      ...(settings.holdsWrites === 1 && { holdsWrites: true }),
    };
    const children = await insert(
      { ...settings, names, hasOwnEnd, callDigest, parent: parent.id, ancestors, snapshot, uploaded },
      { action: 'sandbox.branch', details },
    );
    return { snapshot, children };
  });
}
