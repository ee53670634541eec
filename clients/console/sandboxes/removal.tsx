import { type ReactNode, useState } from 'react';
import { call, route } from '../lib/api.ts';
import { Confirm } from '../ui/confirm.tsx';
import { Block } from '../ui/text.tsx';
import { countSandboxes, nameOf, type SandboxRef } from './calls.ts';

interface Props {
  sandboxes: readonly SandboxRef[];
  /** This gets the way to remove each of them. */
  onConfirm(remove: (sandbox: SandboxRef) => Promise<void>): void;
  onClose(): void;
}

export function ConfirmRemoval({ sandboxes, onConfirm, onClose }: Props): ReactNode {
  const [force, setForce] = useState(false);
  const action = `Remove ${countSandboxes(sandboxes.length)}`;
  const remove = ({ id, tenant }: SandboxRef): Promise<void> =>
    call('DELETE', route`/v1/sandboxes/${id}?force=${String(force)}`, { tenant });
  return (
    <Confirm title={`${action}?`} action={action} onConfirm={() => onConfirm(remove)} onClose={onClose}>
      <p>Files, memory and checkpoints are destroyed, which cannot be undone. Other branches and the log stay.</p>
      <Block label="To be removed">{sandboxes.map(nameOf).join('\n')}</Block>
      <label className="check">
        <input type="checkbox" checked={force} onChange={({ target }) => setForce(target.checked)} />
        Also discard work that was not pulled
      </label>
    </Confirm>
  );
}
