// Sign-in codes, and the sessions that they open. Both are kept as hashes, in memory, and end with the listener.
import { hash, randomBytes } from 'node:crypto';
import type { ServerResponse } from 'node:http';
import { LRUCache } from 'lru-cache';
import { OutkeyError } from '../../../core/errors.ts';
import type { Actor } from '../../../core/actor.ts';

const CODE_MS = 2 * 60_000;
const IDLE_MS = 60 * 60_000;
const LIFETIME_MS = 8 * 60 * 60_000;
const RECHECK_MS = 5 * 60_000;
/** A person whose groups cannot be read again must sign in again this soon. */
const UNCHECKED_LIFETIME_MS = 60 * 60_000;
const MAX_CODES = 256;
const MAX_SESSIONS = { inAll: 10_000, perPerson: 16 };

export interface Admission {
  readonly actor: Actor;
  /** Asks the identity provider again, and throws if the session must end. */
  readonly recheck?: (() => Promise<void>) | undefined;
}

export interface Session {
  readonly key: string;
  readonly actor: Actor;
  readonly expiresAtMs: number;
  /** Replies that are under way, such as a terminal's output. They end with the session. */
  readonly replies: Set<ServerResponse>;
  readonly rechecks: NodeJS.Timeout | undefined;
  timer?: NodeJS.Timeout;
}

export class Sessions {
  readonly #codes = new LRUCache<string, { actor: Actor; expiresAtMs: number }>({ max: MAX_CODES });
  readonly #sessions = new LRUCache<string, Session>({
    max: MAX_SESSIONS.inAll,
    dispose({ timer, rechecks, replies }) {
      clearInterval(rechecks);
      clearTimeout(timer);
      for (const reply of replies) reply.destroy();
    },
  });

  invite(actor: Actor): { code: string; expiresAt: string } {
    const code = newToken();
    const expiresAtMs = Date.now() + CODE_MS;
    this.#codes.set(keyOf(code), { actor, expiresAtMs });
    return { code, expiresAt: new Date(expiresAtMs).toISOString() };
  }

  signIn(code: string): { token: string; actor: Actor } {
    const invited = this.#codes.get(keyOf(code));
    this.#codes.delete(keyOf(code));
    if (!invited || invited.expiresAtMs <= Date.now()) {
      const fix = 'Get a new link with `outkey console`.';
      throw new OutkeyError('unauthenticated', 'This link has been used, or has expired.', fix);
    }
    return this.open(invited);
  }

  /** A person who signs in again and again ends their own least used session, and nobody else's. */
  open({ actor, recheck }: Admission): { token: string; actor: Actor } {
    for (const { key } of this.#sessionsOf(actor).slice(MAX_SESSIONS.perPerson - 1)) this.#sessions.delete(key);
    const token = newToken();
    const key = keyOf(token);
    const expiresAtMs = Date.now() + (actor.kind === 'person' && !recheck ? UNCHECKED_LIFETIME_MS : LIFETIME_MS);
    const rechecks =
      recheck && setInterval(() => recheck().catch(() => this.#sessions.delete(key)), RECHECK_MS).unref();
    this.#sessions.set(key, { key, actor, expiresAtMs, rechecks, replies: new Set() });
    return { token, actor: this.use(token).actor };
  }

  find(token: string): Session {
    const session = this.#sessions.peek(keyOf(token));
    if (session && session.expiresAtMs > Date.now()) return session;
    throw new OutkeyError('unauthenticated', 'You are not signed in, or your session has ended.', 'Sign in again.');
  }

  /** Finds a token's session, and counts this as activity. */
  use(token: string): Session {
    const session = this.find(token);
    const leftMs = session.expiresAtMs - Date.now();
    this.#sessions.get(session.key);
    clearTimeout(session.timer);
    session.timer = setTimeout(() => this.#sessions.delete(session.key), Math.min(IDLE_MS, leftMs)).unref();
    return session;
  }

  /** Ends all of a person's sessions, since a browser forgets an earlier one when it signs in again. */
  signOut(actor: Actor): void {
    for (const { key } of this.#sessionsOf(actor)) this.#sessions.delete(key);
  }

  clear(): void {
    this.#codes.clear();
    this.#sessions.clear();
  }

  /** The one that was used last comes first. */
  #sessionsOf({ name }: Actor): Session[] {
    return [...this.#sessions.values()].filter(({ actor }) => actor.name === name);
  }
}

function newToken(): string {
  return randomBytes(32).toString('base64url');
}

function keyOf(token: string): string {
  return hash('sha256', token);
}
