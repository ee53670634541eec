// API authentication over TCP. A token's signature shows that Outkey issued it, and its row that it still stands.
import { errors, jwtVerify, SignJWT } from 'jose';
import { type AdminAction, intentOf, perform } from '../../broker/audit/write/intent.ts';
import type { Authority } from '../../broker/authority.ts';
import { type Actor, holderOf, requireHostOwner, type Role, spansTenants } from '../../core/actor.ts';
import { DatabaseDown, OutkeyError } from '../../core/errors.ts';
import { DEFAULT_TENANT } from '../../core/home.ts';
import { newId } from '../../core/ids.ts';
import type { AccessStore } from '../store/access.ts';
import type { TokenRecord, TokenTrace } from '../store/schema.ts';

const AUDIENCE = 'outkey-api-v1';
const MAX_TOKENS = 10_000;
const REVOKED = 'The token was revoked, or has expired.';

export interface TokenInfo extends Omit<TokenRecord, 'policies' | 'subjects' | 'isSuspended' | 'isShared'> {
  policies: string[];
  subjects: string[];
  suspended: boolean;
  shared: boolean;
}

export interface IssuedToken extends TokenInfo {
  token: string;
  isNewTenant: boolean;
}

interface Revocation {
  tenant: string;
  /** The token and all that descend from it, whether or not they still stood. */
  family: TokenTrace[];
  /** Those of them that stood until now. */
  revoked: TokenInfo[];
}

type Deps = Pick<Authority, 'auditService' | 'signingKey' | 'tenants'>;

interface TokenRequest {
  name: string;
  role: Role;
  policies: string[];
  subjects: string[];
  shared: boolean;
  seconds: number;
}

export class ApiTokens {
  readonly #store: AccessStore;
  readonly #authority: Deps;

  constructor(store: AccessStore, authority: Deps) {
    this.#store = store;
    this.#authority = authority;
  }

