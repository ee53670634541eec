// Sign-in by OpenID Connect. A flow's values are derived from a ticket that only its tab holds, so a sign-in that is
// under way takes no room here, and no stranger can crowd it out or finish it in another browser.
import { createHmac, randomBytes } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { Authority } from '../../../broker/authority.ts';
import type { Actor } from '../../../core/actor.ts';
import type { GroupMapping, OidcConfig } from '../../../core/console-config.ts';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import { DEFAULT_TENANT } from '../../../core/home.ts';
import type { Secret } from '../../../core/secret.ts';
import { mappingOf, nameOf, personOf, requireMappedTenant } from '../../auth/people.ts';
import { isSameToken } from '../../auth/same-token.ts';
import { FailureLimit } from './limits.ts';
import { CALLBACK_PATH, type StartedSignIn } from './protocol.ts';
import { type Flow, OpenIdProvider } from './provider.ts';
import type { Admission } from './sessions.ts';

const TICKET_MS = 10 * 60_000;
/** A ticket that drops out of this list is still of no use, since the provider takes each code once. */
const MAX_SPENT = 10_000;

export interface SignInDeps {
  readonly authority: Pick<Authority, 'auditService' | 'outbound' | 'tenants'>;
  /** Throws while a fleet has a node of an earlier release, which would take a person for the host's owner. */
  requireUpgraded(novelty: string): Promise<void>;
}

export class OpenIdSignIn {
  readonly providerHost: string;
  readonly #config: OidcConfig;
  readonly #deps: SignInDeps;
  readonly #provider: OpenIdProvider;
  readonly #key = randomBytes(32);
  readonly #spent = new LRUCache<string, true>({ max: MAX_SPENT });
  readonly #failures = new FailureLimit();

  constructor(config: OidcConfig, origin: string, deps: SignInDeps) {
    this.providerHost = new URL(config.issuer).hostname;
    this.#config = config;
    this.#deps = deps;
    this.#provider = new OpenIdProvider(config, origin + CALLBACK_PATH, deps.authority.outbound);
  }

  async start(): Promise<StartedSignIn> {
    const ticket = `${Date.now() + TICKET_MS}.${randomBytes(32).toString('base64url')}`;
    return { ticket, url: await this.#provider.authorizationUrl(this.#flowOf(ticket)) };
  }

  /** `address` is the caller's. Resolves once the sign-in is recorded. */
  async finish(ticket: string, callback: URLSearchParams, address: string): Promise<Admission> {
    const flow = this.#flowOf(ticket);
    // Only `start` gives out a ticket's state, so a match also shows that its expiry was not edited.
    if (!isSameToken(callback.get('state') ?? '', flow.state))
      throw startAgain('This sign-in was not started in this tab.');
    if (this.#spent.has(flow.state) || Number.parseInt(ticket, 10) <= Date.now())
      throw startAgain('This sign-in has been used, or took over ten minutes.');
    return this.#failures.attempt(address, () => {
      this.#spent.set(flow.state, true);
      return this.#admit(flow, callback, address);
    });
  }

  async #admit(flow: Flow, callback: URLSearchParams, address: string): Promise<Admission> {
    const { auditService, tenants } = this.#deps.authority;
    const details: Record<string, string> = { iss: this.#config.issuer, address };
    let name = 'anonymous';
    let tenant = DEFAULT_TENANT;
    try {
      const { claims, refreshToken } = await this.#provider.identify(flow, callback);
      name = nameOf(claims);
      details.sub = claims.sub;
      const mapping = mappingOf(claims, this.#config);
      const { group, role } = mapping;
      await requireMappedTenant(tenants, mapping.tenant);
      // The default tenant's auditors must not read of another tenant's people, or why it is suspended.
      tenant = mapping.tenant;
      await tenants.requireActive(tenant);
      await this.#deps.requireUpgraded('sign-in by OpenID Connect');
      const act = { action: 'console.sign-in', actor: name, details: { ...details, group, role } };
      await auditService.record({ tenant, kind: 'admin', ...act });
      const actor = personOf(name, mapping);
      return { actor, recheck: refreshToken && this.#rechecker(actor, mapping, claims.sub, refreshToken) };
    } catch (error) {
      return this.#refuse({ name, tenant }, details, error);
    }
  }

  /** Gives a function that throws once the provider no longer puts the person in the group that decided their role. */
  #rechecker(actor: Actor, mapping: GroupMapping, sub: string, first: Secret): () => Promise<void> {
    let latest = first;
    return async () => {
      try {
        const { claims, refreshToken = latest } = await this.#provider.refresh(sub, latest);
        latest = refreshToken;
        if (mappingOf(claims, this.#config) === mapping) return;
        throw new OutkeyError('permission_denied', "The account's groups have changed.", 'Sign in again.');
      } catch (error) {
        await this.#refuse(actor, { iss: this.#config.issuer, sub }, error);
      }
    };
  }

  async #refuse(
    { name, tenant }: Pick<Actor, 'name' | 'tenant'>,
    details: Record<string, string>,
    error: unknown,
  ): Promise<never> {
    const reason = error instanceof OutkeyError ? messageOf(error) : 'internal';
    const act = { action: 'console.refuse', actor: name, details: { ...details, reason } };
    await this.#deps.authority.auditService.record({ tenant, kind: 'admin', ...act });
    throw error;
  }

  #flowOf(ticket: string): Flow {
    const derive = (use: string): string =>
      createHmac('sha256', this.#key).update(`${use} ${ticket}`).digest('base64url');
    return { state: derive('state'), nonce: derive('nonce'), verifier: derive('verifier') };
  }
}

function startAgain(message: string): OutkeyError {
  return new OutkeyError('unauthenticated', message, 'Sign in again.');
}
