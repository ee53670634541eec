import { randomBytes } from 'node:crypto';
import type { Config } from '../../core/config.ts';
import type { Database } from '../../core/database.ts';
import { OutkeyError } from '../../core/errors.ts';
import type { Home } from '../../core/home.ts';
import type { Kms } from '../../core/kms/kms.ts';
import { LocalKms } from '../../core/kms/local.ts';
import { openKms } from '../../core/kms/open.ts';
import { hostMatches } from '../policy/host.ts';
import type { Policy } from '../policy/model.ts';
import { Sources } from '../sources/sources.ts';
import type { Identity } from '../tls/certificates.ts';
import { CertificateAuthorities } from './ca.ts';
import { Keys } from './keys.ts';
import { Policies } from './policies.ts';
import { type SecretInfo, Secrets } from './secrets.ts';
import { openStore, type Store } from './tables.ts';

/** Everything that workers share: keys, secrets, policies and certificate authorities. Only it talks to the KMS. */
export class Authority {
  readonly keys: Keys;
  readonly secrets: Secrets;
  readonly policies: Policies;
  readonly #store: Store;
  readonly #authorities: CertificateAuthorities;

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
    return new Authority(
      home,
      await openStore(database),
      await openKms(config.kms),
      previous,
      new Sources(config.sources),
    );
  }

  private constructor(home: Home, store: Store, kms: Kms, previous: Kms | undefined, sources: Sources) {
    this.#store = store;
    this.keys = new Keys(store, kms, previous);
    this.policies = new Policies(store);
    this.#authorities = new CertificateAuthorities(store, this.keys, new LocalKms(home.issuerKey));
    // Storing a secret needs the KMS anyway. Making the CA then lets a later outage be reported over TLS.
    this.secrets = new Secrets(store, this.keys, sources, (tenant) => this.issuer(tenant));
  }

  /** The root that a guest must trust, as PEM. It never changes. */
  caCertificate(tenant: string): Promise<string> {
    return this.#authorities.rootCertificate(tenant);
  }

  issuer(tenant: string): Promise<Identity> {
    return this.#authorities.issuer(tenant);
  }

  /** Throws `missing_secret` unless every secret of the policy is set and may go where it is sent. Needs no KMS. */
  async checkSecrets(tenant: string, policy: Policy): Promise<void> {
    const stored = await this.#secretsOf(tenant);
    const missing = [...new Set(policy.credentials.map(({ secret }) => secret))].filter((name) => !stored.has(name));
    if (missing.length > 0) {
      throw new OutkeyError(
        'missing_secret',
        `The policy "${policy.name}" needs ${missing.length === 1 ? 'a secret that is' : 'secrets that are'} not set: ${missing.join(', ')}.`,
        missing.map((name) => `echo "$KEY" | outkey secret set ${name}`).join('; '),
      );
    }
    for (const credential of policy.credentials) {
      const sealed = stored.get(credential.secret)?.hosts ?? [];
      const beyond = credential.hosts.find((host) => !sealed.some((pattern) => hostMatches(pattern, host)));
      if (sealed.length === 0 || beyond === undefined) continue;
      throw new OutkeyError(
        'missing_secret',
        `The policy "${policy.name}" sends the secret "${credential.secret}" to ${beyond}, but it is sealed to ${sealed.join(', ')}.`,
        'Narrow the rule, or set the secret again with a --host for each destination.',
      );
    }
  }

  /** The placeholders that a guest under this policy finds, by variable. A secret that is not set has none. Needs no KMS. */
  async environment(tenant: string, policy: Policy): Promise<Record<string, string>> {
    const stored = await this.#secretsOf(tenant);
    const entries = policy.credentials.flatMap(({ env, secret }) => {
      const placeholder = stored.get(secret)?.placeholder;
      return placeholder === undefined ? [] : env.map((variable) => [variable, placeholder]);
    });
    return Object.fromEntries(entries);
  }

  /** Records that a chain exists before its file does, so that a deleted file shows. */
  async registerAuditChain(): Promise<string> {
    const now = new Date().toISOString();
    const id = `${now.replace(/[-:.]/g, '')}-${randomBytes(4).toString('hex')}`;
    await this.#store.insertInto('audit_chains').values({ id, opened_at: now }).execute();
    return id;
  }

  async #secretsOf(tenant: string): Promise<Map<string, SecretInfo>> {
    return new Map((await this.secrets.list(tenant)).map((secret) => [secret.name, secret]));
  }
}
