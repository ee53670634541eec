// Allowed and denied requests over time, in at most about 90 steps.
import type { AuditFilter } from './filter.ts';
import { type IndexDb, rowsOf } from './index-db.ts';
import { combined, measured } from './measures.ts';
import { GRAINS_MS } from './rollups.ts';
import { sourcesOf, unionOf } from './sources.ts';

const MAX_BUCKETS = 90;
const WEEK_MS = 604_800_000;
const BUCKETS_MS = [1, 5, 15, 60, 300, 1200, 3600, 10_800, 43_200, 86_400].map((seconds) => 1000 * seconds);

export interface Timeline {
  readonly bucketMs: number;
  /** The timeline has no gaps. */
  readonly timeline: readonly { time: string; allowed: number; denied: number }[];
}

/** `first` and `last` are the times of the entries that match, if any does. */
export function timelineOf(db: IndexDb, filter: AuditFilter, first: number | null, last: number | null): Timeline {
  const from = filter.since ?? first ?? Date.now();
  const to = filter.until ?? (filter.since === undefined ? (last ?? from) : Math.max(Date.now(), last ?? 0));
  const bucketMs =
    BUCKETS_MS.find((size) => (to - from) / size < MAX_BUCKETS) ??
    WEEK_MS * Math.ceil((to - from) / MAX_BUCKETS / WEEK_MS);
  const counts = ['allowed', 'denied'] as const;
  const grains = GRAINS_MS.filter((grain) => bucketMs % grain === 0);
  const sources = sourcesOf(filter, grains);
  const bucket = `time / ${bucketMs} bucket`;
  const { sql, values } = unionOf([
    ...sources.entries.map((each) => ({
      ...each,
      sql: `select ${bucket}, ${measured(counts)} from ${each.sql} group by 1`,
    })),
    ...sources
      .rollups('by_tenant')
      .map((each) => ({ ...each, sql: `select ${bucket}, ${counts.join()} from (${each.sql})` })),
  ]);
  const query = `select bucket, ${combined(counts)} from (${sql}) group by 1`;
  const buckets = rowsOf<{ bucket: number; allowed: number; denied: number }>(db, query, values);
  const start = Math.floor(from / bucketMs);
  const timeline = Array.from({ length: Math.floor(to / bucketMs) - start + 1 }, (_, index) => {
    const { allowed = 0, denied = 0 } = buckets.find((each) => each.bucket === start + index) ?? {};
    return { time: new Date((start + index) * bucketMs).toISOString(), allowed, denied };
  });
  return { bucketMs, timeline };
}
