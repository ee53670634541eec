// E2B's operations, in terms of Outkey's own. Its sandboxes start only on the node that serves the call, which holds their entries.
import type { Actor } from '../../../core/actor.ts';
import { codeOf, invalidInput, OutkeyError } from '../../../core/errors.ts';
import { checkSubject } from '../../../core/subject.ts';
import { NO_NETWORK } from '../../sandbox/create.ts';
import type { LockedSandbox } from '../../sandbox/locked.ts';
import type { SandboxInfo } from '../../sandbox/lookup.ts';
import { lineageOf } from '../../sandbox/sandbox.ts';
import type { CallContext } from '../../sandbox/service.ts';
import { type E2bSandbox, type Entries, type Entry, isPaused, type Traffic } from './entries.ts';
import { ceilingOf, type Hosts, hostsLeft, hostsOf } from './network.ts';
import { type NewSandbox, withoutTag } from './schemas.ts';

/** These keys of the metadata name an applied policy and a subject. */
const POLICY_KEY = 'outkey.policy';
const SUBJECT_KEY = 'outkey.subject';
/** A signed URL is checked against each holder. */
const MAX_HOLDERS = 4;
const HERE = { onlyHere: true };
const BY_TIMEOUT = { hasOwnEnd: true };

interface Choices {
  policy?: string | undefined;
  subject?: string | undefined;
}

export function deadlineIn(seconds: number, action: Entry['onTimeout']): Entry['deadline'] {
  return { at: Date.now() + 1000 * seconds, action };
}

/** A repeat of the call with this `digest` gets the same sandbox. */
export async function createSandbox(
  entries: Entries,
  actor: Actor,
  wanted: NewSandbox,
  digest?: string,
): Promise<E2bSandbox> {
  const earlier = await entries.madeBy(actor, digest);
  if (earlier) return earlier;
  const { templateID, metadata, envVars, timeout, network, allow_internet_access } = wanted;
  const asked = hostsOf({
    ...network,
    allow_internet_access: allow_internet_access !== false && network?.allow_internet_access,
  });
  const { info, traffic, user } = await make(entries, actor, wanted, asked, { ...HERE, digest });
  const onTimeout = wanted.autoPause ? 'pause' : 'kill';
  const [sandbox] = await addEntriesOrRemove(entries, actor, [info], async () => {
    // A later layer wins, so these come on top of a snapshot's.
    const layer = `e2b-${String(lineageOf(info.record).length).padStart(4, '0')}`;
    if (Object.keys(envVars).length > 0)
      await entries.sandboxes.commands.addEnvironment(actor, info.record.id, layer, envVars);
    return {
      kind: 'sandbox',
      name: templateID,
      metadata,
      timeoutSeconds: timeout,
      onTimeout,
      reboots: false,
      keepMemory: wanted.autoPauseMemory,
      autoResume: wanted.autoResume.enabled,
      deadline: deadlineIn(timeout, onTimeout),
      hosts: hostsLeft(info.record),
      traffic: { ...traffic, ...trafficOf(network) },
      user,
      holders: withHolder([], actor),
    };
  });
  return sandbox as E2bSandbox;
}

function trafficOf(network: NewSandbox['network']): Traffic {
  const { allowPublicTraffic: allowPublic, maskRequestHost, httpsPorts } = network ?? {};
  return {
    ...(allowPublic !== undefined && { allowPublic }),
    ...(maskRequestHost && { maskRequestHost }),
    ...(httpsPorts && { httpsPorts }),
  };
}

/** A template comes before a snapshot of its name, so that nobody can put their own in its place. */
async function make(
  entries: Entries,
  actor: Actor,
  { templateID, metadata, cpuCount, memoryMB }: NewSandbox,
  asked: Hosts,
  call: CallContext,
): Promise<{ info: SandboxInfo } & Pick<Entry, 'traffic' | 'user'>> {
  const { policy: named, subject } = choicesIn(metadata);
  const policy = named ?? actor.policies?.[0];
  const snapshot = await findSnapshot(entries, actor, templateID, { policy, subject });
  const narrow = ceilingOf(actor, asked);
  try {
    if (snapshot?.id !== templateID) {
      const { template, user } = await entries.catalog.resolve(actor, templateID);
      const options = { template, policy, subject, cpus: cpuCount, memoryMiB: memoryMB, narrow, ...BY_TIMEOUT };
      return { info: await entries.sandboxes.create(actor, options, call), user };
    }
  } catch (error) {
    if (!snapshot || codeOf(error) !== 'not_found') throw error;
  }
  const { policyName, subject: inherited } = snapshot.record;
  if (cpuCount || memoryMB || (named && named !== policyName) || (subject !== undefined && subject !== inherited)) {
    const message = 'A sandbox from a snapshot has its size, policy and subject.';
    throw invalidInput(message, 'Leave those out, or start from a template.');
  }
  const [info] = await entries.sandboxes.branch(actor, snapshot.id, { count: 1, narrow, ...BY_TIMEOUT }, call);
  return { info: info as SandboxInfo, traffic: snapshot.entry.traffic, user: snapshot.entry.user };
}

