import type { ReactNode } from 'react';
import type { AuditEntry } from '../../../broker/audit/query/entry.ts';
import type { Page as EntryPage } from '../../../broker/audit/query/log.ts';
import { printable } from '../../../core/text.ts';
import { formatShortTime } from '../lib/format.ts';
import { Badge, Link, moveBetweenRows, VerdictBadge } from '../ui/parts.tsx';
import { withParams, type Params } from '../lib/place.ts';
import { Empty } from '../ui/states.tsx';
import { Code, Text } from '../ui/text.tsx';
import { auditLink, isFiltered } from './filters.ts';
import { headline, OUTCOMES, whose } from './wording.ts';

export function Entries({ page: { entries, next }, params }: { page: EntryPage; params: Params }): ReactNode {
  if (entries.length === 0) {
    return (
      <section className="card">
        {isFiltered(params) ? (
          <Empty title="Nothing matches">No entry fits these filters. Try a longer period, or clear them.</Empty>
        ) : (
          <Empty title="No traffic in this period">A request appears here as soon as a sandbox makes it.</Empty>
        )}
      </section>
    );
  }
  const areActs = entries.every(({ action }) => action);
  return (
    <section className="card scrolls">
      <table className={areActs ? 'entries acts' : 'entries'} aria-label="Entries" onKeyDown={moveBetweenRows}>
        <thead>
          <tr>
            <th className="time">Time</th>
            <th className="verdict">{areActs ? 'Kind' : 'Verdict'}</th>
            <th>{areActs ? 'Act' : 'Request'}</th>
            <th className="secret">{areActs ? 'Actor' : 'Secret'}</th>
            <th className="sandbox">Sandbox</th>
            <th className="status end">{!areActs && 'Status'}</th>
          </tr>
        </thead>
        <tbody>
          {entries.map((entry) => (
            <Row
              key={entry.requestId}
              entry={entry}
              href={withParams('/audit', { ...params, entry: entry.requestId })}
            />
          ))}
        </tbody>
      </table>
      {(next ?? params.before) && (
        <footer className="row wide end">
          {params.before && <Link href={auditLink(params)}>Newest</Link>}
          {next && <Link href={auditLink(params, { before: next })}>Older</Link>}
        </footer>
      )}
    </section>
  );
}

function Row({ entry, href }: { entry: AuditEntry; href: string }): ReactNode {
  const { time, kind, verdict, secret, actor, status, findings = [], operations = [], reason } = entry;
  const { verb, subject } = headline(entry);
  const remark = reason ?? operations.join(', ');
  return (
    <tr>
      <td className="muted">
        <time dateTime={time}>{formatShortTime(time)}</time>
      </td>
      <td>{verdict ? <VerdictBadge verdict={verdict} /> : <Badge tone="plain">{kind}</Badge>}</td>
      <td>
        <div className="row">
          <Link data-row className="whole-row" href={href}>
            <b>
              <Code>{verb}</Code>
            </b>{' '}
            <Code>{subject}</Code>
          </Link>
          {entry.outcome && <Badge tone="warn">{OUTCOMES[entry.outcome]}</Badge>}
          {findings.map((finding) => (
            <Badge key={finding} tone="warn">
              {finding.replaceAll('_', ' ')}
            </Badge>
          ))}
        </div>
        {remark && (
          <small>
            <Text>{remark}</Text>
          </small>
        )}
      </td>
      <td>
        <Text>{secret ?? actor ?? ''}</Text>
      </td>
      <td className="muted">
        <Code>{whose(entry)}</Code>
        {entry.subject && (
          <small title={printable(entry.subject)}>
            for <Text>{entry.subject}</Text>
          </small>
        )}
      </td>
      <td className="muted end">{status}</td>
    </tr>
  );
}
