import { lazy, type ReactNode, Suspense, useEffect, useRef } from 'react';
import { useStore } from '../lib/store.ts';
import { nameOf } from '../sandboxes/calls.ts';
import { Boundary, Loading } from '../ui/states.tsx';
import { closeTerminal, showTerminal, terminals } from './store.ts';

const TerminalPanel = lazy(async () => ({ default: (await import('./panel.tsx')).TerminalPanel }));

/** Keeps the terminals at the foot of the window, whichever page is shown. */
export function TerminalDock(): ReactNode {
  const { open, shown } = useStore(terminals);
  const closeButton = useRef<HTMLButtonElement>(null);
  // The next session must not start these shells again.
  useEffect(() => () => terminals.set({ open: [] }), []);
  if (open.length === 0) return null;
  return (
    <aside className="dock" aria-label="Terminals">
      <header>
        <div className="tabs grows">
          {open.map((each) => (
            <button key={each.number} aria-current={each === shown} onClick={() => showTerminal(each)}>
              {each.number}: {nameOf(each.sandbox)}
            </button>
          ))}
        </div>
        {shown && (
          <>
            <span className="muted hint">
              <kbd>Shift</kbd> + <kbd>Esc</kbd> leaves the terminal
            </span>
            <button onClick={() => showTerminal(undefined)}>Hide</button>
            <button ref={closeButton} onClick={() => closeTerminal(shown)}>
              Close
            </button>
          </>
        )}
      </header>
      <Boundary>
        <Suspense fallback={<Loading />}>
          {open.map((each) => (
            <TerminalPanel key={each.number} open={each} isShown={each === shown} exit={closeButton} />
          ))}
        </Suspense>
      </Boundary>
    </aside>
  );
}
