import {
  CALLBACK_PATH,
  LINK_PREFIX,
  SESSION_PATH,
  type SessionView,
  SIGN_IN_PATH,
  type StartedSignIn,
} from '../../../orchestrator/frontends/console/protocol.ts';
import { parseJson } from '../../../core/text.ts';
import { call, InDoubt, NoReply, toFailure } from './api.ts';
import { here, replacePlace } from './place.ts';
import { dropSession, keepSession, sessionState } from './session.ts';

const PENDING_KEY = 'outkey.sign-in';
const WANTED_KEY = 'outkey.wanted';
const LOST_SIGN_IN = { message: 'The daemon did not answer the sign-in.', fix: 'Sign in again.' };

/** The tab keeps this while it is at the provider. No URL says where to return, so no link can choose that. */
interface Pending {
  ticket?: string;
  place?: string;
}

/** Keeps the view that a signed-out tab stands for, since a link opens in a tab of its own and names no view. */
export function rememberPlace(): void {
  if (here() !== '/') localStorage.setItem(WANTED_KEY, here());
}

/** Trades the code in the address, if there is one, for a session. */
export async function acceptLink(): Promise<void> {
  if (!location.hash.startsWith(LINK_PREFIX)) return;
  const code = location.hash.slice(LINK_PREFIX.length);
  replacePlace((here() === '/' && localStorage.getItem(WANTED_KEY)) || here());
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
    localStorage.removeItem(WANTED_KEY);
  } catch (error) {
    const { message, fix } = error instanceof InDoubt ? LOST_SIGN_IN : toFailure(error);
    // Any site can link here with a bad code, and that must not sign anyone out.
    sessionState.set(before.state === 'in' ? before : { state: 'out', why: `${message} ${fix}` });
  }
}

/** The token is kept until the daemon says that it is void, since without it nobody could end the session. */
export async function signOut(): Promise<void> {
  await call('DELETE', SESSION_PATH).catch((error: unknown) => {
    if (!(error instanceof InDoubt)) throw error;
    throw new NoReply('The daemon did not answer, so you may still be signed in.', 'Sign out again.');
  });
  dropSession('You have signed out.');
}
