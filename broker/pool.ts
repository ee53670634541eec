import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { Config } from '../core/config.ts';
import { OutkeyError } from '../core/errors.ts';
import type { Home } from '../core/home.ts';
import type { Authority } from './authority/authority.ts';
import type { TokenOrder } from './authority/tokens.ts';
import type { Credential, Policy } from './policy/model.ts';
import { Attachment, type AttachOptions } from './workers/attachment.ts';
import { type AuthorityHandlers, WorkerProcess } from './workers/process.ts';
import { WorkerSlot } from './workers/slot.ts';

const REATTACH_DELAY_MS = 2000;

export interface PoolOptions {
  readonly home: Home;
  readonly config: Config;
  readonly authority: Authority;
  readonly log: Logger;
}

/** The unprivileged processes that read guests' bytes, and which sandbox each one serves. */
export class BrokerPool {
  readonly #options: PoolOptions;
  readonly #slots: WorkerSlot[];
  readonly #attachments = new Map<string, Attachment>();

  static async start(options: PoolOptions): Promise<BrokerPool> {
    const pool = new BrokerPool(options);
    try {
      await Promise.all(pool.#slots.map((slot) => slot.current));
    } catch (error) {
      await pool.close();
      throw error;
    }
    return pool;
  }

  private constructor(options: PoolOptions) {
    this.#options = options;
    this.#slots = Array.from({ length: options.config.broker.workers }, () => {
      const slot: WorkerSlot = new WorkerSlot(
        () => this.#startWorker(() => slot),
        () => this.#reattachAll(slot),
        options.log,
      );
      return slot;
    });
  }

  /** Resolves once a worker serves the sandbox's sockets. */
  async attach(options: AttachOptions): Promise<void> {
    const { sandbox } = options;
    if (this.#attachments.has(sandbox)) {
      throw new OutkeyError('conflict', `The broker already serves ${sandbox}.`, 'Detach it first.');
    }
    const idlest = this.#slots.reduce((a, b) => (this.#servedBy(b).length < this.#servedBy(a).length ? b : a));
    const attachment = new Attachment(idlest, options);
    this.#attachments.set(sandbox, attachment);
    try {
      await attachment.handOver();
    } catch (error) {
      await this.detach(sandbox);
      throw error;
    }
  }

  /** Once it resolves, the new policy judges every request that starts, on open connections too. */
  async setPolicy(sandbox: string, policy: Policy): Promise<void> {
    const attachment = this.#attachments.get(sandbox);
    if (!attachment) throw new OutkeyError('not_found', `The broker does not serve ${sandbox}.`, 'Attach it first.');
    await attachment.setPolicy(policy);
  }

  /** Closes the sandbox's sockets and connections, and waits for their last records. It may be called again. */
  async detach(sandbox: string): Promise<void> {
    const attachment = this.#attachments.get(sandbox);
    await attachment?.detach();
    if (this.#attachments.get(sandbox) === attachment) this.#attachments.delete(sandbox);
  }

  async close(): Promise<void> {
    this.#attachments.clear();
    await Promise.all(this.#slots.map((slot) => slot.close()));
  }

  async #startWorker(slot: () => WorkerSlot): Promise<WorkerProcess> {
    const { home, config, authority, log } = this.#options;
    const auditChain = await authority.journal.registerChain();
    const settings = { auditFolder: home.audit, auditChain, upstream: config.upstream, limits: config.broker.limits };
    return WorkerProcess.start(settings, this.#authorityFor(slot()), log);
  }

  /** A worker is told only what the policies of its own sandboxes call for. */
  #authorityFor(slot: WorkerSlot): AuthorityHandlers {
    const { authority } = this.#options;
    const own = (sandbox: string): Attachment => {
      const attachment = this.#attachments.get(sandbox);
      if (attachment?.slot !== slot) throw notEntitled();
      return attachment;
    };
    const credentialOf = (sandbox: string, source: string): Credential => {
      const credential = own(sandbox).policy.credentials.find((each) => each.source === source);
      if (credential) return credential;
      throw notEntitled();
    };
    const orderFor = (sandbox: string, source: string): TokenOrder | undefined => {
      const { subject, policy } = own(sandbox);
      if (policy.credentials.some(({ certificate }) => certificate === source)) return undefined;
      const { mint, ...credential } = credentialOf(sandbox, source);
      return mint && { subject, policy, credential: { ...credential, mint } };
    };
    return {
      lease: async ({ sandbox, source, purpose }) => {
        const order = orderFor(sandbox, source);
        const lease = await (order
          ? authority.leaseToken(order, { mayMint: purpose === 'send' })
          : authority.leaseSecret(own(sandbox).tenant, source));
        return lease && { ...lease, value: lease.value.reveal(), retired: lease.retired?.reveal() };
      },
      doubt: async ({ sandbox, source }) => {
        const order = orderFor(sandbox, source);
        if (order) await authority.tokens.doubt(order);
      },
      admit: ({ sandbox, token }) => own(sandbox).admit?.(token) ?? Promise.reject(notEntitled()),
      placeholders: (sandbox) => authority.secrets.placeholders(own(sandbox).tenant),
      issuer: ({ tenant, root }) => {
        if (!this.#servedBy(slot).some(([, each]) => each.tenant === tenant && each.root === root)) throw notEntitled();
        return authority.issuer(tenant, root);
      },
    };
  }

  #reattachAll(slot: WorkerSlot): void {
    for (const [sandbox, attachment] of this.#servedBy(slot)) void this.#reattach(sandbox, attachment);
  }

  async #reattach(sandbox: string, attachment: Attachment): Promise<void> {
    while (this.#attachments.get(sandbox) === attachment) {
      try {
        await attachment.handOver();
        return;
      } catch (error) {
        this.#options.log.error({ err: error, sandbox }, 'sandbox has no network; trying again');
        await sleep(REATTACH_DELAY_MS, undefined, { ref: false });
      }
    }
  }

  #servedBy(slot: WorkerSlot): [sandbox: string, attachment: Attachment][] {
    return [...this.#attachments].filter(([, attachment]) => attachment.slot === slot);
  }
}

function notEntitled(): OutkeyError {
  return new OutkeyError('unavailable', 'The sandbox or its policy changed during the request.', 'Try again.');
}
