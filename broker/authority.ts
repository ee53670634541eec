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
import { OverrideStore } from './access/overrides.ts';
import { Policies } from './access/policies.ts';
import { type LimitExceeded, type Share, pruneUsage, reserve } from './access/rate-limits.ts';
import { AuditArchive } from './audit/archive/audit-archive.ts';
import { AuditService } from './audit/service.ts';
import { Chains } from './audit/sign/chains.ts';
import { guestValuesOf } from './mint/guest-values.ts';
import type { GuestValues } from './mint/minter.ts';
import { TokenStore } from './mint/token-store.ts';
import { type TokenOrder, Tokens } from './mint/tokens.ts';
import { Outbound } from './outbound.ts';
import { trustOf } from './pki/borrowed-root.ts';
import { CertificateAuthorities } from './pki/ca.ts';
import type { Identity } from './pki/certificates.ts';
import { secretsOf } from './policy/credentials.ts';
import type { Limit, Policy } from './policy/model.ts';
import { Keys } from './secrets/keys.ts';
import { EncryptedObjectStore } from './secrets/object-store.ts';
import { checkSecrets } from './secrets/sealed-hosts.ts';
import { type CredentialLease, type SecretInfo, Secrets } from './secrets/secrets.ts';
import { signingKey } from './secrets/signing-keys.ts';
import { Sources } from './secrets/sources/sources.ts';
import { takeLock } from './store/locks.ts';
import { type BrokerStore, openBrokerStore } from './store/tables.ts';
import { Tenants } from './store/tenants.ts';

/** The trusted side of the broker, which all workers share: keys, secrets, policies and CAs. Only it calls the KMS. */
export class Authority {
  readonly compiler = new Compiler();
  readonly keys: Keys;
  readonly secrets: Secrets;
  readonly policies: Policies;
  readonly tokens: Tokens;
  readonly overrides: OverrideStore;
  readonly approvals: Approvals;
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
    // Storing a secret needs the KMS anyway. Making the CA then lets a later outage be reported over TLS.
    this.secrets = new Secrets(store, this.keys, new Sources(config.sources), (tenant) => this.issuer(tenant));
    this.overrides = new OverrideStore(store, this.compiler);
    this.tenants = new Tenants(store);
    this.approvals = new Approvals(store, config.approvals);
    this.auditService = new AuditService(
      new Chains(store, home.audit, () => this.signingKey(DEFAULT_TENANT, 'audit'), archive),
      config.audit.rotateMiB,
    );
    this.outbound = new Outbound({ store, config, secrets: this.secrets, auditService: this.auditService });
    this.tokens = new Tokens({
      store,
      stored: new TokenStore(store, this.keys),
      secrets: this.secrets,
      callIssuer: (call) => this.outbound.callIssuer(call),
    });
  }

  /** The root that a new guest must trust, as PEM. */
  async caCertificate(tenant: string): Promise<string> {
    return (await this.certificateAuthorities.currentRoot(tenant)).certificate;
  }

  issuer(tenant: string, root?: string): Promise<Identity> {
    return this.certificateAuthorities.issuer(trustOf(tenant, root));
  }

  /** Throws `missing_secret` unless every secret of the policy is set and may go where it is sent. It needs no KMS. */
  async checkSecrets(tenant: string, policy: Policy): Promise<void> {
    checkSecrets(policy, await this.#secretsOf(tenant));
  }

  /**
   * Returns what a guest under this policy finds in place of keys. A secret that is not set is left out. It needs no
   * KMS.
   */
  async guestValues(tenant: string, policy: Policy): Promise<Required<GuestValues>> {
    const stored = await this.#secretsOf(tenant);
    const all = { env: {}, files: {} };
    for (const credential of policy.credentials) {
      const placeholder = stored.get(credential.secret)?.placeholder;
      if (placeholder === undefined) continue;
      for (const { env, files } of await guestValuesOf(this.#store, tenant, credential, placeholder)) {
        Object.assign(all.env, env);
        Object.assign(all.files, files);
      }
    }
    return all;
  }

  async leaseSecret(tenant: string, name: string): Promise<CredentialLease | undefined> {
    const secret = await this.secrets.open(tenant, name);
    const isFirstValue = secret?.version === 1 && secret.source === null;
    const retired = isFirstValue ? [] : await this.secrets.retired.list({ tenant, name });
    if (secret) return { ...secret, retired, hostAllowLists: [{ hosts: secret.hosts }] };
    const placeholder = retired.length > 0 ? (await this.secrets.placeholders(tenant))[name] : undefined;
    if (placeholder === undefined) return undefined;
    return { name, version: 0, placeholder, value: new Secret(''), retired, hostAllowLists: [] };
  }

  async leaseToken(order: TokenOrder, { mayMint }: { mayMint: boolean }): Promise<CredentialLease | undefined> {
    const token = await (mayMint ? this.tokens.current(order) : this.tokens.last(order));
    const stored = await this.#secretsOf(order.subject.tenant);
    const secret = stored.get(order.credential.secret);
    if (!token || !secret) return undefined;
    const hostAllowLists = secretsOf(order.credential).flatMap((name) => stored.get(name) ?? []);
    return {
      ...secret,
      value: token.value,
      retired: token.retired.map(({ value }) => value),
      ...(mayMint && { usableUntil: token.renewAt }),
      hostAllowLists,
    };
  }

  signingKey(tenant: string, purpose: 'workloads' | 'audit' | 'api' | 'e2b' | 'nodes'): Promise<Buffer> {
    return signingKey(this.#store, this.keys, { tenant, purpose });
  }

  reserve(tenant: string, limits: readonly Limit[], wanted = 1): Promise<LimitExceeded | Share> {
    return reserve(this.#store, tenant, limits, { wanted });
  }

  /** Deletes the earlier values of secrets whose time is up, and the counters whose period is over. */
  async prune(): Promise<void> {
    await this.secrets.retired.prune();
    await pruneUsage(this.#store);
  }

  /** Waits until no other process that shares the store holds this name. The returned function releases it. */
  lock(tenant: string, name: string): Promise<() => Promise<void>> {
    return takeLock(this.#store, { tenant, name });
  }

  async #secretsOf(tenant: string): Promise<Map<string, SecretInfo>> {
    return new Map((await this.secrets.list(tenant)).map((secret) => [secret.name, secret]));
  }
}
