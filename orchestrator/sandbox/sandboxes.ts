import type { Policy } from '../../broker/policy/model.ts';
import type { SandboxRecord } from '../store/schema.ts';
import { reviveWhenItDies } from './recovery.ts';
import { Sandbox } from './sandbox.ts';
import { type Actor, mayUse } from './actor.ts';
import type { Services } from './services.ts';
import type { PolicyText } from './settings.ts';
import { noSuchSandbox } from './states.ts';

/** Every sandbox of this node. */
export class Sandboxes {
  readonly services: Services;
  readonly #all = new Map<string, Sandbox>();
  /** In the order of `placeOf`. */
  readonly #ordered: Sandbox[] = [];

  constructor(services: Services) {
    this.services = services;
  }

  /** Stores new sandboxes, and takes charge of them. */
  async enter(records: readonly SandboxRecord[]): Promise<Sandbox[]> {
    await this.services.store.addSandboxes(records);
    return records.map((record) => this.admit(record));
  }

  /** Takes charge of a sandbox that is in the store. */
  admit(record: SandboxRecord): Sandbox {
    const sandbox = new Sandbox(this.services, record);
    this.#all.set(record.id, sandbox);
    this.#ordered.splice(this.#countUpTo(placeOf(sandbox)), 0, sandbox);
    sandbox.once('removed', () => {
      this.#all.delete(record.id);
      this.#ordered.splice(this.#ordered.indexOf(sandbox), 1);
    });
    reviveWhenItDies(sandbox);
    return sandbox;
  }

  all(): Sandbox[] {
    return [...this.#ordered];
  }

  /** The oldest first. `after` is a place. */
  list(actor: Actor, { after = '', limit = Infinity } = {}): Sandbox[] {
    const found: Sandbox[] = [];
    for (let index = this.#countUpTo(after); index < this.#ordered.length && found.length < limit; index++) {
      const sandbox = this.#ordered[index] as Sandbox;
      if (sandbox.record.tenant === actor.tenant && mayUse(actor, sandbox.record)) found.push(sandbox);
    }
    return found;
  }

  get(actor: Pick<Actor, 'tenant' | 'policies'>, id: string): Sandbox {
    const sandbox = this.#all.get(id);
    if (sandbox?.record.tenant !== actor.tenant || !mayUse(actor, sandbox.record)) throw noSuchSandbox(id);
    return sandbox;
  }

  /** Stores a policy by name. Once it resolves, every sandbox that follows that name is under it. */
  async applyPolicy(actor: Actor, { text, file }: PolicyText): Promise<Policy> {
    const policy = await this.services.authority.policies.apply(actor.tenant, text, file);
    const followers = this.list(actor).filter(
      ({ record }) => record.policyText === null && record.policyName === policy.name,
    );
    await Promise.all(followers.map((sandbox) => sandbox.reloadPolicy()));
    return policy;
  }

  /** Resolves when the operations asked for so far are over. */
  async settled(): Promise<void> {
    await Promise.all(this.all().map((sandbox) => sandbox.serially(async () => {}, { evenIfDeleting: true })));
  }

  #countUpTo(place: string): number {
    let [low, high] = [0, this.#ordered.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (placeOf(this.#ordered[middle] as Sandbox) > place) high = middle;
      else low = middle + 1;
    }
    return low;
  }
}

/** Where a sandbox stands in listings. A page's cursor is one, so it holds when that sandbox is gone. */
export function placeOf({ id, record }: Sandbox): string {
  return `${record.createdAt}_${id}`;
}