  async issue(actor: Actor, { name, role, policies, subjects, shared, seconds }: TokenRequest): Promise<IssuedToken> {
    if ((await this.#store.tokens(actor.tenant)).length >= MAX_TOKENS)
      throw new OutkeyError('too_large', `The tenant has ${MAX_TOKENS} tokens.`, 'Revoke some.');
    if (actor.kind !== 'token') requireHostOwner(actor, 'issue a token that outlasts its caller');
    // A token ends with the one that issued it, or a stolen token could make itself last.
    const issuerEndMs = actor.kind === 'token' ? Date.parse(actor.token.expiresAt) : Infinity;
    const exp = Math.ceil(Math.min(Date.now() + 1000 * seconds, issuerEndMs) / 1000);
    const record = {
      id: newId('tok'),
      tenant: actor.tenant,
      name,
      role,
      policies: JSON.stringify(policies),
      subjects: JSON.stringify(subjects),
      createdBy: actor.name,
      expiresAt: new Date(1000 * exp).toISOString(),
      isSuspended: 0,
      isShared: Number(shared),
    };
    const token = await new SignJWT({ jti: record.id, aud: AUDIENCE, exp })
      .setProtectedHeader({ alg: 'HS256' })
      .sign(await this.#key());
    const isNewTenant = await this.#authority.tenants.ensure(actor.tenant);
    const event = { action: 'token.issue', target: record.id, details: { name, role, until: record.expiresAt } };
    await this.#perform(actor, event, async () => {
      await this.#store.addToken(record);
      // A revocation of the issuer that has already listed its tokens would miss this one.
      if (!actor.token || (await this.#store.token(actor.token.id))) return;
      await this.#store.removeToken(record.id);
      throw unauthenticated(REVOKED);
    });
    return { ...infoOf(record), token, isNewTenant };
  }

  async list({ tenant }: Actor): Promise<TokenInfo[]> {
    return (await this.#store.tokens(tenant)).map(infoOf);
  }

  /** Revokes a token and all that descend from it, or a stolen token could live on in those. This can be called again. */
  async revoke(caller: Actor, id: string): Promise<Revocation> {
    const token = await this.#trace(caller, id);
    const actor = { ...caller, tenant: token.tenant };
    const revocation: Revocation = { tenant: token.tenant, family: [], revoked: [] };
    // Each generation is listed after the one before was revoked, so that none can issue its way out.
    for (let next = [token]; next.length > 0; next = await this.#store.traces('createdBy', next.map(actorNameOf))) {
      revocation.family.push(...next);
      for (const { id: target } of next) {
        const record = await this.#store.token(target);
        if (!record) continue;
        await this.#perform(actor, { action: 'token.revoke', target }, () => this.#store.removeToken(target));
        revocation.revoked.push(infoOf(record));
      }
    }
    return revocation;
  }

  /** Lets a token work again that a restore has suspended. */
  async confirm(caller: Actor, id: string): Promise<void> {
    const { tenant } = await this.#trace(caller, id);
    if (!(await this.#store.token(id))) throw noSuchToken(id);
    await this.#perform({ ...caller, tenant }, { action: 'token.confirm', target: id }, () =>
      this.#store.confirmToken(id),
    );
  }

  /** Gives the caller that an `Authorization` header stands for. */
  async authenticate(authorization: string | undefined): Promise<Actor> {
    const [, jwt] = /^Bearer +([\w.-]{1,2048})$/i.exec(authorization ?? '') ?? [];
    if (jwt === undefined) throw unauthenticated('The call has no token.');
    const checks = { algorithms: ['HS256'], audience: AUDIENCE };
    const { payload } = await jwtVerify(jwt, await this.#key(), checks).catch((error: unknown) => {
      throw unauthenticated(
        error instanceof errors.JWTExpired ? 'The token has expired.' : 'This daemon did not issue that token.',
      );
    });
    return this.actorOf(String(payload.jti));
  }

  /** Gives the caller behind a token whose id it has already proved. */
  async actorOf(id: string): Promise<Actor> {
    const record = await this.#store.token(id);
    if (!record) throw unauthenticated(REVOKED);
    if (record.isSuspended) {
      const message =
        'The token is suspended: a backup was restored, and it may have been revoked since that was taken.';
      throw new OutkeyError('unauthenticated', message, `Have an admin run \`outkey token confirm ${id}\`.`);
    }
    const { tenant, role, policies, subjects, shared, expiresAt } = infoOf(record);
    await this.#authority.tenants.requireActive(tenant);
    const name = actorNameOf(record);
    const reach = role === 'operator' && {
      policies,
      subjects: subjects.length > 0 ? subjects : undefined,
      owner: shared ? undefined : holderOf(name),
    };
    const identity = { tenant, name, role, ...reach };
    return { kind: 'token', ...identity, token: { id, expiresAt } };
  }

  /** While the database is down nothing can be revoked, so only the token's expiry counts. */
  async isStillValid({ id, expiresAt }: { id: string; expiresAt: string }): Promise<boolean> {
    try {
      await this.actorOf(id);
      return true;
    } catch (error) {
      return error instanceof DatabaseDown && Date.parse(expiresAt) > Date.now();
    }
  }

  /** Finds a token that the caller may know of, whether or not it still stands. */
  async #trace(actor: Actor, id: string): Promise<TokenTrace> {
    const [found] = await this.#store.traces('id', [id]);
    if (found && (spansTenants(actor) || found.tenant === actor.tenant)) return found;
    throw noSuchToken(id);
  }

  #perform(actor: Actor, event: AdminAction, work: () => Promise<void>): Promise<void> {
    return perform(this.#authority.auditService, intentOf(actor, event), work);
  }

  /** All tenants share one key, so that nothing in a token is believed before it is verified. */
  #key(): Promise<Buffer> {
    return this.#authority.signingKey(DEFAULT_TENANT, 'api');
  }
}

export function actorNameOf({ name, id }: Pick<TokenRecord, 'name' | 'id'>): string {
  return `token:${name}:${id}`;
}

export function noSuchToken(id: string): OutkeyError {
  return new OutkeyError('not_found', `There is no token ${id}.`, 'See `outkey token list`.');
}

function infoOf({ policies, subjects, isSuspended, isShared, ...record }: TokenRecord): TokenInfo {
  const flags = { suspended: isSuspended === 1, shared: isShared === 1 };
  return {
    ...record,
    policies: JSON.parse(policies) as string[],
    subjects: JSON.parse(subjects) as string[],
    ...flags,
  };
}

function unauthenticated(message: string): OutkeyError {
  return new OutkeyError(
    'unauthenticated',
    message,
    'Send `Authorization: Bearer TOKEN`, with one from `outkey token create`.',
  );
}
