import type { Head } from '../audit/writer.ts';
import type { ChainId, Chains } from './chains.ts';

const TICK_MS = 1000;
/** So that retention never meets a chain that still has a writer. */
const MAX_AGE_MS = 86_400_000;

/** A writer, in this process or in a worker. */
export interface Scribe {
  head(): Head | Promise<Head>;
  rotate(chain: string): Head | Promise<Head>;
}

/** Signs one writer's head every second while it moves, and gives it a new chain when its own is large or old. */
export class Keeper {
  readonly #chains: Chains;
  readonly #scribe: Scribe;
  readonly #maxBytes: number;
  readonly #timer: NodeJS.Timeout;
  #id: ChainId;
  #openedAt = Date.now();
  #signed = -1;
  /** Chains that were closed while nothing could be signed. */
  readonly #closed = new Map<ChainId, Head>();
  /** Registered, and not yet taken by the writer. */
  #next: ChainId | undefined;
  #ticking: Promise<void> | undefined;

  constructor(
    chains: Chains,
    id: ChainId,
    scribe: Scribe,
    options: { maxBytes: number; report: (error: unknown) => void },
  ) {
    this.#chains = chains;
    this.#id = id;
    this.#scribe = scribe;
    this.#maxBytes = options.maxBytes;
    let hasComplained = false;
    const tick = (): Promise<void> =>
      this.#tick().then(
        () => void (hasComplained = false),
        (error: unknown) => {
          if (!hasComplained) options.report(error);
          hasComplained = true;
        },
      );
    this.#timer = setInterval(
      () => void (this.#ticking ??= tick().finally(() => (this.#ticking = undefined))),
      TICK_MS,
    ).unref();
  }

  /** For a writer that has died. Its chain stays open. */
  abandon(): void {
    clearInterval(this.#timer);
  }

  /** `finish` closes the writer. */
  async close(finish: () => Head | Promise<Head>): Promise<void> {
    this.abandon();
    await this.#ticking;
    this.#closed.set(this.#id, await finish());
    await this.#signClosed();
  }

  async #tick(): Promise<void> {
    let head = await this.#scribe.head();
    if (head.bytes >= this.#maxBytes || Date.now() - this.#openedAt >= MAX_AGE_MS) {
      const next = (this.#next ??= await this.#chains.register());
      this.#closed.set(this.#id, await this.#scribe.rotate(next.chain));
      [this.#id, this.#next, this.#openedAt, this.#signed] = [next, undefined, Date.now(), -1];
      head = await this.#scribe.head();
    }
    await this.#signClosed();
    if (head.records === this.#signed) return;
    await this.#chains.sign(this.#id, head, 'open');
    this.#signed = head.records;
  }

  async #signClosed(): Promise<void> {
    for (const [id, head] of this.#closed) {
      await this.#chains.sign(id, head, 'closed');
      this.#closed.delete(id);
    }
  }
}
