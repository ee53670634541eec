import type { Services } from './services.ts';

/** Removes the snapshots that nothing needs. A failure only leaves them for later, so it fails no operation. */
export async function collectSnapshots({ store, snapshots, fleet, log }: Services): Promise<void> {
  // It looks at every snapshot, which a fleet does on a timer.
  if (fleet) return;
  try {
    for (const snapshot of await store.removeUnreachableSnapshots()) await snapshots.remove(snapshot);
  } catch (error) {
    log.warn({ err: error }, 'unreachable snapshots were not removed');
  }
}
