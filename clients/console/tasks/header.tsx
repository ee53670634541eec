import { type ReactNode, useState } from 'react';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { plural } from '../lib/format.ts';
import { useAction } from '../lib/hooks.ts';
import { nameOf, type SandboxRef, taskPage } from '../sandboxes/calls.ts';
import { Controls, mayOperate } from '../sandboxes/controls.tsx';
import { StateBadges } from '../sandboxes/marks.tsx';
import { ConfirmRemoval } from '../sandboxes/removal.tsx';
import { Link } from '../ui/parts.tsx';
import { Problem } from '../ui/states.tsx';
import { Text } from '../ui/text.tsx';

interface Props {
  task: SandboxRef;
  sandbox: SandboxView | undefined;
  onChange(): void;
}

export function TaskHeader({ task, sandbox, onChange }: Props): ReactNode {
  const action = useAction();
  // The address may hold a name, which another sandbox can take while the dialog is open.
  const [removing, setRemoving] = useState<SandboxRef>();
  const [branched, setBranched] = useState(0);
  return (
    <>
      <header className="page-header">
        <div>
          <Link href="/sandboxes">All sandboxes</Link>
          <div className="row wraps">
            <h1>
              <Text>{nameOf(task)}</Text>
            </h1>
            {sandbox && <StateBadges sandbox={sandbox} />}
            {action.isBusy && <span className="spinner" role="status" aria-label="Working" />}
          </div>
        </div>
        {sandbox && mayOperate() && (
          <div className="row wraps" role="group" aria-label="Actions">
            <Controls
              sandbox={sandbox}
              action={action}
              onChange={onChange}
              onBranch={() => setBranched((count) => count + 1)}
            />
            <button
              className="danger"
              aria-disabled={action.isBusy}
              onClick={() => action.isBusy || setRemoving(sandbox)}
            >
              Remove…
            </button>
          </div>
        )}
      </header>
      <div role="status">
        {branched > 0 && (
          <p className="notice good">
            You have made {plural(branched, 'branch', 'branches')}.{' '}
            <Link href={taskPage(task, { view: 'branches' })}>See its branches</Link>
          </p>
        )}
      </div>
      <Problem failure={action.failure} />
      {removing && (
        <ConfirmRemoval
          sandboxes={[removing]}
          onConfirm={(remove) => action.run(() => remove(removing).finally(onChange))}
          onClose={() => setRemoving(undefined)}
        />
      )}
    </>
  );
}
