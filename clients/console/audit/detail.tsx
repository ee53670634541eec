import { type ReactNode, useState } from 'react';
import { type AuditEntry, describeFields, isUnderWay } from '../../../broker/audit/query/entry.ts';
import { COMMAND_ACTION } from '../../../broker/audit/record.ts';
import { route } from '../lib/api.ts';
import { formatBytes, formatCount } from '../lib/format.ts';
import { useQuery } from '../lib/hooks.ts';
import { shownTenant } from '../lib/tenant.ts';
import { Suggestion } from '../policies/suggestion.tsx';
import { Drawer, Facts, Link } from '../ui/parts.tsx';
import { Loaded } from '../ui/states.tsx';
import { Block, Code } from '../ui/text.tsx';
import { Decision } from './decision.tsx';
import { auditLink, taskLink } from './filters.ts';
import { FINDINGS, headline, OUTCOMES, RESULTS } from './wording.ts';

const REFRESH_MS = 2000;

export function EntryDrawer({ id, onClose }: { id: string; onClose: () => void }): ReactNode {
  const [endedId, setEndedId] = useState<string>();
  const everyMs = endedId === id ? undefined : REFRESH_MS;
  const query = useQuery<AuditEntry>(route`/v1/audit/entries/${id}`, { everyMs });
  if (everyMs && query.data && !mayChange(query.data)) setEndedId(id);
  return (
    <Drawer title="Audit entry" onClose={onClose}>
      <Loaded query={query}>{(entry) => <Detail entry={entry} />}</Loaded>
    </Drawer>
  );
}

function mayChange(entry: AuditEntry): boolean {
  return isUnderWay(entry) || (entry.action === COMMAND_ACTION && entry.exitCode === undefined && !entry.error);
}

function Detail({ entry }: { entry: AuditEntry }): ReactNode {
  const { sandbox, secretVersion, result, findings = [], counts, details } = entry;
  const secret = entry.secret ?? entry.withheldSecret;
  const { verb, subject } = headline(entry);
  return (
    <>
      <p className="request-line">
        <Code>{`${verb} ${subject}`}</Code>
      </p>
      {entry.verdict === 'allow' && result && result !== 'succeeded' && (
        <p className="notice warn" role="status">
          {RESULTS[result].meaning}
        </p>
      )}
      {findings.map((finding) => (
        <p key={finding} className="notice warn">
          {FINDINGS[finding]}
        </p>
      ))}
      {entry.verdict && <Decision entry={entry} verdict={entry.verdict} />}
      {entry.verdict === 'deny' && entry.kind === 'request' && <Suggestion key={entry.requestId} entry={entry} />}
      <h3>Record</h3>
      <Facts>
        {{
          Time: entry.time,
          Tenant: entry.tenant === shownTenant() ? undefined : entry.tenant,
          Actor: entry.actor,
          Outcome: entry.outcome && [OUTCOMES[entry.outcome], entry.error].filter(Boolean).join(': '),
          Sandbox: sandbox && (
            <Link href={taskLink(sandbox)}>
              <Code>{sandbox}</Code>
            </Link>
          ),
          Subject: entry.subject && (
            <Link href={auditLink({ subject: entry.subject, range: 'all' })}>
              <Code>{entry.subject}</Code>
            </Link>
          ),
          Secret: secret && (
            <>
              <Link href={auditLink({ secret: `${entry.tenant}/${secret}`, range: 'all' })}>
                <Code>{secret}</Code>
              </Link>
              {entry.secret && `, version ${secretVersion}`}
              {result === 'unsent' && ', not sent'}
            </>
          ),
          Operations: entry.operations?.join(', '),
          Fields: describeFields(entry.fields),
          Effect: entry.effect,
          'Had taints': entry.tainted?.join(', '),
          'Added taints': entry.taints?.join(', '),
          Held: entry.heldWrite && <>Its sandbox holds its writes</>,
          Database: entry.database,
          Role: entry.role,
          Model: entry.model,
          Tokens: tokensOf(entry),
          Status: entry.status,
          'Exit code': entry.exitCode,
          Sent: optional(entry.bytesSent, formatBytes),
          Received: optional(entry.bytesReceived, formatBytes),
          'First byte': optional(entry.firstByteMs, formatMs),
          Duration: optional(entry.durationMs, formatMs),
          Counted: counts && JSON.stringify(counts),
          Details: details && JSON.stringify(details),
          "Vendor's id": entry.vendorRequestId,
          'Entry id': entry.requestId,
        }}
      </Facts>
      <details>
        <summary>As JSON</summary>
        <Block label="The entry as JSON">{JSON.stringify(entry, null, 2)}</Block>
      </details>
    </>
  );
}

function tokensOf({ inputTokens, outputTokens = 0, tokensEstimated }: AuditEntry): string | undefined {
  if (inputTokens === undefined) return undefined;
  return `${formatCount(inputTokens)} in, ${formatCount(outputTokens)} out${tokensEstimated ? ' (estimated)' : ''}`;
}

function optional(value: number | null | undefined, format: (value: number) => string): string | undefined {
  return typeof value === 'number' ? format(value) : undefined;
}

function formatMs(ms: number): string {
  return `${formatCount(Math.round(ms))} ms`;
}
