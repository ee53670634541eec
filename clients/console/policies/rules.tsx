import { type ReactNode, useState } from 'react';
import type { PolicyInForce, Reach, RuleView } from '../../../broker/policy-tools/in-force.ts';
import { formatCount, plural } from '../lib/format.ts';
import { VerdictBadge } from '../ui/parts.tsx';
import { Code, Text } from '../ui/text.tsx';

const PAGE = 100;

export function OwnRules({ policy }: { policy: PolicyInForce }): ReactNode {
  const added = policy.rules.filter(({ from }) => from !== undefined).length;
  return (
    <section className="card" aria-label="Rules">
      <header>
        <h2>Rules</h2>
        <span className="muted hint">
          {plural(policy.rules.length, 'rule')}
          {added > 0 && `, of which ${formatCount(added)} come from presets`}
        </span>
      </header>
      <RuleList label="the policy" {...policy} />
    </section>
  );
}

export function Guardrails({ guardrails }: Pick<PolicyInForce, 'guardrails'>): ReactNode {
  return (
    <section className="card" aria-label="Guardrails">
      <header>
        <h2>Guardrails</h2>
        <span className="muted hint">
          {guardrails.length === 0 ? 'None are set.' : 'They override every rule and grant.'}
        </span>
      </header>
      {guardrails.map((layer) => (
        <div key={layer.name}>
          <p className="caption">
            <Code>{layer.name}</Code>
            {layer.isCeiling && ' is a ceiling: whatever it does not list is denied.'}
          </p>
          <RuleList label={layer.name} {...layer} />
        </div>
      ))}
    </section>
  );
}

function RuleList({ label, rules, unread }: Reach & { label: string }): ReactNode {
  const [filter, setFilter] = useState('');
  const [most, setMost] = useState(PAGE);
  const canFilter = rules.length > 10;
  const wanted = canFilter ? filter.trim().toLowerCase() : '';
  const found = wanted
    ? rules.filter(({ written, from }) => JSON.stringify([written, from]).toLowerCase().includes(wanted))
    : rules;
  return (
    <>
      {canFilter && (
        <div className="caption">
          <input
            type="search"
            aria-label={`Find a rule of ${label}`}
            placeholder="Find a rule"
            value={filter}
            onChange={({ target }) => setFilter(target.value)}
          />
        </div>
      )}
      <ul className="ruled scrolling" tabIndex={0} aria-label={`Rules of ${label}`}>
        {found.slice(0, most).map((rule, at) => (
          <li key={at}>
            <WrittenRule {...rule} />
            <small>
              <Text>{[rule.from, rule.line > 0 && `line ${rule.line}`].filter(Boolean).join(', ')}</Text>
            </small>
          </li>
        ))}
        {found.length === 0 && <li className="muted">{wanted ? 'No rule matches.' : 'There are no rules.'}</li>}
        {found.length > most && (
          <li>
            <button onClick={() => setMost(most + 10 * PAGE)}>Show more of {formatCount(found.length)}</button>
          </li>
        )}
      </ul>
      {unread.length > 0 && (
        <p className="caption">
          Listed to pass unread: <Code>{unread.join(', ')}</Code>
        </p>
      )}
    </>
  );
}

/** A rule for a protocol also compiles to allow rules for its set-up, so the verdict is taken from what was written. */
export function WrittenRule({ written, ...rule }: Pick<RuleView, 'written' | 'verdict' | 'label'>): ReactNode {
  const verdict = (['deny', 'ask', 'allow'] as const).find((each) => each in written) ?? rule.verdict;
  const { [verdict]: target = rule.label, ...rest } = written;
  const textOf = (value: unknown): string => (typeof value === 'string' ? value : JSON.stringify(value));
  return (
    <div className="rule">
      <VerdictBadge verdict={verdict} />
      <div>
        <Code>{textOf(target)}</Code>
        {Object.entries(rest).map(([key, value]) => (
          <p key={key} className="muted">
            <Code>{`${key}: ${textOf(value)}`}</Code>
          </p>
        ))}
      </div>
    </div>
  );
}
