// What is said of a sandbox wherever it appears.
import type { ReactNode } from 'react';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { Badge, Link, type Tone } from '../ui/parts.tsx';
import { Text } from '../ui/text.tsx';

const TONES: Partial<Record<SandboxView['state'], Tone>> = { running: 'good', paused: 'plain', crashed: 'bad' };

export function StateBadges({ sandbox: { state, revoked, holdsWrites, taints } }: { sandbox: SandboxView }): ReactNode {
  return (
    <span className="chips">
      <Badge tone={TONES[state] ?? 'warn'}>{state}</Badge>
      {revoked !== null && <Badge tone="bad">revoked</Badge>}
      {holdsWrites && <Badge tone="warn">writes held</Badge>}
      {taints.length > 0 && (
        <Badge tone="warn">{taints.length > 1 ? `${taints.length} taints` : `taint: ${taints[0]}`}</Badge>
      )}
    </span>
  );
}

/** `linkTo` takes a label as KEY=VALUE. */
export function Labels({
  labels,
  linkTo,
}: {
  labels: SandboxView['labels'];
  linkTo(label: string): string;
}): ReactNode {
  const all = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
  if (all.length === 0) return null;
  return (
    <span className="chips">
      {all.map((label) => (
        <Link key={label} className="chip" href={linkTo(label)}>
          <Text>{label}</Text>
        </Link>
      ))}
    </span>
  );
}
