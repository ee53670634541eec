import type { ReactNode } from 'react';
import { type AuditEntry, describeFields } from '../../../broker/audit/query/entry.ts';
import { printable } from '../../../core/text.ts';
import { formatCount, formatShortTime } from '../lib/format.ts';
import { Badge, Link, moveBetweenRows, VerdictBadge } from '../ui/parts.tsx';
import { Code, Text } from '../ui/text.tsx';
import { headline, OUTCOMES, RESULTS, whose } from './wording.ts';

interface Props {
  entries: readonly AuditEntry[];
  /** Gives the address at which the page shows an entry's `EntryDrawer`. */
  linkTo(entry: AuditEntry): string;
  label?: string;
}

/** Lists entries on any page. Where it has little room, each row becomes a few lines. */
export function EntryTable({ entries, linkTo, label = 'Entries' }: Props): ReactNode {
  const areActs = entries.every(({ action }) => action);
  return (
    <div className="entry-table">
      <table className={areActs ? 'entries acts' : 'entries'} aria-label={label} onKeyDown={moveBetweenRows}>
        <thead>
          <tr>
            <th className="time">Time</th>
            <th className="verdict">{areActs ? 'Kind' : 'Verdict'}</th>
            <th>{areActs ? 'Act' : 'Request'}</th>
            <th className="secret">{areActs ? 'Actor' : 'Secret'}</th>
            <th className="sandbox">Sandbox</th>
            {!areActs && <th className="status end">Status</th>}
          </tr>
        </thead>
        <tbody>
          {entries.map((entry) => (
            <Row key={entry.requestId} entry={entry} href={linkTo(entry)} hasStatus={!areActs} />
          ))}
        </tbody>
      </table>
    </div>
  );
}

function Row({ entry, href, hasStatus }: { entry: AuditEntry; href: string; hasStatus: boolean }): ReactNode {
  const { time, secret, withheldSecret, actor, status, outcome, findings = [], taints = [] } = entry;
  const { verb, subject } = headline(entry);
  const warnings = [
    ...(outcome ? [OUTCOMES[outcome]] : []),
    ...findings.map((finding) => finding.replaceAll('_', ' ')),
    ...taints.map((taint) => `taints ${taint}`),
  ];
  const remark = remarkOn(entry);
  return (
    <tr>
      <td className="time muted">
        <time dateTime={time}>{formatShortTime(time)}</time>
      </td>
      <td className="verdict">
        <ResultBadge entry={entry} />
      </td>
      <td className="request">
        <Link data-row className="whole-row" href={href}>
          <b>
            <Code>{verb}</Code>
          </b>{' '}
          <Code>{subject}</Code>
        </Link>
        {warnings.map((warning) => (
          <Badge key={warning} tone="warn">
            {warning}
          </Badge>
        ))}
        {remark && (
          <small>
            <Text>{remark}</Text>
          </small>
        )}
      </td>
      <td className="secret">
        <Text>{secret ?? withheldSecret ?? actor ?? ''}</Text>
        {(secret ?? withheldSecret) && entry.result === 'unsent' && <small>not sent</small>}
      </td>
      <td className="sandbox muted">
        <Code>{whose(entry)}</Code>
        {entry.name && (
          <small>
            <Text>{entry.name}</Text>
          </small>
        )}
        {entry.subject && (
          <small title={printable(entry.subject)}>
            for <Text>{entry.subject}</Text>
          </small>
        )}
      </td>
      {hasStatus && <td className="status muted end">{status}</td>}
    </tr>
  );
}

/** Only a request that worked is green. */
function ResultBadge({ entry: { kind, verdict, result } }: { entry: AuditEntry }): ReactNode {
  if (!verdict) return <Badge tone="plain">{kind}</Badge>;
  if (verdict === 'deny' || !result || result === 'succeeded') return <VerdictBadge verdict={verdict} />;
  return <Badge tone={result === 'pending' ? 'plain' : 'warn'}>{RESULTS[result].badge}</Badge>;
}

function remarkOn({ counts, reason, operations, fields, role, model, inputTokens, outputTokens }: AuditEntry): string {
  if (counts) return 'Too many to list, so only counted';
  const tokens = inputTokens !== undefined && `${formatCount(inputTokens + (outputTokens ?? 0))} tokens`;
  const parts = [describeFields(fields), reason ?? operations?.join(', '), role && `as ${role}`, model, tokens];
  return parts.filter(Boolean).join(' · ');
}
