import type { ReactNode } from 'react';
import type { Page as EntryPage } from '../../../broker/audit/query/log.ts';
import type { Caveats, UnknownName } from '../../../broker/audit/query/names.ts';
import { withParams, type Params } from '../lib/place.ts';
import { Link } from '../ui/parts.tsx';
import { Empty } from '../ui/states.tsx';
import { Prose } from '../ui/text.tsx';
import { EntryTable } from './entry-table.tsx';
import { auditLink, isFiltered } from './filters.ts';

/** One page of the Audit page's entries. */
export function Entries({ page, params }: { page: EntryPage; params: Params }): ReactNode {
  const { entries, next, unknown } = page;
  return (
    <section className="card">
      {entries.length > 0 ? (
        <EntryTable
          entries={entries}
          linkTo={({ requestId }) => withParams('/audit', { ...params, entry: requestId })}
        />
      ) : (
        <NoEntries unknown={unknown} params={params} />
      )}
      {(next ?? params.before) && (
        <footer className="row wide end">
          {params.before && <Link href={auditLink(params)}>Newest</Link>}
          {next && <Link href={auditLink(params, { before: next })}>Older</Link>}
        </footer>
      )}
    </section>
  );
}

/** Stands above whatever is drawn from a page of entries or a summary. */
export function Incomplete({ of }: { of: Caveats | undefined }): ReactNode {
  if (!of?.isIncomplete) return null;
  return (
    <div className="notice warn" role="alert">
      <p>
        <strong>The lists and counts are incomplete.</strong>{' '}
        <Prose>Part of the log could not be read. The host's owner can find it with `outkey audit verify`.</Prose>
      </p>
    </div>
  );
}

function NoEntries({ unknown, params }: { unknown: UnknownName | undefined; params: Params }): ReactNode {
  if (unknown) {
    const hint = unknown.nearest === undefined ? 'Check its spelling.' : `The nearest is "${unknown.nearest}".`;
    return <Empty title={`No such ${unknown.kind} in the log`}>{`It never mentions "${unknown.name}". ${hint}`}</Empty>;
  }
  if (params.before) return <Empty title="No older entries">The rest have left this period.</Empty>;
  if (isFiltered(params))
    return <Empty title="Nothing matches">No entry fits these filters. Try a longer period, or clear them.</Empty>;
  return <Empty title="No traffic in this period">A request appears here as soon as a sandbox makes it.</Empty>;
}
