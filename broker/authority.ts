import type { Config } from '../core/config.ts';
import type { Database } from '../core/database.ts';
import { homeId } from '../core/home-id.ts';
import { DEFAULT_TENANT, type Home } from '../core/home.ts';
import type { Kms } from '../core/kms/kms.ts';
import { LocalKms } from '../core/kms/local.ts';
import { openKms } from '../core/kms/open.ts';
import { Secret } from '../core/secret.ts';
import { Approvals } from './access/approvals.ts';
import { Compiler } from './access/compiler/compiler.ts';
import { pruneUsage } from './access/counters.ts';
import { LimitUsage } from './access/limit-usage.ts';
import { OverrideStore } from './access/overrides.ts';
import { Policies } from './access/policies.ts';
import { type LimitExceeded, type Share, reserve } from './access/rate-limits.ts';
import { pruneWorkloadTaints, WorkloadTaints } from './access/taint-store.ts';
import { TokenBudgets } from './access/token-budgets.ts';
import { PendingConsents } from './access/pending-consents.ts';
import { AuditArchive } from './audit/archive/audit-archive.ts';
import { AuditService } from './audit/service.ts';
import { Chains } from './audit/sign/chains.ts';
import { guestValuesOf } from './mint/guest-values.ts';
import { Lapses } from './mint/lapses.ts';
import type { GuestValues } from './mint/minter.ts';
import { RefreshTokens } from './mint/refresh-tokens.ts';
import { TokenStore } from './mint/token-store.ts';
import { type TokenOrder, Tokens } from './mint/tokens.ts';
import { Outbound } from './outbound.ts';
import { CertificateAuthorities } from './pki/ca.ts';
import { secretsOf, subjectSecretOf } from './policy/credentials.ts';
import type { Limit, Policy } from './policy/model.ts';
import { Keys } from './secrets/keys.ts';
import { EncryptedObjectStore } from './secrets/object-store.ts';
import { secretIdOf } from './secrets/policy-secrets.ts';
import type { SecretId } from './secrets/secret-id.ts';
import { type CredentialLease, Secrets } from './secrets/secrets.ts';
import { signingKey } from './secrets/signing-keys.ts';
import { Sources } from './secrets/sources/sources.ts';
import { Subjects } from './secrets/subjects.ts';
import { takeLock } from './store/locks.ts';
import { type RequireUpgraded, requireUpgraded } from './store/nodes.ts';
import { type BrokerStore, openBrokerStore } from './store/tables.ts';
import { Tenants } from './store/tenants.ts';

