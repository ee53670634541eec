// What the host's owner does to tenants. Each method checks its caller, makes the change and records it.
import type { Authority } from '../../broker/authority.ts';
import { EVERY_SANDBOX, type Tenant } from '../../broker/store/tenants.ts';
import { type Actor, requireHostOwner } from '../../core/actor.ts';
import { codeOf, invalidInput, OutkeyError } from '../../core/errors.ts';
import { DEFAULT_TENANT } from '../../core/home.ts';
import type { Lifetimes, Quotas } from '../../core/tenant.ts';
import type { Needs } from '../sandbox/deps.ts';
import type { Directory } from '../sandbox/ownership.ts';
import type { SandboxService } from '../sandbox/service.ts';
import { type Holdings, NO_HOLDINGS } from '../sandbox/tenancy.ts';
import type { AccessStore } from '../store/access.ts';

const COUNTED = ['secrets', 'policies', 'templates', 'tokens'] as const;

export interface TenantInfo extends Tenant {
  readonly holds: Holdings & Record<(typeof COUNTED)[number], number>;
}

/** Null removes a setting, and one that is left out stays. */
type Changes<Settings> = { [Key in keyof Settings]?: number | null | undefined };

export interface TenantChanges {
  readonly quotas?: Changes<Quotas> | undefined;
  readonly lifetimes?: Changes<Lifetimes> | undefined;
}

type Deps = Needs<'audit' | 'namedTemplates' | 'network' | 'tenancy'> & {
  authority: Pick<Authority, 'keys' | 'lock' | 'overrides' | 'tenants'>;
  access: AccessStore;
  directory: Pick<Directory, 'broadcastChange'>;
  sandboxes: SandboxService;
  /** Throws while a node of an earlier release runs, which would not enforce this. */
  requireUpgraded(novelty: string): Promise<void>;
  /** Releases what a fleet's bucket has of the tenant's templates. */
  releaseTemplates(tenant: string): Promise<void> | undefined;
};

export class TenantService {
  readonly #deps: Deps;

  constructor(deps: Deps) {
    this.#deps = deps;
  }

  /** Gives the caller within a tenant that it names. Only the host's owner may name another than its own. */
  async enter(actor: Actor, tenant: string, { mayBeNew = false, evenIfRemoved = false } = {}): Promise<Actor> {
    if (tenant !== actor.tenant) requireHostOwner(actor, 'reach into another tenant');
    if (actor.kind !== 'owner') return actor;
    if (!mayBeNew) await this.#deps.authority.tenants.require(tenant, { evenIfRemoved });
    return { ...actor, tenant, isTenantNamed: true };
  }

  async list(actor: Actor): Promise<TenantInfo[]> {
    requireHostOwner(actor, 'list tenants');
    const { authority, tenancy } = this.#deps;
    const holdings = await tenancy.holdings();
    const [secrets, policies, templates, tokens] = await Promise.all(
      COUNTED.map((each) => authority.tenants.counts(each)),
    );
    return (await authority.tenants.list()).map((tenant) => {
      const of = (counts: Map<string, number> | undefined): number => counts?.get(tenant.name) ?? 0;
      const counted = { secrets: of(secrets), policies: of(policies), templates: of(templates), tokens: of(tokens) };
      return { ...tenant, holds: { ...(holdings.get(tenant.name) ?? NO_HOLDINGS), ...counted } };
    });
  }

  async get(actor: Actor, name: string): Promise<TenantInfo> {
    await this.enter(actor, name);
    return (await this.list(actor)).find((tenant) => tenant.name === name) as TenantInfo;
  }

