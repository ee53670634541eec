import { useState, type ReactNode } from 'react';
import type { Summary, TallyList, TokenTally } from '../../../broker/audit/query/summary.ts';
import { formatCount } from '../lib/format.ts';
import type { Params } from '../lib/place.ts';
import { Link } from '../ui/parts.tsx';
import { Text } from '../ui/text.tsx';
import { auditLink } from './filters.ts';

const FEW = 5;

interface Bar {
  readonly name: string;
  readonly href: string | undefined;
  readonly total: number;
  /** Each key is the class that colours its part of the bar. */
  readonly parts: Readonly<Record<string, number>>;
  readonly note: string;
}

type LinkTo = (name: string) => string | undefined;

export function Breakdowns({ summary, params }: { summary: Summary; params: Params }): ReactNode {
  const { tokens, omitted } = summary;
  const by = (filter: string, more?: Params) => (name: string) => auditLink(params, { [filter]: name, ...more });
  const bySandbox = by('sandbox', { descendants: '' });
  // The filter cannot name a subject's tenant, which comes before a slash.
  const bySubject: LinkTo = (name) => (name.includes('/') ? undefined : by('subject')(name));
  const requests = (title: string, list: TallyList, linkTo?: LinkTo): ReactNode => (
    <Breakdown title={title} bars={requestBars(summary, list, linkTo)} omitted={omitted[list]} />
  );
  const spent = (title: string, bars: Bar[], more: number): ReactNode =>
    bars.length > 0 && <Breakdown title={title} bars={bars} omitted={more} />;
  const tasks = tokens.sandboxes.map((each) => ({ ...tokenBar(each, bySandbox), name: each.sandboxName ?? each.name }));
  const subjects = tokens.subjects.map((each) => tokenBar(each, bySubject));
  const models = tokens.models.map((each) => tokenBar(each));
  return (
    <aside className="card breakdowns" aria-label="Breakdowns">
      {requests('Which hosts?', 'hosts', by('host'))}
      {requests('Which branch?', 'sandboxes', bySandbox)}
      {requests('Which keys?', 'secrets', by('secret'))}
      {requests('Which writes?', 'writes')}
      {requests('Why refused?', 'denials')}
      {spent('Tokens by task', tasks, omitted.tokenSandboxes)}
      {spent('Tokens by subject', subjects, omitted.tokenSubjects)}
      {spent('Tokens by model', models, omitted.tokenModels)}
    </aside>
  );
}

function requestBars(summary: Summary, list: TallyList, linkTo?: LinkTo): Bar[] {
  return summary[list].map(({ name, requests, denied, failed }) => {
    const problems = Object.entries(list === 'denials' ? {} : { failed, denied }).filter(([, count]) => count > 0);
    return {
      name,
      href: linkTo?.(name),
      total: requests,
      parts: { allowed: requests - denied - failed, failed, denied },
      note: problems.map(([word, count]) => `${formatCount(count)} ${word}`).join(', '),
    };
  });
}

function tokenBar({ name, inputTokens, outputTokens }: TokenTally, linkTo?: LinkTo): Bar {
  const total = inputTokens + outputTokens;
  const note = `${formatCount(inputTokens)} in, ${formatCount(outputTokens)} out`;
  return { name, href: linkTo?.(name), total, parts: { allowed: total }, note };
}

/** `omitted` is how many more the daemon counted than it listed. */
function Breakdown({ title, bars, omitted }: { title: string; bars: readonly Bar[]; omitted: number }): ReactNode {
  const [showsAll, setShowsAll] = useState(false);
  const most = Math.max(1, ...bars.map(({ total }) => total));
  return (
    <section aria-label={title}>
      <h3>{title}</h3>
      {bars.length === 0 && <p className="muted">None</p>}
      <ul>
        {(showsAll ? bars : bars.slice(0, FEW)).map(({ name, href, total, parts, note }) => (
          <li key={href ?? name}>
            {href ? (
              <Link href={href}>
                <Text>{name}</Text>
              </Link>
            ) : (
              <Text>{name}</Text>
            )}
            <span className="muted">{formatCount(total)}</span>
            <span className="meter">
              {Object.entries(parts).map(([kind, count]) => (
                <span key={kind} className={kind} style={{ width: `${(100 * count) / most}%` }} />
              ))}
            </span>
            {note && <small>{note}</small>}
          </li>
        ))}
      </ul>
      {showsAll && omitted > 0 && (
        <p className="muted">{`${formatCount(omitted)} more are not listed. Narrow the filters to see them.`}</p>
      )}
      {bars.length > FEW && (
        <button className="plain" aria-expanded={showsAll} onClick={() => setShowsAll(!showsAll)}>
          {showsAll ? 'Fewer' : `${formatCount(bars.length - FEW + omitted)} more`}
        </button>
      )}
    </section>
  );
}
