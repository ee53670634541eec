import type { ReactNode } from 'react';
import type { Summary } from '../../../broker/audit/query/summary.ts';
import { Incomplete } from '../audit/entries.tsx';
import { formatCount } from '../lib/format.ts';
import type { SandboxRef } from '../sandboxes/calls.ts';
import { Loaded } from '../ui/states.tsx';
import { Code } from '../ui/text.tsx';
import { scopeOf, useSummary } from './log.ts';

const MAX_MODELS = 5;

export function Tokens({ task }: { task: SandboxRef }): ReactNode {
  const query = useSummary(task, scopeOf(task, { withBranches: true }));
  return (
    <section className="card padded" aria-label="Tokens">
      <h2>
        Tokens <small>with its branches</small>
      </h2>
      <Incomplete of={query.data} />
      <Loaded query={query}>{(summary) => <ByModel summary={summary} />}</Loaded>
    </section>
  );
}

function ByModel({ summary: { totals, tokens } }: { summary: Summary }): ReactNode {
  if (totals.inputTokens + totals.outputTokens === 0)
    return <p className="muted">The log has no counted model call.</p>;
  const row = (
    title: ReactNode,
    counts: Pick<Summary['totals'], 'inputTokens' | 'outputTokens'>,
    key?: string,
  ): ReactNode => (
    <tr key={key}>
      <th scope="row">{title}</th>
      <td className="end">{formatCount(counts.inputTokens)}</td>
      <td className="end">{formatCount(counts.outputTokens)}</td>
    </tr>
  );
  return (
    <table className="tight">
      <thead>
        <tr>
          <th>Model</th>
          <th className="end">In</th>
          <th className="end">Out</th>
        </tr>
      </thead>
      <tbody>
        {tokens.models.slice(0, MAX_MODELS).map((model) => row(<Code>{model.name}</Code>, model, model.name))}
        {row('All models', totals)}
      </tbody>
    </table>
  );
}
