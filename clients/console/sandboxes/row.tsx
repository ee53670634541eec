import type { ReactNode } from 'react';
import type { TreeRow } from '../../../core/lineage.ts';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { CHANGES, taskLink } from '../audit/filters.ts';
import { formatTime } from '../lib/format.ts';
import { useAction } from '../lib/hooks.ts';
import { Badge, Link, type Tone } from '../ui/parts.tsx';
import { Problem } from '../ui/states.tsx';
import { Age, Code, Text } from '../ui/text.tsx';

const TONES: Partial<Record<SandboxView['state'], Tone>> = { running: 'good', paused: 'plain', crashed: 'bad' };

/** Says which of the columns that not every list needs are shown. */
export type Columns = Record<'Tenant' | 'Subject' | 'Review' | 'Actions', boolean>;

const FIXED_COLUMNS = 4;

interface Props {
  row: TreeRow<SandboxView>;
  columns: Columns;
  subjectLink(subject: string): string;
  act(act: 'pause' | 'resume' | 'branch'): Promise<unknown>;
  openTerminal(opener: HTMLElement): void;
}

export function SandboxRow({
  row: { id, item: sandbox, guides },
  columns,
  subjectLink,
  act,
  openTerminal,
}: Props): ReactNode {
  const { isBusy, failure, run } = useAction();
  const toggle = sandbox?.state === 'running' || sandbox?.state === 'pausing' ? 'pause' : 'resume';
  return (
    <>
      <tr aria-busy={isBusy}>
        <th scope="row">
          <div className="lineage">
            {guides.map((guide, depth) => (
              <span key={depth} className={`guide ${guide}`} />
            ))}
            <Code>{id}</Code>
            {sandbox?.parent && <span className="visually-hidden">, a branch of {sandbox.parent}</span>}
          </div>
        </th>
        <td>
          <Badge tone={sandbox ? (TONES[sandbox.state] ?? 'warn') : 'plain'}>{sandbox?.state ?? 'removed'}</Badge>
          {isBusy && <span className="spinner" role="status" aria-label="Working" />}
        </td>
        {columns.Tenant && <td>{sandbox?.tenant}</td>}
        {columns.Subject && (
          <td className="subject">
            {sandbox?.subject && (
              <Link href={subjectLink(sandbox.subject)}>
                <Text>{sandbox.subject}</Text>
              </Link>
            )}
          </td>
        )}
        <td>{sandbox && <Text>{sandbox.policy}</Text>}</td>
        <td className="muted">
          {sandbox && (
            <>
              <Age time={sandbox.createdAt} /> by <Text>{sandbox.owner}</Text>
              {sandbox.lastUsedAt && (
                <>
                  , used <Age time={sandbox.lastUsedAt} />
                </>
              )}
              {sandbox.expiresAt && <div>expires {formatTime(sandbox.expiresAt)} UTC</div>}
            </>
          )}
        </td>
        {columns.Review && (
          <td>
            <div className="row wide">
              <Link data-row href={taskLink(id)}>
                What it did
              </Link>
              <Link href={taskLink(id, CHANGES)}>What it changed</Link>
            </div>
          </td>
        )}
        {columns.Actions && (
          <td>
            {/* A disabled button would lose the keyboard's focus, so these use aria-disabled. */}
            {sandbox && (
              <div className="row end">
                <button className="toggle" aria-disabled={isBusy} onClick={() => run(() => act(toggle))}>
                  {toggle === 'pause' ? 'Pause' : 'Resume'}
                </button>
                <button aria-disabled={isBusy} onClick={() => run(() => act('branch'))}>
                  Branch
                </button>
                <button onClick={({ currentTarget }) => openTerminal(currentTarget)}>Terminal</button>
              </div>
            )}
          </td>
        )}
      </tr>
      {(failure ?? sandbox?.notice) && (
        <tr>
          <td colSpan={FIXED_COLUMNS + Object.values(columns).filter(Boolean).length} className="remark">
            <Problem failure={failure} />
            {sandbox?.notice && (
              <p className="notice warn">
                <Text>{sandbox.notice}</Text>
              </p>
            )}
          </td>
        </tr>
      )}
    </>
  );
}
