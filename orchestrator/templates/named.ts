import type { Logger } from 'pino';
import type { Actor } from '../../core/actor.ts';
import { invalidInput, OutkeyError } from '../../core/errors.ts';
import { DEFAULT_TENANT } from '../../core/home.ts';
import { Queue } from '../../core/queue.ts';
import { callerKeyOf } from '../auth/caller-key.ts';
import type { Drafts } from '../host/drafts.ts';
import type { WarmPool } from '../runtime/pool.ts';
import type { TemplateRecord } from '../store/schema.ts';
import type { Store } from '../store/store.ts';
import type { Resources } from '../runtime/runtime.ts';
import { isSameSize } from './fit.ts';
import { BASE_TEMPLATE, isBuildId, isBuiltInOf } from './template.ts';
import type { Templates } from './templates.ts';
import { BUILT_IN_TEMPLATES, type BuiltIn, isBuiltIn } from '../../guest-image/roots.ts';

/** Private templates and their builds are counted apart, so that no operator can use up what admins need. */
const MAX_PER_TENANT = { common: 100, private: 500 };
export const MAX_BUILDS_PER_TENANT = 4;
/** Each size of the built-in image has a folder of its own, and callers choose sizes freely. */
const MAX_SPARE_SIZES = 4;

type Claim = Pick<TemplateRecord, 'tenant' | 'name' | 'owner'>;

interface Surroundings {
  store: Store;
  templates: Templates;
  drafts: Drafts;
  pool: WarmPool;
  log: Logger;
  /** The folder for this size is always kept. */
  usual: Resources;
}

/** The names of built templates. A build's folder lasts for as long as a name, a sandbox or a caller holds it. */
export class NamedTemplates {
  readonly #around: Surroundings;
  /** This copy of the store's records lets a caller look a name up and hold its folder in one step. */
  #records: TemplateRecord[];
  readonly #holds = new Set<readonly string[]>();
  readonly #builds = new Set<Claim>();
  /** These are the other sizes that were used last, with the latest at the end. */
  readonly #sizes = new Set<string>();
  readonly #changes = new Queue();

  private constructor(around: Surroundings, records: TemplateRecord[]) {
    this.#around = around;
    this.#records = records;
  }

  static async open(around: Surroundings): Promise<NamedTemplates> {
    return new NamedTemplates(around, await around.store.templates());
  }

  get ids(): string[] {
    return this.#records.map(({ id }) => id);
  }

  /** Lists what the tenant can start from: its own templates, and the shared ones of other names. */
  list(tenant: string): TemplateRecord[] {
    const own = this.#records.filter((record) => record.tenant === tenant);
    const shared = this.#records.filter(({ isShared, name }) => isShared && !own.some((each) => each.name === name));
    return [...own, ...shared].sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  /** Lists what a caller can start from. An operator sees only its own private templates. */
  listFor(actor: Actor): TemplateRecord[] {
    const key = actor.role === 'operator' ? callerKeyOf(actor) : undefined;
    return this.list(actor.tenant).filter(({ owner }) => key === undefined || owner === null || owner === key);
  }

  getFor(actor: Actor, name: string): TemplateRecord {
    return this.#among(this.listFor(actor), name);
  }

  get(tenant: string, name: string): TemplateRecord {
    return this.#among(this.list(tenant), name);
  }

  #among(records: readonly TemplateRecord[], name: string): TemplateRecord {
    const found = records.find((record) => record.name === name);
    if (found) return found;
    const fix = `List them with \`outkey template ls\`. These are built in: ${BUILT_IN_TEMPLATES.join(', ')}.`;
    throw new OutkeyError('not_found', `There is no template "${name}".`, fix);
  }

  /** A tenant's own template comes before a built-in one of its name, which may be newer than it. */
  builtInFor(tenant: string, name: string): BuiltIn | undefined {
    return isBuiltIn(name) && !this.list(tenant).some((record) => record.name === name) ? name : undefined;
  }