export async function fork(
  entries: Entries,
  actor: Actor,
  parent: E2bSandbox,
  { count, timeout }: { count: number; timeout: number },
): Promise<E2bSandbox[]> {
  const inherited = toInherit(parent);
  const children = await entries.sandboxes.branch(actor, parent.id, { count, ...BY_TIMEOUT }, HERE);
  const deadline = deadlineIn(timeout, inherited.onTimeout);
  const entry = { ...inherited, timeoutSeconds: timeout, deadline, reboots: false, holders: withHolder([], actor) };
  return addEntriesOrRemove(entries, actor, children, async () => entry);
}

/** The new snapshot replaces an earlier one of the same name, policy and subject. */
export async function takeSnapshot(
  entries: Entries,
  actor: Actor,
  source: E2bSandbox,
  name: string | null,
): Promise<E2bSandbox> {
  const choices = { policy: source.record.policyName, subject: source.record.subject ?? undefined };
  const earlier = name === null ? undefined : await findSnapshot(entries, actor, name, choices);
  const entry: Entry = { ...toInherit(source), kind: 'snapshot', name, metadata: {}, deadline: null, holders: [] };
  const made = await entries.sandboxes.branch(actor, source.id, { count: 1, paused: true, ...BY_TIMEOUT }, HERE);
  const [snapshot] = await addEntriesOrRemove(entries, actor, made, async () => entry);
  if (earlier) await entries.sandboxes.remove(actor, earlier.id);
  return snapshot as E2bSandbox;
}

export function choicesIn(metadata: NewSandbox['metadata']): Choices {
  const subject = metadata[SUBJECT_KEY];
  return { policy: metadata[POLICY_KEY], subject: subject === undefined ? undefined : checkSubject(subject) };
}

/** A name holds within one policy and subject, so that nobody is handed a guest that a less trusted caller can drive. */
export async function findSnapshot(
  entries: Entries,
  actor: Actor,
  reference: string,
  { policy = actor.policies?.[0] ?? NO_NETWORK.file, subject }: Choices = {},
): Promise<E2bSandbox | undefined> {
  const wanted = withoutTag(reference);
  const all = await entries.list('snapshot', actor);
  return (
    all.find(({ id }) => id === wanted) ??
    all.findLast(
      ({ entry, record }) =>
        entry.name === wanted && record.policyName === policy && record.subject === (subject ?? null),
    )
  );
}

/** Resumes a paused sandbox, and says whether it was paused. This never shortens a timeout. */
export function connect(
  entries: Entries,
  actor: Actor,
  id: string,
  { timeout, memory }: { timeout: number; memory: boolean },
): Promise<boolean> {
  return entries.sandboxes.change(actor, id, async (sandbox) => {
    const { deadline: before, onTimeout, reboots, holders } = entries.of(id);
    const wasPaused = isPaused(sandbox.record);
    if (!sandbox.isReachable) await sandbox.resume({ fromDisk: wasPaused && (reboots || !memory) });
    const at = Math.max(Date.now() + 1000 * timeout, wasPaused ? 0 : (before?.at ?? 0));
    await entries.change(id, {
      deadline: { at, action: onTimeout },
      reboots: false,
      holders: withHolder(holders, actor),
    });
    return wasPaused;
  });
}

export async function suspend(entries: Entries, sandbox: LockedSandbox, keepMemory: boolean): Promise<void> {
  // Whoever resumes it may ask for the disk alone. A guest that does not answer is paused all the same, with its memory.
  const isFlushed = await sandbox.flush();
  await sandbox.pause();
  await entries.change(sandbox.record.id, { deadline: null, reboots: !keepMemory && isFlushed });
}

function toInherit({ id, entry }: E2bSandbox): Readonly<Entry> {
  if (!entry.reboots) return entry;
  throw new OutkeyError('conflict', `Sandbox ${id} was paused without its memory.`, 'Connect to it first.');
}

/** A sandbox that gets no entry would be seen by nobody and never time out. */
async function addEntriesOrRemove(
  entries: Entries,
  actor: Actor,
  made: readonly SandboxInfo[],
  prepare: () => Promise<Entry>,
): Promise<E2bSandbox[]> {
  try {
    return await entries.add(made, await prepare());
  } catch (error) {
    await Promise.allSettled(made.map(({ record }) => entries.sandboxes.remove(actor, record.id)));
    throw error;
  }
}

function withHolder(holders: readonly string[], { token }: Actor): string[] {
  return [...new Set([token?.id ?? '', ...holders])].slice(0, MAX_HOLDERS);
}
