// Authenticates E2B's callers. A key is an Outkey token, and what is issued under it lasts only as long as that token
// does.
import { createHmac, hash } from 'node:crypto';
import type { Writable } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import { decodeJwt } from 'jose';
import type { Actor } from '../../../core/actor.ts';
import { codeOf, OutkeyError } from '../../../core/errors.ts';
import { OPERATORS, requireRole } from '../../auth/roles.ts';
import { isSameToken } from '../../auth/same-token.ts';
import type { ApiTokens } from '../../auth/tokens.ts';
import { endWithToken } from '../http/token-watch.ts';
import { fromApiKey } from './api-key.ts';
import { ACTOR_PREFIX, answersCalls, type Entries } from './entries.ts';

export const TRAFFIC_TOKEN_HEADER = 'e2b-traffic-access-token';
const SEARCH_STEP = 16;
const KEY_FIX = 'Set E2B_API_KEY to what `outkey token create NAME --role operator --policy POLICY --e2b` prints.';

export interface SignedUrl {
  signature: string;
  path: string;
  operation: 'read' | 'write';
  user: string;
  /** This is in seconds since 1970. */
  expiry: number | undefined;
}

export class E2bAuth {
  readonly #tokens: ApiTokens;
  readonly #signingKey: () => Promise<Buffer>;

  constructor(tokens: ApiTokens, signingKey: () => Promise<Buffer>) {
    this.#tokens = tokens;
    this.#signingKey = signingKey;
  }

  /** Every route of E2B's API drives sandboxes, so its key must be an operator's or an admin's. */
  async keyHolder(key: string): Promise<Actor> {
    try {
      const actor = await this.#tokens.authenticate(`Bearer ${fromApiKey(key)}`);
      requireRole(actor, OPERATORS);
      return marked(actor);
    } catch (error) {
      const isRefusal =
        error instanceof OutkeyError && (error.code === 'unauthenticated' || error.code === 'permission_denied');
      throw isRefusal ? new OutkeyError(error.code, error.message, KEY_FIX) : error;
    }
  }

  /** An access token opens one sandbox's commands and files, and nothing else. */
  async accessToken(actor: Actor, sandbox: string): Promise<string> {
    return derive(await this.#signingKey(), sandbox, actor.token?.id ?? '');
  }

  async accessHolder(sandbox: string, token: string): Promise<Actor> {
    const [holder = ''] = token.split('.', 1);
    if (isSameToken(token, derive(await this.#signingKey(), sandbox, holder)))
      return marked(await this.#tokens.actorOf(holder));
    throw new OutkeyError(
      'unauthenticated',
      "That is not this sandbox's access token.",
      'Connect to the sandbox again.',
    );
  }

  /** A traffic token opens one sandbox's ports, and lets its code contexts be managed. It runs nothing. */
  async trafficToken(actor: Actor, sandbox: string): Promise<string> {
    return derive(await this.#signingKey(), sandbox, actor.token?.id ?? '', 'traffic');
  }

  async trafficHolder(sandbox: string, token: string): Promise<Actor> {
    const [holder = ''] = token.split('.', 1);
    const isGenuine = isSameToken(token, derive(await this.#signingKey(), sandbox, holder, 'traffic'));
    const actor = isGenuine ? await this.firstValidHolder([holder]) : undefined;
    if (actor) return actor;
    const message = "That is not this sandbox's traffic access token, or its key has ended.";
    throw new OutkeyError('permission_denied', message, 'Connect to the sandbox again.');
  }

  /** Gives the first of these API tokens that still works. */
  async firstValidHolder(holders: readonly string[]): Promise<Actor | undefined> {
    for (const holder of holders) {
      try {
        return marked(await this.#tokens.actorOf(holder));
      } catch (error) {
        // Whoever comes to a port must not learn a tenant's name, or why it is suspended.
        if (codeOf(error) !== 'unauthenticated' && codeOf(error) !== 'permission_denied') throw error;
      }
    }
    return undefined;
  }

  /** A signed URL names no sandbox, so each sandbox's access tokens are tried. */
  async signerOf(entries: Entries, url: SignedUrl): Promise<{ actor: Actor; id: string }> {
    const { signature, path, operation, user, expiry } = url;
    // The SDKs' own tests expect these very words.
    if (expiry !== undefined && expiry * 1000 < Date.now())
      throw new OutkeyError('unauthenticated', 'signature is already expired', '');
    const key = await this.#signingKey();
    const sign = (token: string): string =>
      `v1_${hash('sha256', [path, operation, user, token, expiry ?? []].flat().join(':'), 'base64').replace(/=+$/, '')}`;
    const awake = entries.sandboxes.node.records().flatMap((record) => {
      const entry = entries.find(record.id);
      return entry?.kind === 'sandbox' && answersCalls(record, entry) ? { id: record.id, holders: entry.holders } : [];
    });
    for (const [index, { id, holders }] of awake.entries()) {
      // Anyone can ask for this search, so it must hold nobody else up.
      if (index % SEARCH_STEP === 0) await setImmediate();
      const holder = holders.find((each) => isSameToken(signature, sign(derive(key, id, each))));
      if (holder) return { actor: marked(await this.#tokens.actorOf(holder)), id };
    }
    throw new OutkeyError(
      'unauthenticated',
      'The signature fits no running sandbox.',
      'Ask the sandbox for a new URL.',
    );
  }

  endWithToken(response: Writable, actor: Actor): void {
    endWithToken(response, this.#tokens, actor);
  }
}

/** Says whether a text has the form of an API key, an access token or a traffic token, valid or not. */
export function looksLikeOurs(text: string): boolean {
  if (/^tok-[\da-f]{16}\.[\w-]{43}$/.test(text)) return true;
  try {
    return /^tok-[\da-f]{16}$/.test(decodeJwt(fromApiKey(text)).jti ?? '');
  } catch {
    return false;
  }
}

function derive(key: Buffer, sandbox: string, holder: string, ...purpose: ['traffic'] | []): string {
  return `${holder}.${createHmac('sha256', key)
    .update(JSON.stringify([sandbox, holder, ...purpose]))
    .digest('base64url')}`;
}

function marked(actor: Actor): Actor {
  return { ...actor, name: ACTOR_PREFIX + actor.name };
}
