// Finds and describes sandboxes for a caller, whichever node owns them. Nothing here needs the owner to answer.
import type { OverrideStore } from '../../broker/access/overrides.ts';
import type { OutkeyError } from '../../core/errors.ts';
import type { Resources } from '../runtime/runtime.ts';
import type { SandboxRecord } from '../store/schema.ts';
import { ambiguousPrefix, nameInUse, NoSuchSandbox, sandboxExpired } from '../store/states.ts';
import { BASE_TEMPLATE } from '../templates/template.ts';
import type { Needs } from './deps.ts';
import type { Directory, NodeInfo } from './ownership.ts';
import { isVisible, type Viewer } from './registry.ts';
import { isWithinRepeatWindow } from './repeats.ts';
import { type HasRecord, lineageOf } from './sandbox.ts';
import { idPrefixOf, isSandboxId } from '../../core/sandbox-names.ts';
import type { Selection } from '../store/store.ts';
import { type Actor, requireHostOwner } from '../../core/actor.ts';
import { OPERATORS, READERS, requireRole } from '../auth/roles.ts';

/** What a caller is told of a sandbox. */
export interface SandboxInfo extends HasRecord, Omit<NodeInfo, 'name'> {
  /** These two are undefined if its template is damaged. */
  readonly resources: Resources | undefined;
  readonly templateName: string | undefined;
  readonly notice: string | null;
  readonly lastUsedAt: string | null;
  /** Gives the reason, while it is cut off by a revocation of its own, an ancestor's, its subject's or its tenant's. */
  readonly revoked: string | null;
  /** Whether it has a snapshot, and that would outlast its node. */
  readonly isDurable: boolean;
  /** This is null outside a fleet. */
  readonly nodeName: string | null;
}

export interface ListOptions extends Omit<Selection, 'name'> {
  /** Gives only those after this result of `cursorOf`. */
  after?: string | undefined;
  limit?: number;
  /** Gives only this sandbox and its descendants. */
  family?: string;
  onlyBranches?: boolean;
  allTenants?: boolean | undefined;
}

type Deps = Needs<'registry' | 'snapshots' | 'store' | 'templates' | 'vms'> & {
  directory: Directory;
  overrides: OverrideStore;
};

export class SandboxLookup {
  readonly #deps: Deps;

  constructor(deps: Deps) {
    this.#deps = deps;
  }

  async find(actor: Actor, id: string, callers = READERS): Promise<HasRecord> {
    requireRole(actor, callers);
    const record = await this.#deps.directory.record(id);
    if (!record || !isVisible(actor, record)) throw new NoSuchSandbox(id);
    return this.#ownOr(record);
  }

  /**
   * Gives the id that a reference means, among the sandboxes that the caller may see. One that means none is given back,
   * for the call that follows to refuse.
   */
  async resolve({ tenant, policies, owner, subjects }: Viewer, reference: string): Promise<string> {
    if (isSandboxId(reference)) return reference;
    const { directory } = this.#deps;
    const [named] = await directory.search({ tenant, policies, owner, subjects, name: reference });
    const idPrefix = idPrefixOf(reference);
    if (named || !idPrefix) return named?.id ?? reference;
    const [first, second] = await directory.search({ tenant, policies, owner, subjects, idPrefix, limit: 2 });
    if (second) throw ambiguousPrefix(idPrefix);
    return first?.id ?? reference;
  }

  /** Gives the cause, if a sandbox that the caller could see has expired. */
  async explainAbsence(actor: Actor, reference: string): Promise<OutkeyError | undefined> {
    const expired = await this.#deps.store.expired.find(actor.tenant, reference);
    return expired && isVisible(actor, expired) ? sandboxExpired(reference, expired.expiresAt) : undefined;
  }

  async madeBy(actor: Actor, digest: string): Promise<HasRecord[]> {
    requireRole(actor, OPERATORS);
    return (
      (await this.#deps.store.sandboxesOfCall(digest))
        .filter((record) => record.createdBy === actor.name && isVisible(actor, record))
        .filter((record) => isWithinRepeatWindow(Date.parse(record.createdAt)))
        // The next daemon removes one that was still being created.
        .filter(({ state }) => state !== 'creating' && state !== 'deleting')
        .map((record) => this.#ownOr(record))
    );
  }

  /** The store has the last word. This only spares a caller the wait for a VM. */
  async requireFreeNames(actor: Actor, names: readonly (string | undefined)[] = []): Promise<void> {
    for (const name of names.filter((each) => each !== undefined)) {
      const [holder] = await this.#deps.directory.search({ tenant: actor.tenant, name });
      if (holder) throw nameInUse(name, isVisible(actor, holder) ? 'visible' : 'hidden');
    }
  }

  /** The oldest comes first. */
  async search(actor: Actor, { after, allTenants, ...options }: ListOptions = {}): Promise<HasRecord[]> {
    requireRole(actor, READERS);
    if (allTenants) requireHostOwner(actor, "list other tenants' sandboxes");
    const { tenant, policies, owner, subjects } = actor;
    const [createdAt = '', id = ''] = (after ?? '').split('_');
    const records = await this.#deps.directory.search({
      tenant: allTenants ? undefined : tenant,
      policies,
      owner,
      subjects,
      ...options,
      after: after ? { createdAt, id } : undefined,
    });
    return records.map((record) => this.#ownOr(record));
  }

  async describe(sandbox: HasRecord): Promise<SandboxInfo> {
    return (await this.describeAll([sandbox]))[0] as SandboxInfo;
  }

  /** This reads each tenant's revocations once. */
  async describeAll(sandboxes: readonly HasRecord[]): Promise<SandboxInfo[]> {
    const tenants = [...new Set(sandboxes.map(({ record }) => record.tenant))];
    const loaded = new Map(
      await Promise.all(tenants.map(async (tenant) => [tenant, await this.#deps.overrides.load(tenant)] as const)),
    );
    return Promise.all(
      sandboxes.map(async ({ record }) => {
        const scope = { lineage: lineageOf(record), narrowing: [], subject: record.subject ?? undefined };
        return { ...(await this.#facts(record)), revoked: loaded.get(record.tenant)?.(scope).revoked ?? null };
      }),
    );
  }

  async #facts(record: Readonly<SandboxRecord>): Promise<Omit<SandboxInfo, 'revoked'>> {
    const { directory, registry, snapshots, templates, vms } = this.#deps;
    const node = await directory.describeNode(record.node);
    // A damaged template must not hide the sandbox from whoever would remove it.
    const template = await templates.describe(record.template).catch(() => undefined);
    return {
      record,
      resources: template?.resources,
      templateName: template && (template.name ?? BASE_TEMPLATE),
      notice: registry.find(record.id)?.trouble ?? record.notice,
      lastUsedAt: registry.find(record.id)?.usedAt ?? record.usedAt,
      isDurable: record.snapshot !== null && snapshots.storage.has(record),
      nodeName: node?.name ?? null,
      runtime: node?.runtime ?? vms.runtime.name,
      isolation: node?.isolation ?? vms.runtime.isolation,
    };
  }

  /** This node's own copy is never older than the store's. */
  #ownOr(record: SandboxRecord): HasRecord {
    const own = this.#deps.registry.find(record.id);
    return own?.record.epoch === record.epoch ? own : { record };
  }
}
