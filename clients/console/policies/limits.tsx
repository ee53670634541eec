import { type ReactNode, useState } from 'react';
import type { CounterView, LimitsView, LimitView } from '../../../broker/access/limit-usage.ts';
import { route } from '../lib/api.ts';
import { formatCount, formatShortTime, plural } from '../lib/format.ts';
import { useQuery } from '../lib/hooks.ts';
import { withParams } from '../lib/place.ts';
import { NameFilter } from '../ui/name-filter.tsx';
import { Badge } from '../ui/parts.tsx';
import { Loaded } from '../ui/states.tsx';
import { Code, Text } from '../ui/text.tsx';

export function Limits({ policy }: { policy: string }): ReactNode {
  const [subject, setSubject] = useState('');
  const query = useQuery<LimitsView>(withParams(route`/v1/policies/${policy}/limits`, { subject }), { everyMs: 5000 });
  const [hasSubjects, setHasSubjects] = useState(false);
  if (!hasSubjects && query.data?.limits.some(({ perSubject }) => perSubject)) setHasSubjects(true);
  return (
    <section className="card" aria-label="Rates and budgets">
      <header>
        <h2 className="grows">Rates and budgets</h2>
        {hasSubjects && <NameFilter label="Subject" value={subject} apply={setSubject} />}
      </header>
      <Loaded query={query}>
        {({ limits, omitted }) => (
          <ul className="ruled">
            {limits.map((limit, at) => (
              <Limit key={at} limit={limit} />
            ))}
            {limits.length === 0 && <li className="muted">Nothing limits this policy's requests.</li>}
            {omitted > 0 && <li className="muted">This leaves out {plural(omitted, 'more limit')}.</li>}
          </ul>
        )}
      </Loaded>
    </section>
  );
}

function Limit({ limit }: { limit: LimitView }): ReactNode {
  const { label, isGuardrail, counters, hasMore } = limit;
  return (
    <li>
      <div className="stack tight">
        <p>
          <Text>{label.replace(/^the/, 'The')}</Text>
          {isGuardrail && <span className="muted">, in the guardrails. All of the tenant's policies share it.</span>}
        </p>
        {counters.map((counter) => (
          <Use key={counter.subject} limit={limit} counter={counter} />
        ))}
        {counters.length === 0 && <p className="muted">No subject has used any.</p>}
        {hasMore && <p className="muted">These are the busiest subjects. Name another above.</p>}
      </div>
    </li>
  );
}

function Use({ limit: { kind, count, label }, counter }: { limit: LimitView; counter: CounterView }): ReactNode {
  const { subject, used, resetsAt } = counter;
  return (
    <div className="use">
      <meter aria-label={`Use of ${label}`} max={count} high={0.8 * count} optimum={0} value={used} />
      <p>
        {subject !== null && <Code>{`${subject}: `}</Code>}
        {formatCount(used)} of {plural(count, kind === 'tokens' ? 'token' : 'request')}{' '}
        {used >= count && <Badge tone="bad">spent</Badge>}{' '}
        {resetsAt && <small>resets {formatShortTime(resetsAt)} UTC</small>}
      </p>
    </div>
  );
}
