// One column of a comparison: what a branch has done since it was made, and what it would bring if it were promoted.
import type { ReactNode } from 'react';
import type { Tally } from '../../../broker/audit/query/summary.ts';
import { Incomplete } from '../audit/entries.tsx';
import { auditLink, CHANGES } from '../audit/filters.ts';
import { mayOpen } from '../lib/access.ts';
import { formatCount } from '../lib/format.ts';
import type { Params } from '../lib/place.ts';
import { nameOf, type SandboxRef, taskPage, useSandbox } from '../sandboxes/calls.ts';
import { mayOperate } from '../sandboxes/controls.tsx';
import { StateBadges } from '../sandboxes/marks.tsx';
import { Facts, Link } from '../ui/parts.tsx';
import { Loaded } from '../ui/states.tsx';
import { Code, Text } from '../ui/text.tsx';
import { Diff } from './diff.tsx';
import { scopeOf, useSummary } from './log.ts';
import { Promote } from './promote.tsx';

const MAX_KINDS = 5;

export function Compared({ task, onChange }: { task: SandboxRef; onChange(): void }): ReactNode {
  const query = useSandbox(task);
  const name = nameOf(query.data ?? task);
  return (
    <section className="card padded" aria-label={`Branch ${name}`}>
      <Loaded query={query}>
        {(sandbox) => (
          <>
            <div className="row wraps">
              <h2>
                <Link href={taskPage(task)}>
                  <Text>{name}</Text>
                </Link>
              </h2>
              <StateBadges sandbox={sandbox} />
            </div>
            <Promote sandbox={sandbox} onChange={() => (query.reload(), onChange())} />
            {mayOpen('audit') && <Activity task={task} />}
            {mayOperate() && sandbox.repository && <Diff sandbox={sandbox} />}
          </>
        )}
      </Loaded>
    </section>
  );
}

function Activity({ task }: { task: SandboxRef }): ReactNode {
  const scope = scopeOf(task, { withBranches: false });
  const query = useSummary(task, scope);
  const counted = (count: number, filters: Params, kinds: readonly Tally[] = []): ReactNode => (
    <>
      <Link href={auditLink({ ...scope, ...filters, range: 'all' })}>{formatCount(count)}</Link>
      {kinds.slice(0, MAX_KINDS).map(({ name, requests }) => (
        <small key={name} className="line">
          {formatCount(requests)} × <Code>{name}</Code>
        </small>
      ))}
      {kinds.length > MAX_KINDS && <small className="line">and others</small>}
    </>
  );
  return (
    <Loaded query={query}>
      {({ totals, writes, denials }) => (
        <>
          <Incomplete of={query.data} />
          <Facts>
            {{
              Requests: counted(totals.requests, {}),
              Tokens: <>{`${formatCount(totals.inputTokens)} in, ${formatCount(totals.outputTokens)} out`}</>,
              Writes: counted(totals.writes, CHANGES, withoutFailures(writes)),
              Refusals: counted(totals.denied, { verdict: 'deny' }, denials),
            }}
          </Facts>
        </>
      )}
    </Loaded>
  );
}

/** The count of writes leaves out those that changed nothing, so the list below it must too. */
function withoutFailures(writes: readonly Tally[]): Tally[] {
  return writes
    .map((write) => ({ ...write, requests: write.requests - write.failed }))
    .filter(({ requests }) => requests > 0);
}