  /** Reloads the names that other nodes have added or removed, for all tenants or as one of them sees them. */
  refresh(tenant?: string): Promise<void> {
    return this.#changes.run(async () => {
      const before = this.ids;
      for (const each of tenant === undefined ? [tenant] : new Set([tenant, DEFAULT_TENANT])) {
        const stored = await this.#around.store.templates(each);
        this.#records = [...this.#records.filter((record) => record.tenant !== (each ?? record.tenant)), ...stored];
      }
      const after = new Set(this.ids);
      for (const id of before) if (!after.has(id)) await this.collect(id);
    });
  }

  /** Keeps these folders for as long as the daemon runs. */
  keep(ids: readonly string[]): void {
    this.#holds.add(ids);
  }

  /** Keeps these folders until `use` settles, and then removes those that nothing else holds. */
  async holding<T>(ids: readonly string[], use: () => Promise<T>): Promise<T> {
    const hold = [...ids];
    this.#holds.add(hold);
    try {
      return await use();
    } finally {
      this.#holds.delete(hold);
      for (const id of hold) await this.collect(id);
    }
  }

  /** Allows one build at a time for each name. */
  async building<T>(claim: Claim, build: () => Promise<T>): Promise<T> {
    const { tenant, name, owner } = claim;
    refuseBase(name);
    const namesOfKind = (claims: readonly Claim[]): string[] =>
      claims.filter((other) => (other.owner === null) === (owner === null)).map((other) => other.name);
    const running = [...this.#builds].filter((other) => other.tenant === tenant);
    if (running.some((other) => other.name === name))
      throw new OutkeyError('conflict', `The template "${name}" is being built.`, 'Wait for that build, or end it.');
    const others = namesOfKind(running);
    if (others.length >= MAX_BUILDS_PER_TENANT)
      throw new OutkeyError('conflict', `${others.length} templates are being built.`, 'Wait for one of them.');
    const [most, kind] =
      owner === null ? [MAX_PER_TENANT.common, 'templates'] : [MAX_PER_TENANT.private, 'private templates'];
    if (new Set([name, ...others, ...namesOfKind(this.list(tenant))]).size > most)
      throw new OutkeyError('conflict', `A tenant can have ${most} ${kind}.`, 'Remove one with `outkey template rm`.');
    this.#builds.add(claim);
    return build().finally(() => this.#builds.delete(claim));
  }

  /** Gives the name to this build, in place of any earlier one. */
  put(record: TemplateRecord): Promise<void> {
    return this.#changes.run(async () => {
      await this.#around.store.putTemplate(record);
      this.#around.drafts.remove(record.id);
      const earlier = this.#find(record.tenant, record.name);
      this.#records.push(record);
      if (earlier) await this.#retire(earlier);
    });
  }

  remove(tenant: string, name: string): Promise<void> {
    return this.#changes.run(async () => {
      refuseBase(name);
      const record = this.get(tenant, name);
      await this.#around.store.removeTemplate(record.tenant, name);
      await this.#retire(record);
    });
  }

  /** Lets every tenant start from one of the default tenant's templates, or stops that. */
  share(name: string, isShared: boolean): Promise<void> {
    return this.#changes.run(async () => {
      const record = this.get(DEFAULT_TENANT, name);
      if (record.owner !== null)
        throw invalidInput(`The template "${name}" is private.`, 'Build one with `outkey template build`.');
      await this.#around.store.shareTemplate(record, Number(isShared));
      record.isShared = Number(isShared);
    });
  }

  /** Removes a tenant's names, and its folders of the built-in images. It must have no sandbox left. */
  async removeTenant(tenant: string): Promise<void> {
    const { pool, templates } = this.#around;
    await this.refresh(tenant);
    for (const record of this.list(tenant)) if (record.tenant === tenant) await this.remove(tenant, record.name);
    for (const id of await templates.present()) {
      if (!isBuiltInOf(tenant, id)) continue;
      await pool.drop(id);
      await templates.remove(id);
    }
  }

  /** Removes a folder if nothing holds it, now that `id` was released. A failure here fails no operation. */
  async collect(id: string): Promise<void> {
    const { store, templates, pool, log } = this.#around;
    try {
      const unused = isBuildId(id) ? id : await this.#sizeDisplacedBy(id);
      const isHeld = (): boolean => [this.ids, ...this.#holds].some((hold) => hold.some((each) => each === unused));
      if (unused === undefined || isHeld()) return;
      await pool.drop(unused);
      // Only a branch can still come to use the folder, and a branch's parent is in the store until the branch is.
      if (!(await store.hasSandboxOf(unused)) && !isHeld()) await templates.remove(unused);
    } catch (error) {
      log.warn({ err: error, template: id }, 'an unused template was not removed');
    }
  }

  async #sizeDisplacedBy(id: string): Promise<string | undefined> {
    if (isSameSize((await this.#around.templates.describe(id)).resources, this.#around.usual)) return undefined;
    this.#sizes.delete(id);
    const [oldest = id] = this.#sizes.add(id);
    return this.#sizes.size > MAX_SPARE_SIZES && this.#sizes.delete(oldest) ? oldest : undefined;
  }

  #find(tenant: string, name: string): TemplateRecord | undefined {
    return this.#records.find((record) => record.tenant === tenant && record.name === name);
  }

  async #retire(record: TemplateRecord): Promise<void> {
    this.#records = this.#records.filter((other) => other !== record);
    await this.collect(record.id);
  }
}

function refuseBase(name: string): void {
  if (name === BASE_TEMPLATE) throw invalidInput(`"${name}" is the built-in image.`, 'Give another name.');
}
