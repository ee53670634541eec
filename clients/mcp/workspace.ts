import { invalidInput, OutkeyError } from '../../core/errors.ts';
import type { CreateOptions, Outkey, Sandbox } from '../sdk/index.ts';
import { idPrefixOf, numberedNames } from '../../core/sandbox-names.ts';

export const MAX_SANDBOXES = 16;

/** The sandboxes of one MCP session: the first, and its branches. No other can be reached, and no setting changed. */
export class Workspace {
  readonly #outkey: Outkey;
  readonly #settings: CreateOptions;
  readonly #branches = new Map<string, Sandbox>();
  readonly #starting = new Set<Promise<unknown>>();
  #main: Promise<Sandbox> | undefined;
  #reserved = 0;

  constructor(outkey: Outkey, settings: CreateOptions) {
    this.#outkey = outkey;
    this.#settings = settings;
  }

  /** Returns a sandbox by its id, name or prefix, or by default the main sandbox, which is created on first use. */
  async get(id?: string): Promise<Sandbox> {
    this.#main ??= this.#outkey.create(this.#settings);
    this.#main.catch(() => (this.#main = undefined));
    const main = await this.#main;
    if (Date.parse(main.info.expiresAt ?? '') <= Date.now()) {
      this.#main = undefined;
      this.#branches.clear();
      const message = "This session's sandboxes have reached the end of their lifetime, and their files are gone.";
      throw new OutkeyError('not_found', message, 'Call again, which starts an empty one.');
    }
    const found = id === undefined ? main : pick([main, ...this.#branches.values()], id);
    if (found) return found;
    throw new OutkeyError('not_found', 'This session has no such sandbox.', 'See list_sandboxes.');
  }

  async all(): Promise<Sandbox[]> {
    return [await this.get(), ...this.#branches.values()];
  }

  async branch(id: string | undefined, count: number, name?: string): Promise<Sandbox[]> {
    const parent = await this.get(id);
    if (1 + this.#branches.size + this.#reserved + count > MAX_SANDBOXES) {
      throw new OutkeyError('too_large', `A session has at most ${MAX_SANDBOXES} sandboxes.`, 'Remove some branches.');
    }
    this.#reserved += count;
    const starting = parent
      .branch(count, { names: name === undefined ? undefined : numberedNames(name, count) })
      .then((children) => {
        for (const child of children) this.#branches.set(child.id, child);
        return children;
      });
    this.#starting.add(starting);
    return starting.finally(() => {
      this.#reserved -= count;
      this.#starting.delete(starting);
    });
  }

  async remove(id: string): Promise<void> {
    const sandbox = await this.get(id);
    if (!this.#branches.has(sandbox.id))
      throw invalidInput('The main sandbox lasts as long as the session.', 'Remove only branches.');
    await sandbox.remove({ force: true });
    this.#branches.delete(sandbox.id);
  }

  /** A sandbox whose extension fails, as past the host's longest lifetime, keeps the end that it had. */
  extend(seconds: number): Promise<void> {
    return this.#withEach((sandbox) => sandbox.extend(seconds));
  }

  close(): Promise<void> {
    return this.#withEach((sandbox) => sandbox.remove({ force: true }));
  }

  async #withEach(act: (sandbox: Sandbox) => Promise<void>): Promise<void> {
    await Promise.allSettled(this.#starting);
    const main = await this.#main?.catch(() => undefined);
    await Promise.allSettled([...(main ? [main] : []), ...this.#branches.values()].map(act));
  }
}

/** A reference is resolved among the session's own sandboxes, so that no name reaches another. */
function pick(sandboxes: readonly Sandbox[], reference: string): Sandbox | undefined {
  const prefix = idPrefixOf(reference);
  const fitting = sandboxes.filter(({ id }) => prefix && id.startsWith(prefix));
  const exact = sandboxes.find(({ id, info }) => id === reference || info.name === reference);
  return exact ?? (fitting.length === 1 ? fitting[0] : undefined);
}
