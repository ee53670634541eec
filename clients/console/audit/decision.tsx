import type { ReactNode } from 'react';
import type { AuditEntry } from '../../../broker/audit/query/entry.ts';
import type { PolicyView } from '../../../broker/admin/views.ts';
import { route } from '../lib/api.ts';
import { withParams } from '../lib/place.ts';
import { useQuery } from '../lib/hooks.ts';
import { shownTenant } from '../lib/tenant.ts';
import { Facts, Link, VerdictBadge } from '../ui/parts.tsx';
import { Block, Code, Text } from '../ui/text.tsx';
import { placeOf } from './wording.ts';

/** Why an entry got its verdict. */
export function Decision({ entry, verdict }: { entry: AuditEntry; verdict: 'allow' | 'deny' }): ReactNode {
  const { rule, layer, policy: name, policyHash, reason, error, approval, method, scheme, host } = entry;
  const { data: applied, failure } = useQuery<PolicyView>(
    name && entry.tenant === shownTenant() ? route`/v1/policies/${name}` : undefined,
  );
  // The applied policy shows the rule that decided only if its hash matches the entry's.
  const isSame = applied !== undefined && applied.hash === policyHash;
  const [written, ...namesakes] = isSame && !layer ? applied.rules.filter(({ label }) => label === rule) : [];
  const shown = namesakes.length === 0 ? written : undefined;
  const request = method && host ? { method, url: `${scheme}://${placeOf(entry)}` } : {};

  return (
    <section className="inset" aria-label="Decision">
      <Facts>
        {{
          Verdict: <VerdictBadge verdict={verdict} />,
          Rule: rule ?? <>{error === 'no_matching_rule' ? 'None matched, so it was denied' : 'None'}</>,
          Reason: reason && <Text>{reason}</Text>,
          Error: error,
          From: layer ?? shown?.from,
          'Answered by': approval && (approval.by ?? <>Nobody</>),
          Policy: name && (
            <>
              <Code>{name}</Code>{' '}
              <span className="muted" title={policyHash ?? undefined}>
                at <Code>{policyHash?.slice(0, 12) ?? ''}</Code>
              </span>
            </>
          ),
        }}
      </Facts>
      {shown && <Block label="The rule">{asYaml(shown.written)}</Block>}
      {applied && !isSame && <p className="muted">The applied policy of this name has changed since this request.</p>}
      {failure?.code === 'not_found' && (
        <p className="muted">This policy came from a file, and is not an applied one.</p>
      )}
      {applied && (
        <Link href={withParams('/policies', { name: applied.name, line: shown?.line.toString(), ...request })}>
          {shown ? `See line ${shown.line} of the policy` : 'Try it against the policy'}
        </Link>
      )}
    </section>
  );
}

function asYaml(rule: Readonly<Record<string, unknown>>): string {
  const lines = Object.entries(rule).map(
    ([key, value]) => `${key}: ${typeof value === 'string' ? value : JSON.stringify(value)}`,
  );
  return `- ${lines.join('\n  ')}`;
}
