// An E2B sandbox ends or pauses at its deadline.
import { ACTOR_PREFIX, type Entries } from './entries.ts';
import { deadlineIn, suspend } from './lifecycle.ts';

/** As on E2B, a sandbox that a call has woken runs for at least this long. */
const LEAST_WAKING_SECONDS = 300;

/** Returns a function that stops the timeouts, and the builds that are under way. */
export function startTimeouts(entries: Entries): () => void {
  const { node } = entries.sandboxes;
  // A crash came between making these and telling anyone of them.
  for (const { id, createdBy, state } of node.records()) {
    const isOrphan = createdBy.startsWith(ACTOR_PREFIX) && !entries.find(id) && state !== 'deleting';
    if (isOrphan) node.inBackground(id, (sandbox) => sandbox.remove());
  }

  // A sandbox that comes from another node brings its deadline.
  node.on('registered', (record) => {
    if (record.epoch > 0) node.inBackground(record.id, () => entries.load([record]));
  });

  const stop = node.schedule(({ id, state }) => {
    const entry = entries.find(id);
    if (entry?.kind !== 'sandbox' || state === 'deleting') return undefined;
    const { deadline, timeoutSeconds, keepMemory } = entry;
    if (!deadline) {
      if (state !== 'running') return undefined;
      // Something other than a connect has woken the sandbox, so it goes back to being paused.
      const seconds = Math.max(timeoutSeconds, LEAST_WAKING_SECONDS);
      return () => entries.change(id, { deadline: deadlineIn(seconds, 'pause'), reboots: false });
    }
    if (deadline.at > Date.now()) return undefined;
    return (sandbox) => (deadline.action === 'kill' ? sandbox.remove() : suspend(entries, sandbox, keepMemory));
  });
  return () => {
    stop();
    entries.stopping.abort();
  };
}