/** The trusted side of the broker, which all workers share: keys, secrets, policies and CAs. Only it calls the KMS. */
export class Authority {
  readonly requireUpgraded: RequireUpgraded = (novelty) => requireUpgraded(this.#store, novelty);
  readonly compiler = new Compiler(this.requireUpgraded);
  readonly keys: Keys;
  readonly secrets: Secrets;
  readonly subjects: Subjects;
  readonly policies: Policies;
  readonly tokens: Tokens;
  readonly refreshTokens: RefreshTokens;
  readonly pendingConsents: PendingConsents;
  readonly overrides: OverrideStore;
  readonly approvals: Approvals;
  readonly tokenBudgets: TokenBudgets;
  readonly limitUsage: LimitUsage;
  readonly tenants: Tenants;
  readonly auditService: AuditService;
  readonly outbound: Outbound;
  readonly certificateAuthorities: CertificateAuthorities;
  /** Only a fleet has a bucket. */
  readonly objects: EncryptedObjectStore | undefined;
  readonly #store: BrokerStore;

  /** Succeeds while the KMS is down. The caller keeps ownership of `database`. */
  static async open({
    home,
    config,
    database,
  }: {
    home: Home;
    config: Config;
    database: Database;
  }): Promise<Authority> {
    const previous = config.previousKms && (await openKms(config.previousKms));
    return new Authority(home, config, await openBrokerStore(database), await openKms(config.kms), previous);
  }

  private constructor(home: Home, config: Config, store: BrokerStore, kms: Kms, previous: Kms | undefined) {
    this.#store = store;
    this.keys = new Keys(store, kms, previous);
    this.policies = new Policies(store, this.compiler);
    this.objects = config.fleet && new EncryptedObjectStore(config.fleet, store, this.keys);
    const archive = this.objects && new AuditArchive(store, this.objects, { writer: homeId(home), folder: home.audit });
    this.certificateAuthorities = new CertificateAuthorities(
      store,
      this.keys,
      new LocalKms(home.issuerKey),
      archive?.writer,
    );
    this.secrets = new Secrets(store, this.keys, new Sources(config.sources), {
      // Storing a secret needs the KMS anyway. Making the CA then lets a later outage be reported over TLS.
      prepareTenant: (tenant) => this.certificateAuthorities.issuer({ tenant }),
      requireUpgraded: this.requireUpgraded,
    });
    this.limitUsage = new LimitUsage(store);
    this.overrides = new OverrideStore(store, this.compiler);
    this.tenants = new Tenants(store);
    this.approvals = new Approvals(store, config.approvals);
    this.tokenBudgets = new TokenBudgets(store);
    this.auditService = new AuditService(
      new Chains(store, home.audit, () => this.signingKey(DEFAULT_TENANT, 'audit'), archive),
      config.audit.rotateMiB,
    );
    this.subjects = new Subjects(store);
    this.pendingConsents = new PendingConsents(store, this.keys);
    this.refreshTokens = new RefreshTokens(store, this.keys, { folder: home.rotations, node: archive?.writer });
    const { secrets, refreshTokens, auditService } = this;
    const lapses = new Lapses(store, auditService);
    this.outbound = new Outbound({ store, config, secrets, lapses, auditService });
    this.tokens = new Tokens({
      ...{ store, secrets, refreshTokens, lapses },
      stored: new TokenStore(store, this.keys),
      callIssuer: (call) => this.outbound.callIssuer(call),
    });
  }

  /** The root that a new guest must trust, as PEM. */
  async caCertificate(tenant: string): Promise<string> {
    return (await this.certificateAuthorities.currentRoot(tenant)).certificate;
  }

  /**
   * Returns what a guest under this policy finds in place of keys. A shared secret that is not set is left out. It
   * needs no KMS.
   */
  async guestValues(tenant: string, policy: Policy): Promise<Required<GuestValues>> {
    const shared = new Map((await this.secrets.list({ tenant })).map(({ name, placeholder }) => [name, placeholder]));
    const hasSubjects = policy.credentials.some(({ perSubject }) => perSubject);
    const everyones = new Map(hasSubjects ? Object.entries(await this.secrets.placeholders(tenant)) : []);
    const all = { env: {}, files: {} };
    for (const credential of policy.credentials) {
      const { secret } = credential;
      const placeholder = (secret === subjectSecretOf(credential) ? everyones : shared).get(secret);
      if (placeholder === undefined) continue;
      for (const { env, files } of await guestValuesOf(this.#store, tenant, credential, placeholder)) {
        Object.assign(all.env, env);
        Object.assign(all.files, files);
      }
    }
    return all;
  }

  async leaseSecret(id: SecretId): Promise<CredentialLease | undefined> {
    const { tenant, name } = id;
    const secret = await this.secrets.open(id);
    const isFirstValue = secret?.version === 1 && secret.source === null;
    const retired = isFirstValue ? [] : await this.secrets.retired.list(id);
    if (secret) {
      const { version, placeholder, value, hosts } = secret;
      return { name, version, placeholder, value, retired, hostAllowLists: [{ hosts }] };
    }
    const placeholder = retired.length > 0 ? (await this.secrets.placeholders(tenant))[name] : undefined;
    if (placeholder === undefined) return undefined;
    return { name, version: 0, placeholder, value: new Secret(''), retired, hostAllowLists: [] };
  }

  async leaseToken(order: TokenOrder, { mayMint }: { mayMint: boolean }): Promise<CredentialLease | undefined> {
    const { attribution, credential } = order;
    const token = await (mayMint ? this.tokens.current(order) : this.tokens.last(order));
    const ids = secretsOf(credential).flatMap((name) => secretIdOf(attribution, credential, name) ?? []);
    const stored = (await Promise.all(ids.map((id) => this.secrets.describe(id)))).filter((each) => each !== undefined);
    const secret = stored.find(({ name }) => name === credential.secret);
    if (!token || !secret) return undefined;
    const { name, version, placeholder } = secret;
    return {
      ...{ name, version, placeholder },
      value: token.value,
      retired: token.retired.map(({ value }) => value),
      ...(mayMint && { usableUntil: token.renewAt }),
      hostAllowLists: stored.map(({ hosts }) => ({ hosts })),
    };
  }

  signingKey(tenant: string, purpose: 'workloads' | 'audit' | 'api' | 'e2b' | 'nodes'): Promise<Buffer> {
    return signingKey(this.#store, this.keys, { tenant, purpose });
  }

  reserve(tenant: string, limits: readonly Limit[], wanted: number): Promise<LimitExceeded | Share> {
    return reserve(this.#store, tenant, limits, { wanted });
  }

  workloadTaints(tenant: string, workload: { id: string; expiresAt: number }): WorkloadTaints {
    return new WorkloadTaints(this.#store, tenant, workload);
  }

  /** Deletes what has expired: earlier values of secrets, consents, approvals, workloads' taints and counters. */
  async prune(): Promise<void> {
    await this.secrets.retired.prune();
    await this.pendingConsents.prune();
    await this.approvals.prune();
    await pruneWorkloadTaints(this.#store);
    await pruneUsage(this.#store);
  }

  /** Waits until no other process that shares the store holds this name. The returned function releases it. */
  lock(tenant: string, name: string): Promise<() => Promise<void>> {
    return takeLock(this.#store, { tenant, name });
  }
}
