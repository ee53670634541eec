import { closeSync } from 'node:fs';
import type { Logger } from 'pino';
import type { Handlers } from '../../core/ipc-channel.ts';
import type { AuditService } from '../audit/service.ts';
import type { HeadSigner } from '../audit/sign/signer.ts';
import type { WriterFiles } from '../audit/write/writer.ts';
import { WORKER_SCHEMAS } from './checks.ts';
import type { Jail } from './jail/jail.ts';
import { JailedProcess } from './jail/jailed-process.ts';
import type { ParentCalls, WorkerCalls, WorkerSettings } from './protocol.ts';

export type AuthorityHandlers = Omit<Handlers<ParentCalls>, 'checkAudit'>;

type Jailed = JailedProcess<WorkerCalls, ParentCalls>;

/** One worker, and the signer of its audit chain. */
export class WorkerProcess {
  readonly exited: Promise<void>;
  readonly call: Jailed['call'];
  readonly callWithoutDeadline: Jailed['callWithoutDeadline'];
  readonly #process: Jailed;
  readonly #signer: HeadSigner;

  /** `settings` is called once the worker has loaded, so that the worker misses no earlier change. */
  static async start(
    settings: () => Omit<WorkerSettings, 'auditChain'>,
    authority: AuthorityHandlers,
    { auditService, jail, log }: { auditService: AuditService; jail: Jail; log: Logger },
  ): Promise<WorkerProcess> {
    let signer: HeadSigner | undefined;
    const jailed: Jailed = await JailedProcess.start({
      name: 'broker worker',
      entry: 'broker/workers/main.js',
      jail,
      threads: 16,
      handlers: { ...authority, checkAudit: () => signer?.check() },
      schemas: WORKER_SCHEMAS,
      log,
    });
    try {
      const file = await auditService.openChain();
      await handing(file.openForWriter(), (files) =>
        jailed.call('start', { ...settings(), auditChain: file.id.chain }, files),
      ).catch((error: unknown) => (file.close(), Promise.reject(error)));
      signer = auditService.startSigner(file, {
        status: () => jailed.call('auditStatus', null),
        rotate: (chain, next) => handing(next, (files) => jailed.call('rotateAudit', chain, files)),
        distrust: () => jailed.kill('gave an audit head that does not extend the signed one'),
      });
    } catch (error) {
      await jailed.stop();
      throw error;
    }
    jailed.log.info('broker worker started');
    return new WorkerProcess(jailed, signer);
  }

  private constructor(jailed: Jailed, signer: HeadSigner) {
    this.#process = jailed;
    this.#signer = signer;
    this.call = jailed.call.bind(jailed);
    this.callWithoutDeadline = jailed.callWithoutDeadline.bind(jailed);
    this.exited = jailed.exited;
    void this.exited.then(() => signer.abandon());
  }

  get isConnected(): boolean {
    return this.#process.isConnected;
  }

  /** Has the worker finish its records, signs them, and waits for it to exit. */
  async stop(): Promise<void> {
    await this.#signer
      .close(() => this.call('finish', null))
      .catch((error: unknown) => this.#process.log.error({ err: error }, 'audit chain left open'));
    await this.#process.stop();
  }
}

/** The worker gets copies, so the descriptors are closed either way. */
function handing<Result>(files: WriterFiles, send: (files: WriterFiles) => Promise<Result>): Promise<Result> {
  return send(files).finally(() => files.forEach((fd) => closeSync(fd)));
}
