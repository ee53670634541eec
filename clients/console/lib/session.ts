// The session's token. A cookie would also go to guests' pages on this host's other ports; local storage does not.
import { parseJson } from '../../../core/text.ts';
import type { SessionView } from '../../../orchestrator/frontends/console/protocol.ts';
import { createStore } from './store.ts';

const KEY = 'outkey.session';

type SessionState = { state: 'in'; session: SessionView } | { state: 'signing in' } | { state: 'out'; why?: string };

export const sessionState = createStore<SessionState>(stored());

// Other tabs sign in and out with this one.
addEventListener('storage', ({ key }) => key === KEY && sessionState.set(stored()));

export function keepSession(session: SessionView): void {
  localStorage.setItem(KEY, JSON.stringify(session));
  sessionState.set({ state: 'in', session });
}

export function dropSession(why: string): void {
  localStorage.removeItem(KEY);
  sessionState.set({ state: 'out', why });
}

export function currentSession(): SessionView | undefined {
  const now = sessionState.get();
  return now.state === 'in' ? now.session : undefined;
}

export function sessionToken(): string {
  return currentSession()?.token ?? '';
}

function stored(): SessionState {
  const session = parseJson(localStorage.getItem(KEY) ?? '') as SessionView | undefined;
  return session?.routes ? { state: 'in', session } : { state: 'out' };
}
