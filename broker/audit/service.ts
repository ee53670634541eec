import { randomUUID } from 'node:crypto';
import { OutkeyError } from '../../core/errors.ts';
import { DEFAULT_TENANT } from '../../core/home.ts';
import { MIB } from '../../core/units.ts';
import type { AuditAction, AuditEvent, CommandEnd, Attribution } from './record.ts';
import type { Chains } from './sign/chains.ts';
import { type ChainWriter, HeadSigner, type Incident, type RegisteredChainFile } from './sign/signer.ts';
import { ChainFile } from './write/chain-file.ts';
import { AuditWriter } from './write/writer.ts';

/** This process's part in the audit log. It writes a chain of its own, and signs that and its workers' chains. */
export class AuditService {
  readonly chains: Chains;
  /** Is called for an action that could not be recorded, and for a chain that could not be signed. */
  report: (error: unknown) => void = () => {};
  readonly #maxBytes: number;
  /** Findings that are being recorded. */
  readonly #findings = new Set<Promise<void>>();
  readonly #closeHooks: (() => Promise<void>)[] = [];
  #own: Promise<{ writer: AuditWriter; signer: HeadSigner }> | undefined;

  constructor(chains: Chains, rotateMiB: number) {
    this.chains = chains;
    this.#maxBytes = rotateMiB * MIB;
  }

  async openChain(): Promise<RegisteredChainFile> {
    return new ChainFile(this.chains.folder, await this.chains.register());
  }

  startSigner(file: RegisteredChainFile, writer: ChainWriter): HeadSigner {
    return new HeadSigner(this.chains, file, writer, {
      maxBytes: this.#maxBytes,
      openChain: () => this.openChain(),
      report: (error) => this.report(error),
      onIncident: (incident) => this.#recordFinding(incident),
    });
  }

  /**
   * Opens this process's chain at first use. The file is known to be in place only when this resolves, so call it
   * before each record.
   */
  async writer(): Promise<AuditWriter> {
    this.#own ??= this.openChain().then((file) => {
      const writer: AuditWriter = new AuditWriter(file.openForWriter(), file.id.chain, () => signer.check());
      const signer = this.startSigner(file, {
        status: () => writer.status(),
        rotate: (...next) => writer.rotate(...next),
      });
      return { writer, signer };
    });
    this.#own.catch(() => (this.#own = undefined));
    const { writer } = await this.#own;
    await writer.ready();
    return writer;
  }

  /**
   * Records an action that is done. It never fails, since a full disk must not keep anyone from revoking or removing.
   */
  record({
    tenant,
    sandbox = null,
    vmm = null,
    subject,
    requestId = randomUUID(),
    ...act
  }: AuditAction & Pick<Attribution, 'tenant'> & Partial<Attribution> & { requestId?: string }): Promise<void> {
    return this.#tryAppend({ tenant, sandbox, vmm, subject }, { type: 'act', requestId, ...act });
  }

  /** Adds a command's end to the entry that `record` began. It never fails either. */
  recordEnd(attribution: Attribution, requestId: string, end: CommandEnd): Promise<void> {
    return this.#tryAppend(attribution, { type: 'end', requestId, status: null, ...end });
  }

  /** `write` runs as the log closes, while records can still be added. */
  beforeClose(write: () => Promise<void>): void {
    this.#closeHooks.push(write);
  }

  async close(): Promise<void> {
    for (const write of this.#closeHooks.splice(0)) await write();
    // Closing a chain can itself bring a finding, which then needs another chain.
    do {
      await Promise.all(this.#findings);
      const own = await this.#own?.catch(() => undefined);
      this.#own = undefined;
      await own?.signer.close(() => own.writer.close()).catch(this.report);
    } while (this.#findings.size > 0);
    if (this.chains.hasRegistered) await this.chains.archive().catch(this.report);
  }

  async #tryAppend(attribution: Attribution, event: AuditEvent): Promise<void> {
    try {
      (await this.writer()).append(attribution, event);
    } catch (error) {
      this.report(error);
    }
  }

  /** The signer does not wait for this record, since writing it may need that signer. */
  #recordFinding({ chain, cause, isWhole, setAside }: Incident): void {
    const outcome = isWhole
      ? 'It has been put back.'
      : 'Its last head does not extend the signed one, and is not signed.';
    const fix = 'Keep logrotate and editors out of the audit folder, and run `outkey audit verify`.';
    this.report(new OutkeyError('corrupt_data', `The file of the audit chain ${chain} was ${cause}. ${outcome}`, fix));
    const recorded = this.record({
      kind: 'admin',
      tenant: DEFAULT_TENANT,
      actor: 'system',
      action: 'audit.restore',
      target: chain,
      details: { cause, setAside },
      findings: [isWhole ? 'audit_file_displaced' : 'audit_chain_broken'],
    }).finally(() => this.#findings.delete(recorded));
    this.#findings.add(recorded);
  }
}
