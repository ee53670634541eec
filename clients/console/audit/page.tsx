import { useEffect, useRef, useState, type ReactNode, type RefObject } from 'react';
import type { Page as EntryPage } from '../../../broker/audit/query/log.ts';
import type { Summary } from '../../../broker/audit/query/summary.ts';
import { mayCall } from '../lib/access.ts';
import { formatTime } from '../lib/format.ts';
import { replacePlace, withParams, type Params } from '../lib/place.ts';
import { useQuery, type Query } from '../lib/hooks.ts';
import { Link, PageHeader } from '../ui/parts.tsx';
import { Loaded, Problem } from '../ui/states.tsx';
import { Breakdowns } from './breakdowns.tsx';
import { EntryDrawer } from './detail.tsx';
import { Entries, Incomplete } from './entries.tsx';
import { FilterBar } from './filter-bar.tsx';
import { apiFilters, isAsked, questionLink, QUESTIONS } from './filters.ts';
import { Traffic } from './traffic.tsx';
import { Verify } from './verify.tsx';

const PAGE_SIZE = '50';

export function AuditPage({ params }: { params: Params }): ReactNode {
  const [isLive, setLive] = useState(true);
  // The list must hold still behind an open entry.
  const follows = isLive && !params.entry;
  const entries = useFiltered<EntryPage>(
    '/v1/audit',
    params,
    { limit: PAGE_SIZE, before: params.before },
    follows ? 2000 : undefined,
  );
  const summary = useFiltered<Summary>('/v1/audit/summary', params, {}, follows ? 5000 : undefined);
  // The totals count requests, so they do not apply to DNS, lifecycle or admin entries.
  const isTraffic = !params.kinds && summary.data?.totals.requests !== 0;
  const summaryClass = summary.failure ? 'stale' : undefined;
  const list = useTopOfEachPage(params.before, entries.data !== undefined);

  return (
    <>
      <PageHeader
        title="Audit"
        about="Every request that a sandbox made, and the rule that decided it. Times are in UTC."
      >
        {mayCall('GET /v1/audit/verify') && <Verify />}
      </PageHeader>
      <nav className="questions" aria-label="Questions">
        {Object.entries(QUESTIONS).map(([label, question]) => (
          <Link key={label} href={questionLink(params, question)} aria-current={isAsked(params, question)}>
            {label}
          </Link>
        ))}
      </nav>
      <FilterBar params={params} summary={summary.data} isLive={isLive} setLive={setLive} />
      {!isLive && entries.askedAt && (
        <p className="muted" role="status">
          Not live: this is as of {formatTime(entries.askedAt)} UTC.
        </p>
      )}
      <Incomplete of={entries.data} />
      {isTraffic && !entries.failure && <Problem failure={summary.failure} retry={summary.reload} />}
      <div className={isTraffic ? 'split with-rail' : 'split'}>
        <div className="stack">
          {isTraffic && (
            <div className={summaryClass}>
              <Traffic summary={summary.data} params={params} />
            </div>
          )}
          <div ref={list} className="stack entry-list" tabIndex={-1}>
            <Loaded query={entries}>{(page) => <Entries page={page} params={params} />}</Loaded>
          </div>
        </div>
        {isTraffic && summary.data && (
          <div className={summaryClass}>
            <Breakdowns summary={summary.data} params={params} />
          </div>
        )}
      </div>
      {params.entry && (
        <EntryDrawer
          key={params.entry}
          id={params.entry}
          // A step in the history would have Back open the entry again.
          onClose={() => replacePlace(withParams('/audit', { ...params, entry: undefined }))}
        />
      )}
    </>
  );
}

function useFiltered<Data>(path: string, params: Params, more: Params, everyMs: number | undefined): Query<Data> {
  const at = (nowMs: number): string => withParams(path, { ...apiFilters(params, nowMs), ...more });
  return useQuery(at(0), { everyMs, resolve: () => at(Date.now()) });
}

/** Turning the page removes the link that had the focus, so the list takes it, and is read from its top. */
function useTopOfEachPage(cursor: string | undefined, isLoaded: boolean): RefObject<HTMLDivElement | null> {
  const list = useRef<HTMLDivElement>(null);
  const shown = useRef(cursor);
  useEffect(() => {
    if (!isLoaded || shown.current === cursor) return;
    shown.current = cursor;
    if (document.activeElement !== document.body) return;
    list.current?.focus({ preventScroll: true });
    list.current?.scrollIntoView();
  }, [cursor, isLoaded]);
  return list;
}
