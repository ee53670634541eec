import { randomBytes } from 'node:crypto';
import { AuditWriter } from '../audit/writer.ts';
import type { Store } from './tables.ts';

/** The audit log's chains, and this process's own among them. */
export class Journal {
  readonly #store: Store;
  readonly #folder: string;
  #writer: Promise<AuditWriter> | undefined;

  constructor(store: Store, folder: string) {
    this.#store = store;
    this.#folder = folder;
  }

  /** Records that a chain exists before its file does, so that a deleted file shows. */
  async registerChain(): Promise<string> {
    const now = new Date().toISOString();
    const id = `${now.replace(/[-:.]/g, '')}-${randomBytes(4).toString('hex')}`;
    await this.#store.insertInto('audit_chains').values({ id, opened_at: now }).execute();
    return id;
  }

  /** Opened at first use. */
  writer(): Promise<AuditWriter> {
    this.#writer ??= this.registerChain().then((chain) => new AuditWriter(this.#folder, chain));
    this.#writer.catch(() => (this.#writer = undefined));
    return this.#writer;
  }

  async close(): Promise<void> {
    (await this.#writer?.catch(() => undefined))?.close();
  }
}
