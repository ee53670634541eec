import { LRUCache } from 'lru-cache';
import { codeOf, OutkeyError } from '../../core/errors.ts';
import { Secret } from '../../core/secret.ts';
import type { Attribution } from '../audit/record.ts';
import { refreshTokenOf, secretsOf } from '../policy/credentials.ts';
import type { Mint } from '../policy/mint-kinds.ts';
import type { Credential, Policy } from '../policy/model.ts';
import { attemptOf, commandToSet, consentLapsed, isRefused, noSubject, secretIdOf } from '../secrets/policy-secrets.ts';
import { MAX_RETIRED } from '../secrets/retired-secrets.ts';
import { rowKeyOf, type SecretId } from '../secrets/secret-id.ts';
import type { OpenSecret } from '../secrets/secret-rows.ts';
import type { Secrets } from '../secrets/secrets.ts';
import { withLock } from '../store/locks.ts';
import type { BrokerStore } from '../store/tables.ts';
import type { Lapses } from './lapses.ts';
import { Lapsed, type Token } from './minter.ts';
import type { RefreshTokens } from './refresh-tokens.ts';
import type { StoredToken, TokenId, TokenStore } from './token-store.ts';

/** A token is renewed this long before it expires, or after three quarters of a short life. */
const RENEW_BEFORE_MS = 300_000;
/** Guests' retries must not become a flood at the token endpoint. */
const RETRY_AFTER_MS = 2000;
const MIN_AGE_TO_INVALIDATE_MS = 30_000;

/** A credential, and the sandbox on whose behalf its token is wanted. */
export interface TokenOrder {
  readonly attribution: Attribution;
  readonly policy: Policy;
  readonly credential: Credential & { readonly mint: Mint };
}

type OpenSecrets = ReadonlyMap<string, OpenSecret>;

export interface IssuerCall {
  readonly order: TokenOrder;
  readonly secrets: OpenSecrets;
  /** Stores the refresh token that the reply brought. */
  rotate(next: Secret): Promise<void>;
}

interface Parts {
  readonly store: BrokerStore;
  readonly stored: TokenStore;
  readonly secrets: Secrets;
  readonly refreshTokens: RefreshTokens;
  readonly lapses: Lapses;
  readonly callIssuer: (call: IssuerCall) => Promise<Token>;
}

/** Keeps one live token for each minted credential and subject, however many workers, brokers and branches ask at once. */
export class Tokens {
  readonly #parts: Parts;
  readonly #renewals = new Map<string, Promise<StoredToken>>();
  readonly #failures = new LRUCache<string, { error: unknown }>({ max: 1000, ttl: RETRY_AFTER_MS });

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  /** Returns the last token that was minted, even if it has expired. */
  async last(order: TokenOrder): Promise<StoredToken | undefined> {
    if (order.credential.perSubject && order.attribution.subject === undefined) return undefined;
    return this.#parts.stored.read(idOf(order));
  }

