// Describes audit entries for display.
import type { AuditEntry } from '../../../broker/audit/query/entry.ts';
import type { Finding } from '../../../broker/audit/record.ts';
import { plural } from '../lib/format.ts';
import { shownTenant } from '../lib/tenant.ts';

const DEFAULT_PORTS: Readonly<Record<string, number>> = { http: 80, https: 443 };

export const FINDINGS: Readonly<Record<Finding, string>> = {
  foreign_key: "The request carried a key that is not the policy's.",
  echoed_secret: 'The reply held a secret, which was replaced before the guest saw it.',
  misplaced_placeholder: 'A placeholder was used as a credential on a host that it is not for.',
  audit_file_displaced: 'An open audit file was moved or deleted, and has been put back.',
  audit_chain_broken: 'An audit chain no longer links its signed head to its last record.',
};

export const OUTCOMES = { failed: 'failed', unknown: 'outcome unknown' } as const;

/** Returns the entry's sandbox, prefixed with its tenant unless that is the one which the other pages show. */
export function whose({ tenant, sandbox }: AuditEntry): string {
  return tenant === shownTenant() ? (sandbox ?? '') : `${tenant}/${sandbox ?? '-'}`;
}

/** What happened, in two parts, such as "GET" and "api.example.com/v1/me". */
export function headline(entry: AuditEntry): { verb: string; subject: string } {
  const { kind, action, target, method, scheme, counts = {} } = entry;
  if (action) return { verb: action, subject: target ?? '' };
  if (kind === 'suppressed') {
    const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
    return { verb: 'MANY', subject: `${plural(total, 'record')}, counted only` };
  }
  const verb = method ?? (kind === 'dns' ? kind : (scheme ?? 'tcp')).toUpperCase();
  return { verb, subject: placeOf(entry) || 'an unknown host' };
}

/** Host, port and path, as far as they are known. */
export function placeOf({ scheme, host, port, path }: AuditEntry): string {
  const shownPort = host && port && port !== DEFAULT_PORTS[scheme ?? ''] ? `:${port}` : '';
  return `${host ?? ''}${shownPort}${path ?? ''}`;
}
