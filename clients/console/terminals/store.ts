// The terminals of this tab. They are not in the URL, so that following a link never starts a process.
import type { SandboxRef } from '../sandboxes/calls.ts';
import { createStore } from '../lib/store.ts';

export interface OpenTerminal {
  /** This counts the terminals that the tab has opened. */
  number: number;
  sandbox: SandboxRef;
  /** The terminal only shows this process, which someone else started. Otherwise it has a new shell. */
  watches: string | undefined;
  /** The keyboard goes back here when the terminal is closed. */
  opener: HTMLElement;
}

export const terminals = createStore<{ open: OpenTerminal[]; shown?: OpenTerminal | undefined }>({ open: [] });
let opened = 0;

export function openTerminal(sandbox: SandboxRef, opener: HTMLElement, watches?: string): void {
  const shown = { number: ++opened, sandbox, watches, opener };
  terminals.set({ open: [...terminals.get().open, shown], shown });
}

/** Without a terminal, only their tabs stay in view. */
export function showTerminal(shown: OpenTerminal | undefined): void {
  terminals.set({ ...terminals.get(), shown });
}

export function closeTerminal(closed: OpenTerminal): void {
  const open = terminals.get().open.filter((each) => each !== closed);
  terminals.set({ open, shown: open.at(-1) });
  closed.opener.focus();
}
