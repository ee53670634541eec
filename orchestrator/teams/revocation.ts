// Revokes a token, and finds or stops what it has left behind.
import { type Actor, holderOf, tokenIdOf } from '../../core/actor.ts';
import { codeOf } from '../../core/errors.ts';
import { ADMINS, requireRole } from '../auth/roles.ts';
import { actorNameOf, type ApiTokens, type TokenInfo } from '../auth/tokens.ts';
import type { SandboxInfo } from '../sandbox/lookup.ts';
import type { SandboxService } from '../sandbox/service.ts';
import type { TokenTrace } from '../store/schema.ts';

export interface Leftovers {
  /** These descend from the token, and were revoked with it. */
  tokens: TokenInfo[];
  sandboxes: SandboxInfo[];
}

interface Deps {
  tokens: ApiTokens;
  sandboxes: SandboxService;
  ports: { closeAll(actor: Actor, id: string): Promise<void> };
}

/** With `stop`, the sandboxes that it leaves are cut off and paused. This can be called again. */
export async function revokeToken(deps: Deps, caller: Actor, id: string, { stop = false }): Promise<Leftovers> {
  requireRole(caller, ADMINS);
  const { sandboxes, tokens } = deps;
  const { tenant, family, revoked } = await tokens.revoke(caller, id);
  const actor = { ...caller, tenant };
  const isLeft = leftBy(family, await tokens.list(actor));
  if (stop) await stopAll(deps, actor, (await sandboxes.list(actor)).filter(isLeft), `The token ${id} was revoked.`);
  return {
    tokens: revoked.filter((token) => token.id !== id),
    sandboxes: (await sandboxes.list(actor)).filter(isLeft),
  };
}

/** A holder's other sandboxes count too, once it has no other token with which to stop them itself. */
function leftBy(family: readonly TokenTrace[], valid: readonly TokenInfo[]): (sandbox: SandboxInfo) => boolean {
  const ids = new Set<string | undefined>(family.map(({ id }) => id));
  const holders = new Set(family.map((token) => holderOf(actorNameOf(token))));
  for (const token of valid) if (!ids.has(token.id)) holders.delete(holderOf(actorNameOf(token)));
  return ({ record: { createdBy, state } }) =>
    state !== 'deleting' && (ids.has(tokenIdOf(createdBy)) || holders.has(holderOf(createdBy)));
}

/** All are cut off first, since a pause takes time and can fail. A port's token would wake its sandbox again. */
async function stopAll(
  { ports, sandboxes }: Deps,
  actor: Actor,
  left: readonly SandboxInfo[],
  reason: string,
): Promise<void> {
  const ids = new Set(left.map(({ record }) => record.id));
  for (const id of ids) await sandboxes.access.revoke(actor, id, reason).catch(unlessGone);
  for (const id of ids) await ports.closeAll(actor, id).catch(unlessGone);
  for (const { record } of await sandboxes.list(actor))
    if (record.state !== 'paused' && ids.has(record.id)) await sandboxes.pause(actor, record.id).catch(unlessGone);
}

/** The sandbox of an `outkey run` goes with its caller's token. */
function unlessGone(error: unknown): void {
  if (codeOf(error) !== 'not_found') throw error;
}
