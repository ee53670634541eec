// Describes audit entries for display.
import { type AuditEntry, authorityIn } from '../../../broker/audit/query/entry.ts';
import { refusalsIn, type Result } from '../../../broker/audit/query/result.ts';
import type { Finding } from '../../../broker/audit/record.ts';
import { plural } from '../lib/format.ts';
import { shownTenant } from '../lib/tenant.ts';

export const FINDINGS: Readonly<Record<Finding, string>> = {
  foreign_key: "The request carried a key that is not the policy's.",
  echoed_secret: 'The reply held a secret, which was replaced before the guest saw it.',
  misplaced_placeholder: 'A placeholder was used as a credential on a host that it is not for.',
  audit_file_displaced: 'An open audit file was moved or deleted, and has been put back.',
  audit_chain_broken: 'An audit chain no longer links its signed head to its last record.',
};

export const OUTCOMES = { failed: 'failed', unknown: 'outcome unknown' } as const;

export const RESULTS: Readonly<Record<Exclude<Result, 'succeeded'>, { badge: string; meaning: string }>> = {
  rejected: { badge: 'rejected', meaning: 'It was sent, and the origin rejected it.' },
  unsent: { badge: 'not sent', meaning: 'Nothing was sent.' },
  unknown: { badge: 'unsure', meaning: 'It failed, but the origin may have acted on it.' },
  pending: { badge: 'no end yet', meaning: 'It is under way, or its worker stopped before it ended.' },
};

/** Returns the entry's sandbox, prefixed with its tenant unless that is the one which the other pages show. */
export function whose({ tenant, sandbox }: AuditEntry): string {
  return tenant === shownTenant() ? (sandbox ?? '') : `${tenant}/${sandbox ?? '-'}`;
}

/** What happened, in two parts, such as "GET" and "api.example.com/v1/me". */
export function headline(entry: AuditEntry): { verb: string; subject: string } {
  const { kind, action, target, method, scheme, counts = {} } = entry;
  if (action) return { verb: action, subject: target ?? '' };
  if (kind === 'suppressed') {
    const refusals = refusalsIn(counts).reduce((sum, [, count]) => sum + count, 0);
    const parts = [refusals && plural(refusals, 'refusal'), counts.dns_query && plural(counts.dns_query, 'lookup')];
    return { verb: 'MANY', subject: parts.filter(Boolean).join(' and ') };
  }
  const verb = method ?? (kind === 'dns' ? kind : (scheme ?? 'tcp')).toUpperCase();
  return { verb, subject: placeOf(entry) || 'an unknown host' };
}

/** Host, port and path, as far as they are known. */
export function placeOf({ scheme, host, port, path, database }: AuditEntry): string {
  return `${authorityIn({ scheme, host, port })}${path ?? (database ? `/${database}` : '')}`;
}
