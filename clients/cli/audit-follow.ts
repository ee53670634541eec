// Follows a remote daemon's audit log by asking for pages. Times, unlike an index's ids, mean the same on every node.
import { setTimeout as sleep } from 'node:timers/promises';
import { type AuditEntry, isUnderWay } from '../../broker/audit/query/entry.ts';
import type { AuditFilter } from '../../broker/audit/query/filter.ts';
import { type AuditSource, pagesOf } from './audit-query.ts';

const POLL_MS = 1000;
/** How long `tail` waits for a request's end before it shows the start alone. */
export const SETTLE_MS = 2000;
/** Another node's entries come late. So every few polls, the search goes back this far behind the newest entry. */
const LATE_MS = 60_000;
const POLLS_PER_SWEEP = 10;

/** Yields each entry once that is later than `known`, which has the newest first, until stdout is closed. */
export async function* laterEntries(
  source: AuditSource,
  filter: AuditFilter,
  known: readonly AuditEntry[],
): AsyncGenerator<AuditEntry[], void> {
  const shown = new Map(known.map((entry) => [entry.requestId, Date.parse(entry.time)]));
  const start = Math.max(filter.since ?? 0, ...shown.values());
  // Entries that come before the newest one may share its millisecond.
  let isOlder = known.length > 0;
  for await (const page of pagesOf(source, { ...filter, since: start, until: start + 1 })) {
    for (const { requestId } of page) if ((isOlder &&= requestId !== known[0]?.requestId)) shown.set(requestId, start);
  }
  let newest = start;
  /** The requests that had not ended at the last poll, and when each was first seen. */
  let held = new Map<string, { time: number; seenAt: number }>();
  for (let poll = 1; process.stdout.writable; poll++) {
    let since = Math.max(start, newest - (poll % POLLS_PER_SWEEP === 0 ? LATE_MS : 0));
    for (const { time } of held.values()) since = Math.min(since, time);
    const stillHeld: typeof held = new Map();
    for await (const page of pagesOf(source, { ...filter, since })) {
      const ready: AuditEntry[] = [];
      for (const entry of page.filter(({ requestId }) => !shown.has(requestId))) {
        const { time = Date.parse(entry.time), seenAt = Date.now() } = held.get(entry.requestId) ?? {};
        if (isUnderWay(entry) && Date.now() - seenAt < SETTLE_MS) stillHeld.set(entry.requestId, { time, seenAt });
        else {
          shown.set(entry.requestId, time);
          newest = Math.max(newest, time);
          ready.push(entry);
        }
      }
      yield ready;
    }
    held = stillHeld;
    // No later search goes back this far.
    for (const [id, time] of shown) if (time < Math.min(since, newest - LATE_MS)) shown.delete(id);
    await sleep(POLL_MS);
  }
}
