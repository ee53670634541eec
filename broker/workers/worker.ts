import { createSocket, type Socket as DatagramSocket } from 'node:dgram';
import { createServer, Socket } from 'node:net';
import { codeOf, OutkeyError } from '../../core/errors.ts';
import { FencingDeadline } from '../../core/fencing-deadline.ts';
import { type Channel, Descriptor } from '../../core/ipc-channel.ts';
import { TokenBucket } from '../../core/token-bucket.ts';
import { Counters } from '../audit/write/counters.ts';
import { SandboxAuditLogger } from '../audit/write/sandbox-logger.ts';
import { AuditWriter, type ChainHead, type WriterFiles } from '../audit/write/writer.ts';
import { ClientContexts } from '../net/client-contexts.ts';
import { createDialer, type Dialer } from '../net/dial.ts';
import { Refusal } from '../net/refusal.ts';
import { LeafCertificates } from '../pki/leaves.ts';
import { type PackedPolicy, unpackPolicy } from '../policy/pack.ts';
import { Acceptor } from '../proxy/connection/accept.ts';
import type { SandboxContext } from '../proxy/context.ts';
import { serveDns } from '../proxy/dns/serve.ts';
import { PolicyInForce } from '../proxy/policy-in-force.ts';
import { FairScheduler } from '../proxy/request/fair-scheduler.ts';
import { BodyBuffers } from '../proxy/request/inspect.ts';
import { reviewQuestions } from '../proxy/request/review-questions.ts';
import { Upstream } from '../proxy/upstream/upstream.ts';
import { admitStagesOf } from './admit-stages.ts';
import type { Assignment, Cut, ParentCalls, SandboxSockets, WorkerCalls, WorkerSettings } from './protocol.ts';

interface Served {
  readonly context: SandboxContext;
  readonly acceptor: Acceptor;
  readonly dns: DatagramSocket | undefined;
}

/** The sandboxes that one worker process serves, and the little that they share. */
export class Worker {
  readonly audit: AuditWriter;
  readonly counters = new Counters();
  readonly fencing = new FencingDeadline(() => this.#sandboxes.forEach(({ acceptor }) => acceptor.hangUp()));
  readonly #limits: WorkerSettings['limits'];
  readonly #parent: Channel<ParentCalls, WorkerCalls>;
  readonly #report: (error: unknown) => void;
  readonly #upstream: WorkerSettings['upstream'];
  readonly #clientContexts: ClientContexts;
  readonly #leaves: LeafCertificates;
  readonly #sandboxes = new Map<string, Served>();
  #closed: Promise<ChainHead> | undefined;

  constructor(
    settings: WorkerSettings,
    files: WriterFiles,
    parent: Channel<ParentCalls, WorkerCalls>,
    report: (error: unknown) => void,
  ) {
    this.fencing.set(settings.serveUntil);
    this.#limits = settings.limits;
    this.#parent = parent;
    this.#report = report;
    this.audit = new AuditWriter(files, settings.auditChain, () => parent.call('checkAudit', null));
    this.#upstream = settings.upstream;
    this.#clientContexts = new ClientContexts(settings.upstream.ca);
    this.#leaves = new LeafCertificates((trust) => parent.call('issuer', trust));
  }

  attach(
    { policy, proxyToken, trust, isNew, sharesTaints, ...attribution }: Assignment,
    sockets: SandboxSockets | undefined,
  ): void {
    const limits = this.#limits;
    const { sandbox } = attribution;
    const inForce = new PolicyInForce(unpackPolicy(policy));
    const context: SandboxContext = {
      trust,
      inForce,
      fencing: this.fencing,
      auditLogger: new SandboxAuditLogger(
        { writer: this.audit, counters: this.counters },
        attribution,
        limits.auditKiBPerMinute * 1024,
        this.#report,
      ),
      ...admitStagesOf(this.#parent, { sandbox, inForce, sharesTaints, report: this.#report }),
      inFlight: { count: 0 },
      bodyBuffers: new BodyBuffers(),
      leaves: this.#leaves,
      upstream: new Upstream(this.#dialerFor(sandbox), 2 * limits.connections),
      scheduler: new FairScheduler(),
      handshakes: new TokenBucket(limits.handshakesPerSecond * 2, 2000),
      newCertificates: new TokenBucket(limits.certificatesPerMinute, 60_000),
      report: this.#report,
    };
    const holderOf = async (token: string): Promise<Acceptor> =>
      this.#served(await this.#parent.call('attachWorkload', { sandbox, token })).acceptor;
    const listener = sockets && createServer().listen({ fd: sockets[0] });
    const dns = sockets?.[1] === undefined ? undefined : createSocket('udp4').bind({ fd: sockets[1] });
    if (dns) serveDns(dns, context);
    const acceptor = new Acceptor(context, listener, { maxConnections: limits.connections, proxyToken, holderOf });
    this.#sandboxes.set(sandbox, { context, acceptor, dns });
    if (!isNew) this.#reviewQuestions(sandbox);
  }

  setPolicy(sandbox: string, policy: PackedPolicy): void {
    this.#served(sandbox).context.inForce.replace(unpackPolicy(policy));
    this.#reviewQuestions(sandbox);
  }

  isBusy(sandbox: string): boolean {
    return this.#served(sandbox).context.inFlight.count > 0;
  }

  drain(sandbox: string): Promise<void> {
    return this.#served(sandbox).acceptor.drain();
  }

  hangUp(sandbox: string): Cut {
    const { acceptor, context } = this.#served(sandbox);
    const cut = { requests: context.inFlight.count, connections: acceptor.openConnections };
    acceptor.hangUp();
    return cut;
  }

  async detach(sandbox: string): Promise<void> {
    const served = this.#sandboxes.get(sandbox);
    if (!served) return;
    this.#sandboxes.delete(sandbox);
    served.dns?.close();
    await served.acceptor.close();
    await served.context.upstream.destroy();
    await served.context.tokenShares.close();
    served.context.auditLogger.flush();
  }

  close(): Promise<ChainHead> {
    return (this.#closed ??= Promise.all([...this.#sandboxes.keys()].map((sandbox) => this.detach(sandbox))).then(() =>
      this.audit.close(),
    ));
  }

  /** A question that is left open lets nothing pass, since its request is judged anew. So nothing waits for this. */
  #reviewQuestions(sandbox: string): void {
    reviewQuestions(this.#served(sandbox).context).catch((error: unknown) => {
      // A sandbox that is being detached is reviewed when it is next attached.
      if (codeOf(error) !== 'unavailable') this.#report(error);
    });
  }

  #dialerFor(sandbox: string): Dialer {
    return createDialer(
      this.#upstream,
      async ({ host, port }) => {
        const answer = await this.#parent.call('dial', { sandbox, host, port });
        if (!(answer instanceof Descriptor)) throw new Refusal(answer.error, answer.reason);
        return new Socket({ fd: answer.fd, readable: true, writable: true }).on('error', () => {});
      },
      this.#clientContexts,
    );
  }

  #served(sandbox: string): Served {
    const served = this.#sandboxes.get(sandbox);
    if (served) return served;
    throw new OutkeyError('not_found', `This worker does not serve ${sandbox}.`, 'Attach the sandbox first.');
  }
}
