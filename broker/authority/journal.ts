import { randomUUID } from 'node:crypto';
import type { Act, Subject } from '../audit/record.ts';
import { AuditWriter } from '../audit/writer.ts';
import type { ChainId, Chains } from './chains.ts';
import { Keeper, type Scribe } from './keeper.ts';

/** This process's part in the audit log: a chain of its own, and the signing of its workers'. */
export class Journal {
  readonly chains: Chains;
  /** Hears of an act that could not be recorded, and of a chain that could not be signed. */
  report: (error: unknown) => void = () => {};
  readonly #maxBytes: number;
  #own: Promise<{ writer: AuditWriter; keeper: Keeper }> | undefined;

  constructor(chains: Chains, rotateMiB: number) {
    this.chains = chains;
    this.#maxBytes = rotateMiB * 2 ** 20;
  }

  keep(id: ChainId, scribe: Scribe): Keeper {
    return new Keeper(this.chains, id, scribe, { maxBytes: this.#maxBytes, report: (error) => this.report(error) });
  }

  /** Opened at first use. */
  async writer(): Promise<AuditWriter> {
    this.#own ??= this.chains.register().then((id) => {
      const writer = new AuditWriter(this.chains.folder, id.chain);
      return { writer, keeper: this.keep(id, { head: () => writer.durable, rotate: (chain) => writer.rotate(chain) }) };
    });
    this.#own.catch(() => (this.#own = undefined));
    return (await this.#own).writer;
  }

  /** It never fails, since a full disk must not keep anyone from revoking or removing. */
  async record({
    tenant,
    sandbox = null,
    vmm = null,
    ...act
  }: Act & Pick<Subject, 'tenant'> & Partial<Subject>): Promise<void> {
    try {
      (await this.writer()).append({ tenant, sandbox, vmm }, { type: 'act', requestId: randomUUID(), ...act });
    } catch (error) {
      this.report(error);
    }
  }

  async close(): Promise<void> {
    const own = await this.#own?.catch(() => undefined);
    await own?.keeper.close(() => own.writer.close()).catch(this.report);
    if (this.chains.hasRegistered) await this.chains.archive().catch(this.report);
  }
}
