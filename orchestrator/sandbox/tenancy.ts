// Holds each tenant's sandboxes to its suspension, its quotas and its lifetimes.
import type { Authority } from '../../broker/authority.ts';
import { OutkeyError } from '../../core/errors.ts';
import { groupBy } from '../../core/group.ts';
import { Queue } from '../../core/queue.ts';
import type { Lifetimes, Quotas } from '../../core/tenant.ts';
import { MIB } from '../../core/units.ts';
import type { UsageStore } from '../store/usage.ts';
import type { Templates } from '../templates/templates.ts';
import { combineLifetimes } from './lifetimes.ts';

/** What a tenant has now, across a whole fleet. */
export interface Holdings {
  sandboxes: number;
  running: number;
  memoryMiB: number;
  storedBytes: number;
}

export const NO_HOLDINGS: Readonly<Holdings> = { sandboxes: 0, running: 0, memoryMiB: 0, storedBytes: 0 };

/** A change adds so many sandboxes, and starts guests with so much memory. */
export interface Growth {
  added: number;
  memoryMiB: number;
}

interface Deps {
  authority: Pick<Authority, 'lock' | 'tenants'>;
  usage: UsageStore;
  templates: Pick<Templates, 'describe'>;
  hostLifetimes: Lifetimes;
}

export class Tenancy {
  readonly #deps: Deps;
  readonly #queues = new Map<string, Queue>();
  #suspended: ReadonlyMap<string, string> = new Map();

  constructor(deps: Deps) {
    this.#deps = deps;
  }

  /** This is as of the last `refresh`. */
  isSuspended(tenant: string): boolean {
    return this.#suspended.has(tenant);
  }

  async refresh(): Promise<void> {
    this.#suspended = await this.#deps.authority.tenants.suspensions();
  }

  requireActive(tenant: string): Promise<void> {
    return this.#deps.authority.tenants.requireActive(tenant);
  }

  async lifetimes(tenant: string): Promise<Lifetimes> {
    const { authority, hostLifetimes } = this.#deps;
    return combineLifetimes(hostLifetimes, (await authority.tenants.settings(tenant)).lifetimes);
  }

  /** Runs `commit`, which stores the change, if the tenant may grow by that much. No other change comes in between. */
  async admit<Result>(tenant: string, growth: Growth, commit: () => Promise<Result>): Promise<Result> {
    const { authority } = this.#deps;
    await this.requireActive(tenant);
    const { quotas } = await authority.tenants.settings(tenant);
    if (Object.keys(quotas).length === 0) return commit();
    const queue = this.#queues.get(tenant) ?? new Queue();
    this.#queues.set(tenant, queue);
    // The lock is for other nodes. Callers here wait in the queue, which needs no polling.
    return queue.run(async () => {
      const unlock = await authority.lock(tenant, 'quotas');
      try {
        await this.#checkQuotas(tenant, quotas, growth);
        return await commit();
      } finally {
        await unlock();
      }
    });
  }

  /** Refuses before any costly or lasting step what `admit` would refuse after it. */
  requireRoom(tenant: string, growth: Growth): Promise<void> {
    return this.admit(tenant, growth, async () => {});
  }

  /** Throws if the tenant may store no more. */
  async requireStorage(tenant: string): Promise<void> {
    const { storedMiB } = (await this.#deps.authority.tenants.settings(tenant)).quotas;
    if (storedMiB !== undefined) requireStorage(tenant, storedMiB, await this.#holdingsOf(tenant));
  }

  /** Leaves out a tenant that has nothing. */
  async holdings(only?: string): Promise<Map<string, Holdings>> {
    const { usage } = this.#deps;
    const all = new Map<string, Holdings>();
    for (const { tenant, storedBytes } of await usage.storedBytes(only))
      all.set(tenant, { ...NO_HOLDINGS, storedBytes });
    for (const [tenant, counts] of groupBy(await usage.sandboxCounts(only), (count) => count.tenant)) {
      const held = all.get(tenant) ?? { ...NO_HOLDINGS };
      all.set(tenant, held);
      for (const { template, state, total } of counts) {
        held.sandboxes += total;
        if (state === 'paused') continue;
        held.running += total;
        held.memoryMiB += total * (await this.memoryOf(template));
      }
    }
    return all;
  }

  async #checkQuotas(tenant: string, quotas: Quotas, { added, memoryMiB: wanted }: Growth): Promise<void> {
    const { sandboxes = Infinity, memoryMiB = Infinity, storedMiB = Infinity } = quotas;
    const held = await this.#holdingsOf(tenant);
    if (added > 0 && held.sandboxes + added > sandboxes) {
      const holders = `${held.running} running and ${held.sandboxes - held.running} paused ones hold it`;
      const quota = `${sandboxes} ${sandboxes === 1 ? 'sandbox' : 'sandboxes'}`;
      throw overQuota(tenant, `${quota}, and ${holders}`, 'Remove some', '--sandboxes');
    }
    if (wanted > 0 && held.memoryMiB + wanted > memoryMiB) {
      const holders = `Its running sandboxes (${held.running}) hold ${held.memoryMiB} MiB, and this needs ${wanted} more`;
      throw overQuota(tenant, `${memoryMiB} MiB of memory. ${holders}`, 'Pause or remove some', '--memory');
    }
    if (added > 0) requireStorage(tenant, storedMiB, held);
  }

  async #holdingsOf(tenant: string): Promise<Holdings> {
    return (await this.holdings(tenant)).get(tenant) ?? NO_HOLDINGS;
  }

  /** One damaged template must not keep a tenant from everything else. */
  async memoryOf(template: string): Promise<number> {
    return (await this.#deps.templates.describe(template).catch(() => undefined))?.resources.memoryMiB ?? 0;
  }
}

function requireStorage(tenant: string, storedMiB: number, { storedBytes }: Holdings): void {
  if (storedBytes < storedMiB * MIB) return;
  const holders = `its paused sandboxes, checkpoints and templates hold ${Math.ceil(storedBytes / MIB)} MiB`;
  throw overQuota(tenant, `${storedMiB} MiB of storage, and ${holders}`, 'Remove some', '--storage');
}

function overQuota(tenant: string, quota: string, remedy: string, flag: string): OutkeyError {
  const fix = `${remedy}, or have the host's owner raise ${flag} with \`outkey tenant set\`.`;
  return new OutkeyError('over_quota', `The tenant ${tenant} has a quota of ${quota}.`, fix);
}
