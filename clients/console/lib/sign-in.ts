import {
  CALLBACK_PATH,
  LINK_PREFIX,
  SESSION_PATH,
  type SessionView,
  SIGN_IN_PATH,
  type StartedSignIn,
} from '../../../orchestrator/frontends/console/protocol.ts';
import { parseJson } from '../../../core/text.ts';
import { call, toFailure } from './api.ts';
import { here, replacePlace } from './place.ts';
import { dropSession, keepSession, sessionState } from './session.ts';

const PENDING_KEY = 'outkey.sign-in';

/** The tab keeps this while it is at the provider. No URL says where to return, so no link can choose that. */
interface Pending {
  ticket?: string;
  place?: string;
}

/** Trades the code in the address, if there is one, for a session. */
export async function acceptLink(): Promise<void> {
  if (!location.hash.startsWith(LINK_PREFIX)) return;
  const code = location.hash.slice(LINK_PREFIX.length);
  replacePlace(here());
  await openSession(SESSION_PATH, code);
}

export async function goToProvider(): Promise<void> {
  const { url, ticket } = await call<StartedSignIn>('POST', SIGN_IN_PATH);
  sessionStorage.setItem(PENDING_KEY, JSON.stringify({ ticket, place: here() } satisfies Pending));
  location.assign(url);
}

/** Trades the provider's answer in the address, if there is one, for a session. */
export async function acceptCallback(): Promise<void> {
  if (location.pathname !== CALLBACK_PATH) return;
  const { ticket = '', place = '/' } = (parseJson(sessionStorage.getItem(PENDING_KEY) ?? '') ?? {}) as Pending;
  const answer = location.search;
  sessionStorage.removeItem(PENDING_KEY);
  replacePlace(place);
  await openSession(SESSION_PATH + answer, ticket);
}

async function openSession(path: string, token: string): Promise<void> {
  const before = sessionState.get();
  sessionState.set({ state: 'signing in' });
  try {
    keepSession(await call<SessionView>('POST', path, { token }));
  } catch (error) {
    const { message, fix } = toFailure(error);
    // Any site can link here with a bad code, and that must not sign anyone out.
    sessionState.set(before.state === 'in' ? before : { state: 'out', why: `${message} ${fix}` });
  }
}

export async function signOut(): Promise<void> {
  // If the daemon is gone, so is the session.
  await call('DELETE', SESSION_PATH).catch(() => {});
  dropSession('You have signed out.');
}
