// Turns what an identity provider says of a person into an actor.
import type { Tenants } from '../../broker/store/tenants.ts';
import type { Actor } from '../../core/actor.ts';
import type { GroupMapping, OidcConfig } from '../../core/console-config.ts';
import { codeOf, OutkeyError } from '../../core/errors.ts';

/** OpenID Connect Core, section 2, gives this limit. */
const SUB = /^[ -~]{1,255}$/;
const EMAIL = /^[!-~]{1,64}@[!-~]{1,189}$/;

export interface Claims {
  readonly sub: string;
  readonly [name: string]: unknown;
}

/** Anyone can type another's address into a profile, so only a verified one names a person. */
export function nameOf({ sub, email, email_verified: isVerified }: Claims): string {
  if (!SUB.test(sub)) {
    const message = "The provider's id for this account is not 1 to 255 ASCII characters.";
    throw new OutkeyError('permission_denied', message, 'Have the provider send another `sub`.');
  }
  const hasEmail = isVerified === true && typeof email === 'string' && EMAIL.test(email);
  return hasEmail ? `oidc:${escaped(email)}` : `oidc:sub=${escaped(sub)}`;
}

/** The order of config.yaml decides, and never that of the claim. */
export function mappingOf(claims: Claims, { groups, groupsClaim }: OidcConfig): GroupMapping {
  const held = new Set([claims[groupsClaim]].flat());
  const found = groups.find(({ group }) => held.has(group));
  if (found) return found;
  const [cause, fix] = Object.hasOwn(claims, groupsClaim)
    ? ['is in no group that may use this console', 'Ask whoever runs Outkey which group to join.']
    : [`came without the claim "${groupsClaim}"`, 'Join a group, or have `groupsClaim` and `scopes` checked.'];
  throw new OutkeyError('permission_denied', `The account ${nameOf(claims)} ${cause}.`, fix);
}

/** The console cannot create a sandbox, so an operator reaches all under its policies, as a shared token does. */
export function personOf(name: string, { tenant, role, policies }: GroupMapping): Actor {
  return { kind: 'person', name, tenant, role, ...(role === 'operator' && { policies }) };
}

export async function requireMappedTenant(tenants: Tenants, tenant: string): Promise<void> {
  await tenants.require(tenant).catch((error: unknown) => {
    if (codeOf(error) !== 'not_found') throw error;
    // That error's own fix may name another tenant.
    const fix = "Ask the host's owner to correct `console.oidc.groups` in config.yaml.";
    throw new OutkeyError('permission_denied', `Your group's tenant ${tenant} does not exist, or was removed.`, fix);
  });
}

/** Without a colon, slash or equals sign, a name cannot pass for a token's, another tenant's or a `sub`. */
function escaped(ascii: string): string {
  return ascii.replace(/[^\w.@+-]/g, (character) => `%${character.charCodeAt(0).toString(16).toUpperCase()}`);
}
