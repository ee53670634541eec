// Stores what overrides sandboxes' policies: the host's guardrails, and each tenant's guardrails, grants and
// revocations.
import type { Transaction } from 'kysely';
import { OutkeyError } from '../../core/errors.ts';
import { DEFAULT_TENANT } from '../../core/home.ts';
import { newId } from '../../core/ids.ts';
import type { PolicyOverrides } from '../policy/layers.ts';
import type { Grant, Policy, PolicyLayer } from '../policy/model.ts';
import type { BrokerStore, Tables } from '../store/tables.ts';
import { EVERY_SANDBOX } from '../store/tenants.ts';
import type { Compiler } from './compiler/compiler.ts';

const MAX_GRANTS = 1000;

/**
 * The row that holds the host owner's guardrails. The first release stored them as the default tenant's, so they stay
 * there: they need no migration, and an older node of a fleet goes on enforcing them.
 */
export const HOST_GUARDRAILS = DEFAULT_TENANT;

/** The row that holds a tenant's own guardrails. No tenant's name has a slash. */
export function ownGuardrails(tenant: string): string {
  return tenant === HOST_GUARDRAILS ? `${tenant}/own` : tenant;
}

/** A revocation of this, in place of a sandbox's id, covers all that work for the subject. No id has a space. */
export function everySandboxOf(subject: string): string {
  return `subject ${subject}`;
}

/** The facts about a sandbox that decide which overrides apply to it. */
export interface PolicyScope extends Pick<PolicyOverrides, 'taints' | 'holdsWrites'> {
  /** The ids of the sandbox's ancestors, followed by its own. */
  readonly lineage: readonly string[];
  readonly narrowing: readonly PolicyLayer[];
  readonly subject?: string | undefined;
}

interface CachedOverrides {
  readonly revision: number;
  readonly guardrails: readonly PolicyLayer[];
  /**
   * The same guardrails under another name, for a tenant that the row is not named after. The name gives them separate
   * counters.
   */
  readonly sharedGuardrails: readonly PolicyLayer[];
  readonly grants: readonly Grant[];
  readonly revoked: ReadonlyMap<string, string>;
}

export class OverrideStore {
  readonly #store: BrokerStore;
  readonly #compiler: Compiler;
  readonly #cache = new Map<string, CachedOverrides>();

  constructor(store: BrokerStore, compiler: Compiler) {
    this.#compiler = compiler;
    this.#store = store;
  }

  /**
   * Is cheap enough to poll. The returned function always answers from the newest state that this process has loaded.
   */
  async load(tenant: string): Promise<(scope: PolicyScope) => PolicyOverrides> {
    const holders = [HOST_GUARDRAILS, ownGuardrails(tenant)];
    for (const row of await this.#store.selectFrom('overlays').selectAll().where('tenant', 'in', holders).execute()) {
      const isNewer = (): boolean => row.revision > (this.#cache.get(row.tenant)?.revision ?? 0);
      if (!isNewer()) continue;
      const fresh = await this.#read(row);
      if (isNewer()) this.#cache.set(row.tenant, fresh);
    }
    return ({ lineage, narrowing, subject, taints, holdsWrites }) => {
      const covering = [EVERY_SANDBOX, ...(subject === undefined ? [] : [everySandboxOf(subject)]), ...lineage];
      const { grants = [], revoked } = this.#cache.get(tenant) ?? {};
      const guardrails = holders.flatMap(
        (holder) => this.#cache.get(holder)?.[holder === tenant ? 'guardrails' : 'sharedGuardrails'] ?? [],
      );
      return {
        layers: [...guardrails, ...narrowing],
        grants: grants.filter(
          ({ sandbox, expiresAt }) => lineage.includes(sandbox) && Date.parse(expiresAt) > Date.now(),
        ),
        revoked: covering.map((id) => revoked?.get(id)).find((reason) => reason !== undefined),
        taints,
        holdsWrites,
      };
    };
  }

  /** Gives the grants of all of a tenant's sandboxes, as `load` last read them. */
  loadedGrants(tenant: string): Grant[] {
    return (this.#cache.get(tenant)?.grants ?? []).filter(({ expiresAt }) => Date.parse(expiresAt) > Date.now());
  }

  /** `holder` is `HOST_GUARDRAILS`, or comes from `ownGuardrails`. */
  async guardrails(holder: string): Promise<string | undefined> {
    const row = await this.#store
      .selectFrom('overlays')
      .select('guardrails')
      .where('tenant', '=', holder)
      .executeTakeFirst();
    return row?.guardrails ?? undefined;
  }

  /**
   * Removes the guardrails if there is no source. Invalid ones leave the old in force. Returns the hash of the text.
   */
  async setGuardrails(holder: string, source: { text: string; file: string } | undefined): Promise<string | undefined> {
    const hash = source && (await this.#compiler.layer(holder, 'guardrails', source, 'tested')).hash;
    await this.#change(holder, (tx) =>
      tx
        .updateTable('overlays')
        .set({ guardrails: source?.text ?? null })
        .where('tenant', '=', holder)
        .execute(),
    );
    return hash;
  }

  /** `policy` is the sandbox's own, which the grant must fit. */
  async grant(tenant: string, policy: Policy, wanted: Omit<Grant, 'id'> & { id?: string }): Promise<Grant> {
    const grant = { id: newId('grant'), ...wanted };
    await this.#compiler.checkGrant(tenant, policy, grant);
    await this.#change(tenant, async (tx) => {
      await tx
        .deleteFrom('grants')
        .where('tenant', '=', tenant)
        .where('expires_at', '<', new Date().toISOString())
        .execute();
      const live = await tx.selectFrom('grants').select('id').where('tenant', '=', tenant).execute();
      if (live.length >= MAX_GRANTS)
        throw new OutkeyError('too_large', `${MAX_GRANTS} grants are in force.`, 'Put what is common into the policy.');
      await tx
        .insertInto('grants')
        .values({ tenant, id: grant.id, body: JSON.stringify(grant), expires_at: grant.expiresAt })
        .execute();
    });
    return grant;
  }

