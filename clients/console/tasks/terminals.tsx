import type { ReactNode } from 'react';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import type { ProcessInfo } from '../../../orchestrator/runtime/guest/agent.ts';
import { route } from '../lib/api.ts';
import { formatTime } from '../lib/format.ts';
import { useQuery } from '../lib/hooks.ts';
import { openTerminal } from '../terminals/store.ts';
import { Empty, Loaded } from '../ui/states.tsx';
import { Code } from '../ui/text.tsx';

/** A call to the guest keeps it from going idle, so this list is not polled. */
export function Terminals({ sandbox }: { sandbox: SandboxView }): ReactNode {
  const { id, tenant, state } = sandbox;
  const path = state === 'running' ? route`/v1/sandboxes/${id}/processes?wake=false` : undefined;
  const query = useQuery<{ processes: ProcessInfo[] }>(path, { tenant });
  if (!path) {
    return (
      <section className="card">
        <Empty title={`It is ${state}`}>Only a running guest can list its terminals.</Empty>
      </section>
    );
  }
  const item = ({ id: process, command }: ProcessInfo): ReactNode => (
    <li key={process} className="row">
      <p className="grows">
        <Code>{command}</Code>
        <small className="line">
          <Code>{process}</Code>
        </small>
      </p>
      <button onClick={({ currentTarget }) => openTerminal(sandbox, currentTarget, process)}>Watch</button>
    </li>
  );
  return (
    <Loaded query={query}>
      {({ processes }) => {
        const running = processes.filter(({ pty, exitCode }) => pty && exitCode === null);
        return (
          <section className="card padded" aria-label="Running terminals">
            <div className="row wraps">
              <button onClick={query.reload}>Ask again</button>
              <small>The guest's word, as of {formatTime(query.askedAt ?? '')} UTC</small>
            </div>
            {running.length === 0 ? (
              <p className="muted">No command runs in a terminal. Terminal, above, starts a shell.</p>
            ) : (
              <ul className="items">{running.map(item)}</ul>
            )}
          </section>
        );
      }}
    </Loaded>
  );
}
