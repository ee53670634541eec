import type { ReactNode } from 'react';
import type { Summary } from '../../../broker/audit/query/summary.ts';
import { formatBytes, formatCount } from '../lib/format.ts';
import { navigate, type Params } from '../lib/place.ts';
import { Chart } from './chart.tsx';
import { auditLink } from './filters.ts';

/** These totals are the chart's legend, and have its colours. */
const LEGEND: Readonly<Record<string, string>> = { Allowed: 'allowed', Denied: 'denied' };

/** The totals, over a chart of them. It keeps its size while it loads. */
export function Traffic({ summary, params }: { summary: Summary | undefined; params: Params }): ReactNode {
  const totals = summary?.totals;
  const total = (label: string, value: number | undefined, format = formatCount): ReactNode => (
    <div className={LEGEND[label]}>
      <dt>{label}</dt>
      <dd>{value === undefined ? '–' : format(value)}</dd>
    </div>
  );
  const ifAny = (label: string, value = 0): ReactNode => value > 0 && total(label, value);
  return (
    <section className="card traffic" aria-label="Traffic" aria-busy={!summary}>
      <dl className="totals">
        {total('Allowed', totals?.allowed)}
        {total('Denied', totals?.denied)}
        {total('Changes', totals && totals.writes - totals.unknownWrites)}
        {ifAny('Possible changes', totals?.unknownWrites)}
        {ifAny('Failed writes', totals?.failedWrites)}
        {total('Flagged', totals?.findings)}
        {total('Unseen', totals?.unseen)}
        {total('Sent', totals?.bytesSent, formatBytes)}
        {total('Received', totals?.bytesReceived, formatBytes)}
        {ifAny('Tokens in', totals?.inputTokens)}
        {ifAny('Tokens out', totals?.outputTokens)}
      </dl>
      <div className="chart">
        {summary && <Chart summary={summary} onZoom={(span) => navigate(auditLink(params, { ...span, range: '' }))} />}
      </div>
    </section>
  );
}
