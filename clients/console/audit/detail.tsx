import type { ReactNode } from 'react';
import type { AuditEntry } from '../../../broker/audit/query/entry.ts';
import { route } from '../lib/api.ts';
import { formatBytes, formatCount } from '../lib/format.ts';
import { useQuery } from '../lib/hooks.ts';
import { shownTenant } from '../lib/tenant.ts';
import { Drawer, Facts, Link } from '../ui/parts.tsx';
import { Loaded } from '../ui/states.tsx';
import { Block, Code } from '../ui/text.tsx';
import { Decision } from './decision.tsx';
import { auditLink, taskLink } from './filters.ts';
import { FINDINGS, headline, OUTCOMES } from './wording.ts';

export function EntryDrawer({ id, onClose }: { id: string; onClose: () => void }): ReactNode {
  const query = useQuery<AuditEntry>(route`/v1/audit/entries/${id}`);
  return (
    <Drawer title="Audit entry" onClose={onClose}>
      <Loaded query={query}>{(entry) => <Detail entry={entry} />}</Loaded>
    </Drawer>
  );
}

function Detail({ entry }: { entry: AuditEntry }): ReactNode {
  const { sandbox, secret, secretVersion, findings = [], counts, details } = entry;
  const { verb, subject } = headline(entry);
  return (
    <>
      <p className="request-line">
        <Code>{`${verb} ${subject}`}</Code>
      </p>
      {findings.map((finding) => (
        <p key={finding} className="notice warn">
          {FINDINGS[finding]}
        </p>
      ))}
      {entry.verdict && <Decision entry={entry} verdict={entry.verdict} />}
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
              <Link href={auditLink({ secret, range: 'all' })}>
                <Code>{secret}</Code>
              </Link>
              , version {secretVersion}
            </>
          ),
          Operations: entry.operations?.join(', '),
          Status: entry.status,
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

function optional(value: number | null | undefined, format: (value: number) => string): string | undefined {
  return typeof value === 'number' ? format(value) : undefined;
}

function formatMs(ms: number): string {
  return `${formatCount(Math.round(ms))} ms`;
}
