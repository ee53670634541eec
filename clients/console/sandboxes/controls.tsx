import type { ReactNode } from 'react';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { mayCall } from '../lib/access.ts';
import type { Action } from '../lib/hooks.ts';
import { openTerminal } from '../terminals/store.ts';
import { change } from './calls.ts';

export function mayOperate(): boolean {
  return mayCall('POST /v1/sandboxes/:id/pause');
}

interface Props {
  sandbox: SandboxView;
  action: Action;
  /** This is called whatever the outcome. */
  onChange(): void;
  onBranch?: () => void;
}

/** A disabled button would lose the keyboard's focus, so these use aria-disabled. */
export function Controls({ sandbox, action, onChange, onBranch }: Props): ReactNode {
  const toggle = sandbox.state === 'running' || sandbox.state === 'pausing' ? 'pause' : 'resume';
  const act = (name: typeof toggle | 'branch', onDone?: () => void): void =>
    action.run(() => change(sandbox, name).then(onDone).finally(onChange));
  return (
    <>
      <button className="toggle" aria-disabled={action.isBusy} onClick={() => act(toggle)}>
        {toggle === 'pause' ? 'Pause' : 'Resume'}
      </button>
      <button aria-disabled={action.isBusy} onClick={() => act('branch', onBranch)}>
        Branch
      </button>
      <button onClick={({ currentTarget }) => openTerminal(sandbox, currentTarget)}>Terminal</button>
    </>
  );
}
