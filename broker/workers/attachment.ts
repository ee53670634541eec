import type { Socket as DatagramSocket } from 'node:dgram';
import { closeSync } from 'node:fs';
import type { Server } from 'node:net';
import { Queue } from '../../core/queue.ts';
import type { PolicyScope } from '../access/overrides.ts';
import { ProcessTaints, type TaintStore } from '../access/taint-store.ts';
import type { Attribution } from '../audit/record.ts';
import type { Trust } from '../pki/leaves.ts';
import { applyOverrides, type PolicyOverrides } from '../policy/layers.ts';
import type { Policy } from '../policy/model.ts';
import { packPolicy } from '../policy/pack.ts';
import { takeDescriptor } from './descriptors.ts';
import type { MachineSockets } from './held-sockets.ts';
import type { WorkerProcess } from './process.ts';
import type { Cut, SandboxSockets } from './protocol.ts';
import type { WorkerSlot } from './slot.ts';

export interface AttachOptions extends Attribution {
  readonly sandbox: string;
  /** A guest from a shared template trusts a root of the tenant that built it. By default it is its tenant's own. */
  readonly trust?: Trust;
  /** A new sandbox has no questions from before, so its worker need not judge any again. */
  readonly isNew?: boolean;
  readonly policy: Policy;
  /** Without a scope, the sandbox has no ancestors and is not narrowed. */
  readonly scope?: PolicyScope;
  /** Without this, taints last as long as the attachment. */
  readonly taints?: TaintStore;
  /** The pool takes the sockets over, and keeps them open until the sandbox is detached. */
  readonly openSockets?: () => Promise<{ tcp: Server; dns?: DatagramSocket }>;
  /** The machine that the sockets belong to. It outlives the pool, which then drains them and leaves them to the next. */
  readonly machine?: string;
  /** Makes `tcp` an HTTP proxy that asks for this token. Without one, `tcp` is a transparent listener. */
  readonly proxyToken?: string;
  /** Lets a proxy take signed tokens too. It attaches the token's holder, without sockets, and gives its id. */
  readonly attachWorkload?: (token: string) => Promise<string>;
}

/** One sandbox's place in the pool. Its operations run in the order in which they were asked for. */
export class Attachment {
  readonly slot: WorkerSlot<WorkerProcess>;
  readonly tenant: string;
  readonly trust: Trust;
  readonly attribution: Attribution;
  readonly attachWorkload: AttachOptions['attachWorkload'];
  /** The effective policy, with its overrides. */
  policy: Policy;
  /** The connections to origins that this process is making for the sandbox. */
  dials = 0;
  #base: Policy;
  #scope: PolicyScope;
  /** Identifies the base policy and the overrides that `policy` was made from. */
  #signature: string;
  #delivery: Promise<void> = Promise.resolve();
  readonly #overridesFor: (scope: PolicyScope) => PolicyOverrides;
  readonly #options: AttachOptions;
  readonly #taints: TaintStore;
  #holder: WorkerProcess | undefined;
  /**
   * The sockets are held here too, so that the kernel queues connections and queries while a dead worker is replaced.
   */
  #sockets: SandboxSockets | undefined;
  #isNew: boolean;
  #isDetached = false;
  #isDraining = false;
  readonly #operations = new Queue();

