import '@xterm/xterm/css/xterm.css';
import { FitAddon } from '@xterm/addon-fit';
import { Terminal } from '@xterm/xterm';
import { useEffect, useRef, useState, type ReactNode } from 'react';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { toFailure, type Failure } from '../lib/api.ts';
import { styleValue } from '../lib/theme.ts';
import { Badge } from '../ui/parts.tsx';
import { Problem } from '../ui/states.tsx';
import { Code } from '../ui/text.tsx';
import { runShell } from './shell.ts';

const FONT_SIZE = 13;

export function TerminalPanel({ sandbox, onClose }: { sandbox: SandboxView; onClose: () => void }): ReactNode {
  const screen = useRef<HTMLDivElement>(null);
  const closeButton = useRef<HTMLButtonElement>(null);
  const state = useRef(sandbox.state);
  const [end, setEnd] = useState<{ exitCode?: number; failure?: Failure }>({});

  useEffect(() => {
    state.current = sandbox.state;
  }, [sandbox.state]);

  useEffect(() => {
    const over = new AbortController();
    const { signal } = over;
    const isRunning = (): boolean => state.current === 'running';
    addEventListener('pagehide', () => over.abort(), { signal });
    openTerminal(screen.current as HTMLElement, () => closeButton.current?.focus(), signal)
      .then((terminal) => runShell(terminal, { sandbox: sandbox.id, tenant: sandbox.tenant, isRunning, signal }))
      .then((exitCode) => setEnd({ exitCode }))
      .catch((error: unknown) => setEnd({ failure: toFailure(error) }));
    return () => over.abort();
  }, [sandbox.id, sandbox.tenant]);

  return (
    <section className="card terminal-panel" aria-label="Terminal">
      <header>
        <h2>
          Terminal in <Code>{sandbox.id}</Code>
        </h2>
        <span role="status">
          {end.exitCode !== undefined && <Badge tone="plain">{`exited with ${end.exitCode}`}</Badge>}
          {end.exitCode === undefined && sandbox.state === 'paused' && (
            <Badge tone="warn">paused: typing resumes it</Badge>
          )}
        </span>
        <span className="muted hint">
          <kbd>Shift</kbd> + <kbd>Esc</kbd> leaves the terminal
        </span>
        <button ref={closeButton} onClick={onClose}>
          Close
        </button>
      </header>
      <Problem failure={end.failure} />
      <div className="screen">
        <div ref={screen} />
      </div>
    </section>
  );
}

async function openTerminal(parent: HTMLElement, leave: () => void, signal: AbortSignal): Promise<Terminal> {
  const fontFamily = styleValue('--mono');
  // A cell is measured once, so the font must be there first.
  await document.fonts.load(`${FONT_SIZE}px ${fontFamily}`);
  signal.throwIfAborted();
  const terminal = new Terminal({
    fontFamily,
    fontSize: FONT_SIZE,
    lineHeight: 1.2,
    theme: { background: styleValue('--screen'), foreground: '#dfe3ea' },
    // A guest's output can hold links. None is followed.
    linkHandler: { activate: () => {} },
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(parent);
  fit.fit();
  // Tab belongs to the shell, so the keyboard needs another way out.
  terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => {
    const isLeaving = key === 'Escape' && shiftKey;
    if (isLeaving) leave();
    return !isLeaving;
  });
  const resizes = new ResizeObserver(() => fit.fit());
  resizes.observe(parent);
  signal.addEventListener('abort', () => {
    resizes.disconnect();
    terminal.dispose();
  });
  terminal.focus();
  parent.scrollIntoView({ block: 'nearest' });
  return terminal;
}
