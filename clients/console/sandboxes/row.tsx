import type { ReactNode } from 'react';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import type { TreeRowView } from '../../../orchestrator/frontends/rest/tree.ts';
import { formatTime, plural } from '../lib/format.ts';
import { useAction } from '../lib/hooks.ts';
import type { Params } from '../lib/place.ts';
import { Badge, Link } from '../ui/parts.tsx';
import { Problem } from '../ui/states.tsx';
import { Age, Code, Text } from '../ui/text.tsx';
import { nameOf, type SandboxRef, taskPage } from './calls.ts';
import { Controls } from './controls.tsx';
import { listPage, withLabel } from './filters.tsx';
import { Labels, StateBadges } from './marks.tsx';
import type { Tree } from './use-tree.ts';

/** Says which of the columns that not every list needs are shown. */
export type Columns = Record<'Tenant' | 'Subject' | 'Actions', boolean>;

export interface Selection {
  has(id: string): boolean;
  set(sandboxes: readonly SandboxRef[], isSelected: boolean): void;
}

const FIXED_COLUMNS = 4;
/** A deeper row is indented no further, or it would push the rest off the screen. */
const MAX_GUIDES = 8;

interface Props {
  row: TreeRowView;
  columns: Columns;
  tree: Tree;
  filters: Params;
  selection: Selection | undefined;
}

export function SandboxRow(props: Props): ReactNode {
  const { row, columns, tree, filters } = props;
  const { sandbox } = row;
  const action = useAction();
  return (
    <>
      <tr aria-busy={action.isBusy} className={row.matches ? undefined : 'context'}>
        <th scope="row">
          <Identity {...props} />
        </th>
        <td>
          {sandbox ? (
            <StateBadges sandbox={sandbox} />
          ) : (
            <Badge tone="plain">{row.removed ? 'removed' : 'removed or hidden'}</Badge>
          )}
          {action.isBusy && <span className="spinner" role="status" aria-label="Working" />}
          {sandbox && !row.matches && <small className="line">only its branches match</small>}
        </td>
        {columns.Tenant && <td data-label="Tenant">{row.tenant}</td>}
        {columns.Subject && (
          <td className="subject" data-label="For">
            {sandbox?.subject && (
              <Link href={listPage(filters, { subject: sandbox.subject })}>
                <Text>{sandbox.subject}</Text>
              </Link>
            )}
          </td>
        )}
        <td data-label="Policy">{sandbox && <Text>{sandbox.policy}</Text>}</td>
        <td className="muted">{sandbox && <Times sandbox={sandbox} />}</td>
        {columns.Actions && (
          <td className="controls">
            {sandbox && (
              <div className="row end">
                <Controls sandbox={sandbox} action={action} onChange={tree.query.reload} />
              </div>
            )}
          </td>
        )}
      </tr>
      {(action.failure ?? sandbox?.notice) && (
        <tr className="remark">
          <td colSpan={FIXED_COLUMNS + Object.values(columns).filter(Boolean).length}>
            <Problem failure={action.failure} />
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

function Identity({ row, tree, filters, selection }: Props): ReactNode {
  const { id, sandbox, guides, branches, folded, matches } = row;
  const name = nameOf(sandbox ?? row);
  return (
    <div className="lineage">
      {selection && (
        <label className="select">
          {sandbox && matches && (
            <input
              type="checkbox"
              aria-label={`Select ${name}`}
              checked={selection.has(id)}
              onChange={({ target }) => selection.set([sandbox], target.checked)}
            />
          )}
        </label>
      )}
      {guides.slice(-MAX_GUIDES).map((guide, depth) => (
        <span key={depth} className={`guide ${guide}`} />
      ))}
      <div className="identity">
        <div className="row wraps">
          <Link data-row href={taskPage(row)}>
            {sandbox?.name ? <Text>{name}</Text> : <Code>{id}</Code>}
          </Link>
          {sandbox?.parent && <span className="visually-hidden">, a branch of {sandbox.parent}</span>}
          {sandbox?.name && <small className="mono">{id}</small>}
          {branches > 0 && (
            <button className="fold" aria-expanded={!folded} onClick={() => tree.toggle(id)}>
              {plural(branches, 'branch', 'branches')}
            </button>
          )}
        </div>
        {sandbox && <Labels labels={sandbox.labels} linkTo={(label) => withLabel(filters, label)} />}
      </div>
    </div>
  );
}

function Times({ sandbox: { createdAt, owner, lastUsedAt, expiresAt } }: { sandbox: SandboxView }): ReactNode {
  return (
    <>
      <Age time={createdAt} /> by <Text>{owner}</Text>
      {lastUsedAt && (
        <small className="line">
          used <Age time={lastUsedAt} />
        </small>
      )}
      {expiresAt && <small className="line">expires {formatTime(expiresAt)} UTC</small>}
    </>
  );
}