  async withdraw(tenant: string, id: string): Promise<void> {
    await this.#change(tenant, async (tx) => {
      const { numDeletedRows } = await tx
        .deleteFrom('grants')
        .where((where) => where.and({ tenant, id }))
        .executeTakeFirstOrThrow();
      if (numDeletedRows === 0n)
        throw new OutkeyError('not_found', `There is no grant ${id}.`, 'See `outkey grants SANDBOX`.');
    });
  }

  async revoke(tenant: string, sandbox: string, reason: string): Promise<void> {
    await this.#change(tenant, (tx) =>
      tx
        .insertInto('revocations')
        .values({ tenant, sandbox, reason })
        .onConflict((conflict) => conflict.columns(['tenant', 'sandbox']).doUpdateSet({ reason }))
        .execute(),
    );
  }

  async restore(tenant: string, sandbox: string): Promise<void> {
    await this.#change(tenant, async (tx) => {
      const query = tx.deleteFrom('revocations').where((where) => where.and({ tenant, sandbox }));
      if ((await query.executeTakeFirstOrThrow()).numDeletedRows > 0n) return;
      throw new OutkeyError(
        'not_found',
        `${sandbox} itself is not revoked.`,
        'Name what was revoked, which may be an ancestor or the subject.',
      );
    });
  }

  /** The revision rises in the same transaction, so that every process learns of the change. */
  async #change(tenant: string, work: (tx: Transaction<Tables>) => Promise<unknown>): Promise<void> {
    await this.#store.transaction().execute(async (tx) => {
      await tx
        .insertInto('overlays')
        .values({ tenant, revision: 1, guardrails: null })
        .onConflict((conflict) =>
          conflict.column('tenant').doUpdateSet((row) => ({ revision: row('overlays.revision', '+', 1) })),
        )
        .execute();
      await work(tx);
    });
  }

  async #read({ tenant, revision, guardrails }: Tables['overlays']): Promise<CachedOverrides> {
    const grants = await this.#store
      .selectFrom('grants')
      .select('body')
      .where('tenant', '=', tenant)
      .orderBy('id')
      .execute();
    const revocations = await this.#store.selectFrom('revocations').selectAll().where('tenant', '=', tenant).execute();
    const layers =
      guardrails === null
        ? []
        : [await this.#compiler.layer(tenant, 'guardrails', { text: guardrails, file: 'guardrails' }, 'none')];
    const whose = tenant === HOST_GUARDRAILS ? 'host' : 'tenant';
    return {
      revision,
      guardrails: layers,
      sharedGuardrails: layers.map((layer) => ({ ...layer, name: `${whose}/${layer.name}` })),
      grants: grants.map(({ body }) => JSON.parse(body) as Grant),
      revoked: new Map(revocations.map(({ sandbox, reason }) => [sandbox, reason])),
    };
  }
}
