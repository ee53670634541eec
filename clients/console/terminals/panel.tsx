import type { Terminal } from '@xterm/xterm';
import { type ReactNode, type RefObject, useEffect, useRef, useState } from 'react';
import { type Failure, toFailure } from '../lib/api.ts';
import { nameOf, useSandbox } from '../sandboxes/calls.ts';
import { Problem } from '../ui/states.tsx';
import { openScreen } from './screen.ts';
import { runShell, watchProcess, withConnection } from './shell.ts';
import type { OpenTerminal } from './store.ts';

interface Props {
  open: OpenTerminal;
  isShown: boolean;
  /** The keyboard leaves the terminal for this. */
  exit: RefObject<HTMLElement | null>;
}

export function TerminalPanel({ open: { number, sandbox, watches }, isShown, exit }: Props): ReactNode {
  const screen = useRef<HTMLDivElement>(null);
  const [terminal, setTerminal] = useState<Terminal>();
  const [end, setEnd] = useState<{ exitCode?: number; failure?: Failure }>();
  const [halt, setHalt] = useState<{ failure: Failure; goOn(): void }>();
  const { data, failure } = useSandbox(isShown && !end ? sandbox : undefined);

  useEffect(() => {
    const over = new AbortController();
    const { signal } = over;
    const run = async (): Promise<number> => {
      const opened = await openScreen(screen.current as HTMLElement, () => exit.current?.focus(), signal);
      setTerminal(opened);
      const to = { terminal: opened, sandbox, signal };
      const onHalt = (cause: Failure): Promise<void> => new Promise((goOn) => setHalt({ failure: cause, goOn }));
      return withConnection(() => (watches ? watchProcess(to, watches) : runShell(to, onHalt)));
    };
    addEventListener('pagehide', () => over.abort(), { signal });
    run().then(
      (exitCode) => setEnd({ exitCode }),
      (error: unknown) => setEnd({ failure: toFailure(error) }),
    );
    return () => over.abort();
  }, [sandbox, watches, exit]);
  useEffect(() => {
    if (isShown) terminal?.focus();
  }, [isShown, terminal]);

  const typeAgain = (): void => {
    halt?.goOn();
    setHalt(undefined);
    terminal?.focus();
  };
  return (
    <section aria-label={`Terminal ${number} in ${nameOf(sandbox)}`} hidden={!isShown}>
      <div role="status">
        {end?.exitCode !== undefined && <p className="notice">Exited with {end.exitCode}.</p>}
        {watches && !end && <p className="notice">You are watching. Nothing that you type is sent.</p>}
        {data?.state === 'paused' && !failure && (
          <p className="notice warn">The sandbox is paused.{!watches && ' Typing resumes it.'}</p>
        )}
      </div>
      <Problem failure={end?.failure} />
      {halt && !end && (
        <div className="notice bad" role="alert">
          <p>
            <strong>Some keys may not have arrived, so none after them was sent.</strong> {halt.failure.message} Check
            the line before you go on.
          </p>
          <button onClick={typeAgain}>Type again</button>
        </div>
      )}
      <div className="screen">
        <div ref={screen} />
      </div>
    </section>
  );
}