  constructor(
    slot: WorkerSlot<WorkerProcess>,
    options: AttachOptions,
    overridesFor: (scope: PolicyScope) => PolicyOverrides,
    inherited?: SandboxSockets,
  ) {
    this.#sockets = inherited;
    this.slot = slot;
    this.tenant = options.tenant;
    this.trust = options.trust ?? { tenant: options.tenant };
    this.#isNew = options.isNew ?? false;
    this.attribution = { tenant: options.tenant, sandbox: options.sandbox, vmm: options.vmm, subject: options.subject };
    this.attachWorkload = options.attachWorkload;
    this.#taints = options.taints ?? new ProcessTaints();
    // The taints are read at the last moment, so that a scope which was made earlier cannot take one away.
    this.#overridesFor = (scope) => overridesFor({ ...scope, taints: this.#taints.names });
    this.#base = options.policy;
    this.#scope = options.scope ?? { lineage: [options.sandbox], narrowing: [], subject: options.subject };
    this.policy = applyOverrides(this.#base, this.#overridesFor(this.#scope));
    this.#signature = signatureOf(this.#base, this.#overridesFor(this.#scope));
    this.#options = options;
  }

  /** The sockets, if they belong to a machine. They stay this attachment's to close. */
  get machineSockets(): MachineSockets | undefined {
    const { machine } = this.#options;
    const [tcp, dns] = this.#sockets ?? [];
    return machine === undefined || tcp === undefined || dns === undefined ? undefined : { machine, tcp, dns };
  }

  /** Gives the slot's worker the sockets, unless it has them already. */
  handOver(): Promise<void> {
    return this.#operations.run(async () => {
      if (this.#isDetached) return;
      this.#sockets ??= await this.#takeSockets();
      const worker = await this.slot.current;
      if (this.#isDetached || this.#isDraining || worker === this.#holder) return;
      const { sandbox, proxyToken } = this.#options;
      const policy = await packPolicy(this.policy);
      const assignment = { ...this.attribution, sandbox, trust: this.trust, proxyToken, policy, isNew: this.#isNew };
      this.#holder = worker;
      this.#isNew = false;
      try {
        await worker.call('attach', { ...assignment, sharesTaints: this.#taints.isShared }, this.#sockets);
      } catch (error) {
        await this.#withdraw();
        throw error;
      }
    });
  }

  /** Resolves once the worker has the policy as it now is, whoever sent it. */
  async update(base = this.#base, scope = this.#scope): Promise<void> {
    const overrides = this.#overridesFor(scope);
    const signature = signatureOf(base, overrides);
    if (signature === this.#signature) return this.#delivery;
    this.#base = base;
    this.#scope = scope;
    this.#signature = signature;
    this.policy = applyOverrides(base, overrides);
    this.#delivery = this.#deliver(this.policy);
    // The next update then tries again.
    this.#delivery.catch(() => (this.#signature = ''));
    return this.#delivery;
  }

  /** Resolves once the taints are stored, and the worker has ended the requests that they stop. */
  async taint(taints: readonly string[], rule: string): Promise<void> {
    await this.#taints.add(taints, rule);
    await this.update();
  }

  #deliver(policy: Policy): Promise<void> {
    return this.#operations.run(async () => {
      const holder = this.#holder;
      await holder
        ?.call('setPolicy', { sandbox: this.#options.sandbox, policy: await packPolicy(policy) })
        .catch((error: unknown) => {
          // A dead worker enforces nothing, and its successor starts with the new policy.
          if (holder.isConnected) throw error;
        });
    });
  }

  /** Whether a request is under way. A dead worker's requests ended with it. */
  async isBusy(): Promise<boolean> {
    const holder = this.#holder;
    if (!holder) return false;
    return holder.call('isBusy', this.#options.sandbox).catch(() => holder.isConnected);
  }

  /** Lets requests finish until `deadline`, while new connections wait. Returns what it then cut, if anything. */
  async drain(deadline: Promise<void>): Promise<Cut | undefined> {
    this.#isDraining = true;
    const { sandbox } = this.#options;
    // The wait itself is not queued, since a revocation must still reach the requests that go on.
    const holder = await this.#operations.run(async () => this.#holder);
    if (!holder) return undefined;
    try {
      const drained = holder.callWithoutDeadline('drain', sandbox).then(() => 'drained');
      return (await Promise.race([drained, deadline])) === 'drained' ? undefined : await holder.call('hangUp', sandbox);
    } catch {
      // The worker has died, which is logged, or the sandbox was detached meanwhile.
      return undefined;
    }
  }

  detach(): Promise<void> {
    this.#isDetached = true;
    return this.#operations.run(async () => {
      for (const fd of this.#sockets ?? []) if (fd !== undefined) closeSync(fd);
      this.#sockets = undefined;
      await this.#withdraw();
    });
  }

  async #takeSockets(): Promise<SandboxSockets | undefined> {
    const { tcp, dns } = (await this.#options.openSockets?.()) ?? {};
    return tcp && (dns ? [takeDescriptor(tcp), takeDescriptor(dns)] : [takeDescriptor(tcp)]);
  }

  async #withdraw(): Promise<void> {
    const holder = this.#holder;
    this.#holder = undefined;
    // A worker that cannot let go of the sockets is ended, which closes them too.
    await holder?.call('detach', this.#options.sandbox).catch(() => holder.stop());
  }
}

function signatureOf(base: Policy, { layers, grants, ...rest }: PolicyOverrides): string {
  return JSON.stringify([base.hash, layers.map(({ hash }) => hash), grants.map(({ id }) => id), rest]);
}