  /** Returns a token that may be used until its `renewAt`, and mints one if need be. */
  async current(order: TokenOrder): Promise<StoredToken> {
    const versions = versionsOf(await this.#secretsFor(order));
    const last = await this.last(order);
    const usable = last?.versions === versions ? last : undefined;
    if (usable && Date.now() < usable.renewAt) return usable;
    try {
      return await this.#renewOnce(order, versions);
    } catch (error) {
      const isOver = codeOf(error) === 'consent_lapsed';
      if (usable && !isOver && Date.now() < usable.expiresAt) return { ...usable, renewAt: usable.expiresAt };
      throw error;
    }
  }

  /** Forces a renewal after the origin answered 401, as it would to a token that was revoked early. */
  async invalidateToken(order: TokenOrder): Promise<void> {
    await this.#locked(order, async () => {
      const last = await this.last(order);
      if (!last || last.renewAt === 0 || Date.now() - last.mintedAt < MIN_AGE_TO_INVALIDATE_MS) return;
      await this.#parts.stored.write(idOf(order), { ...last, renewAt: 0 });
    });
  }

  /** Resolves once no renewal is under way, so that a process which stops drops no rotated refresh token. */
  async settled(): Promise<void> {
    await Promise.allSettled(this.#renewals.values());
  }

  #renewOnce(order: TokenOrder, versions: string): Promise<StoredToken> {
    const key = JSON.stringify([idOf(order), versions]);
    // This key leaves out the versions, which a failed call can change by rotating the refresh token.
    const failureKey = JSON.stringify(idOf(order));
    const failure = this.#failures.get(failureKey);
    if (failure) return Promise.reject(failure.error);
    let renewal = this.#renewals.get(key);
    if (!renewal) {
      renewal = this.#locked(order, () => this.#renew(order));
      this.#renewals.set(key, renewal);
      void renewal
        // A lapse is in the store, and must end the moment that the user has connected again.
        .catch((error: unknown) => codeOf(error) === 'consent_lapsed' || this.#failures.set(failureKey, { error }))
        .finally(() => this.#renewals.delete(key));
    }
    return renewal;
  }

  async #renew(order: TokenOrder): Promise<StoredToken> {
    const refreshToken = refreshTokenOf(order.credential);
    if (refreshToken) await this.#parts.refreshTokens.saveRotated(secretIdFor(order, refreshToken));
    // The secrets are read again, since whoever held the lock may have renewed the token, and spent the refresh token.
    const secrets = await this.#secretsFor(order);
    const last = await this.last(order);
    if (last?.versions === versionsOf(secrets) && Date.now() < last.renewAt) return last;

    const mintedAt = Date.now();
    const { value, lifetimeMs } = await this.#buy(order, secrets, last);
    const expiresAt = mintedAt + lifetimeMs;
    const renewAt = expiresAt - Math.min(RENEW_BEFORE_MS, lifetimeMs / 4);
    const token = {
      value: new Secret(value),
      retired: last ? retiredAfter(last).filter((each) => each.value.reveal() !== value) : [],
      versions: versionsOf(secrets),
      mintedAt,
      renewAt,
      expiresAt,
    };
    await this.#parts.stored.write(idOf(order), token);
    // A subject that was removed meanwhile must leave no token behind.
    const own = [...secrets.values()].find(({ subject }) => subject !== undefined);
    if (own && !(await this.#parts.secrets.describe(own))) await this.#parts.stored.remove(idOf(order));
    return token;
  }

  /** If the refresh token rotates, this updates `secrets` to match. */
  async #buy(order: TokenOrder, secrets: Map<string, OpenSecret>, last: StoredToken | undefined): Promise<Token> {
    const { callIssuer, lapses, refreshTokens, stored } = this.#parts;
    const { policy, credential } = order;
    const spent = secrets.get(refreshTokenOf(credential) ?? '');
    if (!spent) return callIssuer({ order, secrets, rotate: async () => {} });
    const [before, attempt] = [versionsOf(secrets), attemptOf(credential, [...secrets.values()])];
    async function adopt(next: OpenSecret | undefined): Promise<void> {
      if (!next) return;
      secrets.set(next.name, next);
      // The last token stays in use until it expires, in case this reply holds no new one.
      if (last?.versions === before) await stored.write(idOf(order), { ...last, versions: versionsOf(secrets) });
    }
    try {
      const token = await refreshTokens.spend(spent, (rotate) =>
        callIssuer({ order, secrets, rotate: (next) => rotate(next).then(adopt) }),
      );
      if (spent.lapse) await lapses.clear(spent);
      return token;
    } catch (error) {
      if (!(error instanceof Lapsed)) throw error;
      await lapses.note(spent, { policy: policy.name, credential: credential.name, attempt });
      throw consentLapsed(policy, credential, spent);
    }
  }

  /** Credentials that share a refresh token share a lock, so that only one spends it. */
  #locked<Result>(order: TokenOrder, work: () => Promise<Result>): Promise<Result> {
    const { source, ...owner } = idOf(order);
    return withLock(this.#parts.store, rowKeyOf({ ...owner, name: refreshTokenOf(order.credential) ?? source }), work);
  }

  async #secretsFor(order: TokenOrder): Promise<Map<string, OpenSecret>> {
    const { policy, credential } = order;
    const open = async (name: string): Promise<[string, OpenSecret]> => {
      const id = secretIdFor(order, name);
      const secret = await this.#parts.secrets.open(id);
      if (secret) return [name, secret];
      const message = `The secret "${name}" is not set${id.subject === undefined ? '' : ' for this user'}.`;
      throw new OutkeyError(
        'missing_secret',
        message,
        `Ask the operator to run: ${commandToSet(policy, credential, id)}`,
      );
    };
    const secrets = new Map(await Promise.all(secretsOf(credential).map(open)));
    const userToken = secrets.get(refreshTokenOf(credential) ?? '');
    if (userToken?.lapse && isRefused(userToken, attemptOf(credential, [...secrets.values()])))
      throw consentLapsed(policy, credential, userToken);
    return secrets;
  }
}

function secretIdFor({ attribution, policy, credential }: TokenOrder, name: string): SecretId {
  const id = secretIdOf(attribution, credential, name);
  if (!id) throw noSubject(policy, credential);
  return id;
}

/** A guest can force renewals by provoking a 401, so the tokens before the last may be valid too. */
function retiredAfter({ value, expiresAt, retired }: StoredToken): StoredToken['retired'] {
  return [{ value, expiresAt }, ...retired.filter((each) => each.expiresAt > Date.now())].slice(0, MAX_RETIRED);
}

function idOf({ attribution: { tenant, subject }, policy, credential }: TokenOrder): TokenId {
  const { source, perSubject } = credential;
  if (perSubject && subject === undefined) throw noSubject(policy, credential);
  return { tenant, source, subject: perSubject ? subject : undefined };
}

function versionsOf(secrets: OpenSecrets): string {
  return [...secrets.values()].map(({ name, version }) => `${name}@${version}`).join();
}
