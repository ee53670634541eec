// Revokes a token, and finds or stops what it has left behind.
import { type Actor, holderOf, tokenIdOf } from '../../core/actor.ts';
import { codeOf } from '../../core/errors.ts';
import { ADMINS, requireRole } from '../auth/roles.ts';
import { actorNameOf, type ApiTokens, type TokenInfo } from '../auth/tokens.ts';
import type { SandboxInfo } from '../sandbox/lookup.ts';
import type { SandboxService } from '../sandbox/service.ts';
import type { TokenTrace } from '../store/schema.ts';

export interface Leftovers {
  /** These stood until now, and descend from the token. */
  tokens: TokenInfo[];
  sandboxes: SandboxInfo[];
}

interface Deps {
  tokens: ApiTokens;
  sandboxes: SandboxService;
  ports: { closeAll(actor: Actor, id: string): Promise<void> };
}

/** With `stop`, the leftover tokens are revoked, and the sandboxes cut off and paused. This can be called again. */
export async function revokeToken(deps: Deps, caller: Actor, id: string, { stop = false }): Promise<Leftovers> {
  requireRole(caller, ADMINS);
  const { sandboxes, tokens } = deps;
  const token = await tokens.trace(caller, id);
  const actor = { ...caller, tenant: token.tenant };
  await tokens.revoke(actor, id).catch(unlessGone);

  const family = [token];
  const standing: TokenInfo[] = [];
  // Each generation is listed after the one before was revoked, so that none can issue its way out.
  for (let issued = await tokens.issuedBy(family); issued.length > 0; issued = await tokens.issuedBy(issued)) {
    const ids = new Set(issued.map((each) => each.id));
    const valid = (await tokens.list(actor)).filter((each) => ids.has(each.id));
    if (stop) for (const each of valid) await tokens.revoke(actor, each.id).catch(unlessGone);
    family.push(...issued);
    standing.push(...valid);
  }

  const isLeft = leftBy(family, await tokens.list(actor));
  if (stop) await stopAll(deps, actor, (await sandboxes.list(actor)).filter(isLeft), `The token ${id} was revoked.`);
  return { tokens: standing, sandboxes: (await sandboxes.list(actor)).filter(isLeft) };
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

/** A token may have been revoked before, and the sandbox of an `outkey run` goes with its caller's token. */
function unlessGone(error: unknown): void {
  if (codeOf(error) !== 'not_found') throw error;
}
