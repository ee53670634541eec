// Revokes a token, and finds or stops what it has left behind.
import { type Actor, holderOf } from '../../core/actor.ts';
import { codeOf } from '../../core/errors.ts';
import { ADMINS, requireRole } from '../auth/roles.ts';
import { actorNameOf, type ApiTokens, noSuchToken, type TokenInfo } from '../auth/tokens.ts';
import type { SandboxInfo } from '../sandbox/lookup.ts';
import type { SandboxService } from '../sandbox/service.ts';

export interface Leftovers {
  tenant: string;
  /** The token issued these, or a token that it issued did. */
  tokens: TokenInfo[];
  sandboxes: SandboxInfo[];
}

interface Deps {
  tokens: ApiTokens;
  sandboxes: SandboxService;
}

/** With `stop`, the leftover tokens are revoked, and the sandboxes cut off and paused. That also works afterwards. */
export async function revokeToken(deps: Deps, caller: Actor, id: string, { stop = false }): Promise<Leftovers> {
  requireRole(caller, ADMINS);
  const { sandboxes, tokens } = deps;
  const token = await tokens.find(caller, id);
  const actor = { ...caller, tenant: token?.tenant ?? caller.tenant };
  if (token) await tokens.revoke(actor, id);

  const issued = await issuedBy(tokens, actor, id, { revoke: stop });
  const left = await sandboxesOf(deps, actor, { id, holders: [token ?? [], issued].flat() });
  if (!token && issued.length + left.length === 0) throw noSuchToken(id);
  if (!stop) return { tenant: actor.tenant, tokens: issued, sandboxes: left };

  // All are cut off first, since a pause takes time and can fail.
  const ids = new Set(left.map(({ record }) => record.id));
  for (const each of ids) await sandboxes.access.revoke(actor, each, `The token ${id} was revoked.`).catch(unlessGone);
  for (const { record } of left)
    if (record.state !== 'paused') await sandboxes.pause(actor, record.id).catch(unlessGone);
  const stopped = (await sandboxes.list(actor)).filter(({ record }) => ids.has(record.id));
  return { tenant: actor.tenant, tokens: issued, sandboxes: stopped };
}

/** The sandbox of an `outkey run` goes by itself when its caller's token does. */
function unlessGone(error: unknown): void {
  if (codeOf(error) !== 'not_found') throw error;
}

/** Each generation is listed after the one before was revoked, so that none can issue its way out. */
async function issuedBy(tokens: ApiTokens, actor: Actor, id: string, { revoke = false }): Promise<TokenInfo[]> {
  const found: TokenInfo[] = [];
  for (let issuers = new Set([id]); issuers.size > 0;) {
    const generation = (await tokens.list(actor)).filter(({ createdBy }) => issuers.has(tokenIdIn(createdBy)));
    if (revoke) for (const each of generation) await tokens.revoke(actor, each.id);
    found.push(...generation);
    issuers = new Set(generation.map((each) => each.id));
  }
  return found;
}

/** A holder's other sandboxes count too, once it has no token left with which to stop them itself. */
async function sandboxesOf(
  { sandboxes, tokens }: Deps,
  actor: Actor,
  { id, holders }: { id: string; holders: readonly TokenInfo[] },
): Promise<SandboxInfo[]> {
  const ids = new Set([id, ...holders.map((token) => token.id)]);
  const abandoned = new Set(holders.map((token) => holderOf(actorNameOf(token))));
  for (const token of await tokens.list(actor)) if (!ids.has(token.id)) abandoned.delete(holderOf(actorNameOf(token)));
  return (await sandboxes.list(actor)).filter(
    ({ record: { createdBy, state } }) =>
      state !== 'deleting' && (ids.has(tokenIdIn(createdBy)) || abandoned.has(holderOf(createdBy))),
  );
}

function tokenIdIn(actorName: string): string {
  return /token:[^:]+:(.+)$/.exec(actorName)?.[1] ?? '';
}
