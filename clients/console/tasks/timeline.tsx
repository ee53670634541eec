import type { ReactNode } from 'react';
import type { Page as EntryPage } from '../../../broker/audit/query/log.ts';
import { EntryDrawer } from '../audit/detail.tsx';
import { Incomplete } from '../audit/entries.tsx';
import { EntryTable } from '../audit/entry-table.tsx';
import { auditLink, CHANGES } from '../audit/filters.ts';
import { useQuery } from '../lib/hooks.ts';
import { navigate, type Params, replacePlace, withParams } from '../lib/place.ts';
import type { SandboxRef } from '../sandboxes/calls.ts';
import { Link } from '../ui/parts.tsx';
import { Loaded } from '../ui/states.tsx';
import { LOG_REFRESH_MS, scopeOf } from './log.ts';

interface Part {
  title: string;
  filters: Params;
  limit: string;
  none: string;
}

/** What a reviewer must not miss comes first, where a hundred model calls cannot bury it. */
const PARTS: readonly Part[] = [
  { title: 'Writes', filters: CHANGES, limit: '10', none: 'The log has no write that may have changed something.' },
  {
    title: 'Refusals',
    filters: { verdict: 'deny' },
    limit: '10',
    none: 'The log has no refusal, unless the policy marks it as quiet.',
  },
  {
    title: 'Requests and acts',
    filters: { kinds: 'request,connection,suppressed,lifecycle,admin' },
    limit: '25',
    none: 'The log has no entry.',
  },
];

export function Timeline({ task, params }: { task: SandboxRef; params: Params }): ReactNode {
  const withBranches = params.alone !== 'true';
  const scope = scopeOf(task, { withBranches });
  const linkWith = (changes: Params): string => withParams('/sandboxes', { ...params, ...changes });
  return (
    <>
      <label className="check">
        <input
          type="checkbox"
          checked={withBranches}
          onChange={() => navigate(linkWith({ alone: withBranches ? 'true' : '' }))}
        />
        Include its branches
      </label>
      {PARTS.map((part) => (
        <Section
          key={part.title}
          {...part}
          filters={{ ...scope, ...part.filters }}
          tenant={task.tenant}
          linkWith={linkWith}
        />
      ))}
      {params.entry && (
        <EntryDrawer key={params.entry} id={params.entry} onClose={() => replacePlace(linkWith({ entry: '' }))} />
      )}
    </>
  );
}

function Section(props: Part & { tenant: string; linkWith(changes: Params): string }): ReactNode {
  const { title, filters, limit, none, tenant, linkWith } = props;
  const query = useQuery<EntryPage>(withParams('/v1/audit', { ...filters, limit }), {
    everyMs: LOG_REFRESH_MS,
    tenant,
  });
  return (
    <section className="stack close" aria-label={title}>
      <h2>
        {title} <small>newest first, in UTC</small>
      </h2>
      <Incomplete of={query.data} />
      <Loaded query={query}>
        {({ entries, next, unknown }) => (
          <div className="card">
            {entries.length === 0 ? (
              <p className="padded muted">{unknown ? 'The log never mentions this sandbox.' : none}</p>
            ) : (
              <EntryTable label={title} entries={entries} linkTo={({ requestId }) => linkWith({ entry: requestId })} />
            )}
            {next && (
              <footer className="row end">
                <Link href={auditLink({ ...filters, range: 'all' })}>There are more: see all in Audit</Link>
              </footer>
            )}
          </div>
        )}
      </Loaded>
    </section>
  );
}