  async create(caller: Actor, name: string, changes: TenantChanges): Promise<TenantInfo> {
    requireHostOwner(caller, 'create a tenant');
    requireConsistent(changed<Lifetimes>({}, changes.lifetimes));
    await this.#requireEnforced(changes);
    if (!(await this.#deps.authority.tenants.ensure(name)))
      throw new OutkeyError('conflict', `The tenant ${name} exists.`, 'Change it with `outkey tenant set`.');
    return this.#configure(caller, name, changes, 'tenant.create');
  }

  /** Sandboxes that exist keep their lifetimes, and run on even above a new quota. */
  async set(caller: Actor, name: string, changes: TenantChanges): Promise<TenantInfo> {
    requireHostOwner(caller, 'change a tenant');
    await this.#requireEnforced(changes);
    return this.#configure(caller, name, changes, 'tenant.set');
  }

  /** Once this resolves, the tenant's tokens are refused and its sandboxes have no network. Each is then paused. */
  async suspend(caller: Actor, name: string, reason: string): Promise<TenantInfo> {
    const actor = await this.#enterOther(caller, name, 'suspend');
    await this.#deps.requireUpgraded('suspension');
    await this.#deps.audit.performAdmin(actor, { action: 'tenant.suspend', target: name, details: { reason } }, () =>
      this.#cutOff(name, reason),
    );
    return this.get(caller, name);
  }

  /** Its sandboxes stay paused until a call wakes them. */
  async resume(caller: Actor, name: string): Promise<TenantInfo> {
    const actor = await this.#enterOther(caller, name, 'resume');
    const { audit, authority } = this.#deps;
    if (!(await authority.tenants.suspensions(name)).has(name))
      throw new OutkeyError('conflict', `The tenant ${name} is not suspended.`, 'See `outkey tenant ls`.');
    await audit.performAdmin(actor, { action: 'tenant.resume', target: name }, () =>
      authority.overrides.restore(name, EVERY_SANDBOX),
    );
    await this.#enforce(name);
    return this.get(caller, name);
  }

  /** The tenant's audit records and usage stay. After a failure it is suspended, and this can be called again. */
  async remove(caller: Actor, name: string, { force = false }): Promise<void> {
    const actor = await this.#enterOther(caller, name, 'remove');
    const { access, audit, authority, namedTemplates, sandboxes } = this.#deps;
    const { holds } = await this.get(caller, name);
    if (holds.running > 0 && !force) {
      const message = `The tenant ${name} has running sandboxes (${holds.running}), so nothing was destroyed.`;
      throw new OutkeyError('conflict', message, 'Suspend it first, or add --force.');
    }
    await this.#deps.requireUpgraded("a tenant's removal");
    await audit.performAdmin(actor, { action: 'tenant.remove', target: name, details: { ...holds } }, async () => {
      await this.#cutOff(name, 'it is being removed.');
      await access.removeTenant(name);
      // A creation that was under way may still add one.
      for (let left; (left = await sandboxes.list(actor)).length > 0;) {
        for (const { record } of left) {
          await sandboxes.remove(actor, record.id, { force: true }).catch((error: unknown) => {
            if (codeOf(error) !== 'not_found') throw error;
          });
        }
      }
      await namedTemplates.removeTenant(name);
      await this.#deps.releaseTemplates(name);
      await authority.tenants.erase(name);
      authority.keys.forget(name);
    });
  }

  async #configure(caller: Actor, name: string, changes: TenantChanges, action: string): Promise<TenantInfo> {
    const actor = await this.enter(caller, name);
    const { audit, authority } = this.#deps;
    const unlock = await authority.lock(name, 'settings');
    try {
      const before = await authority.tenants.settings(name);
      const quotas = changed(before.quotas, changes.quotas);
      const lifetimes = changed(before.lifetimes, changes.lifetimes);
      requireConsistent(lifetimes);
      await audit.performAdmin(actor, { action, target: name, details: { ...quotas, ...lifetimes } }, () =>
        authority.tenants.setSettings(name, { quotas, lifetimes }),
      );
    } finally {
      await unlock();
    }
    return this.get(caller, name);
  }

  async #requireEnforced({ quotas, lifetimes }: TenantChanges): Promise<void> {
    const isAnySet = Object.values({ ...quotas, ...lifetimes }).some((value) => typeof value === 'number');
    if (isAnySet) await this.#deps.requireUpgraded("a tenant's quotas and lifetimes");
  }

  /** The default tenant holds the keys of the audit log and of all tokens. */
  #enterOther(caller: Actor, name: string, verb: string): Promise<Actor> {
    requireHostOwner(caller, `${verb} a tenant`);
    if (name !== DEFAULT_TENANT) return this.enter(caller, name);
    throw invalidInput(`Nobody can ${verb} the tenant ${name}, which is the host's own.`, 'Name another tenant.');
  }

  async #cutOff(name: string, reason: string): Promise<void> {
    await this.#deps.authority.overrides.revoke(name, EVERY_SANDBOX, reason);
    await this.#enforce(name);
  }

  async #enforce(tenant: string): Promise<void> {
    const { directory, network, tenancy } = this.#deps;
    await Promise.all([network.refresh({ tenant }), tenancy.refresh(), directory.broadcastChange()]);
  }
}

function changed<Settings extends object>(before: Settings, changes: Changes<Settings> = {}): Settings {
  const given = Object.entries(changes).filter(([, value]) => value !== undefined);
  const merged = Object.entries({ ...before, ...Object.fromEntries(given) });
  return Object.fromEntries(merged.filter(([, value]) => value !== null)) as Settings;
}

function requireConsistent({ defaultSeconds = 0, maxSeconds = Infinity, ...idle }: Lifetimes): void {
  if (defaultSeconds <= maxSeconds && (idle.defaultIdleSeconds ?? 0) <= (idle.maxIdleSeconds ?? Infinity)) return;
  throw invalidInput('A default would be longer than its limit.', 'Shorten the default, or raise the limit.');
}
