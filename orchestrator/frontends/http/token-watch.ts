import type { Writable } from 'node:stream';
import type { Actor } from '../../../core/actor.ts';
import type { ApiTokens } from '../../auth/tokens.ts';

const RECHECK_MS = 1000;

/** Breaks off a reply once its caller's token is revoked or has expired, so that no stream outlasts its token. */
export function endWithToken(response: Writable, tokens: ApiTokens, { token }: Actor): void {
  if (response.destroyed || !token) return;
  const timer = setInterval(async () => (await tokens.isStillValid(token)) || response.destroy(), RECHECK_MS);
  response.once('close', () => clearInterval(timer));
}
