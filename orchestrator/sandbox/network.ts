// Hands each running sandbox's sockets to the broker, and keeps the broker's copy of its policy current.
import type { TaintStore } from '../../broker/access/taint-store.ts';
import type { Trust } from '../../broker/pki/leaves.ts';
import type { BrokerPool } from '../../broker/workers/pool.ts';
import { Queue } from '../../core/queue.ts';
import { stepDone } from '../../core/step.ts';
import type { Machine } from '../runtime/machine.ts';
import { Moved } from '../store/states.ts';
import type { SandboxPolicies } from './policies.ts';
import type { Sandbox } from './sandbox.ts';
import { addTaints, taintNamesOf } from './taints.ts';

interface Attachment {
  readonly reloads: Queue;
  /** This is the hash of the sandbox's own policy as the broker has it, or undefined while that is changing. */
  policyHash?: string | undefined;
}

interface Scope {
  readonly tenant?: string | undefined;
  readonly policy?: string | undefined;
}

export class SandboxNetwork {
  readonly #broker: BrokerPool;
  readonly #policies: SandboxPolicies;
  readonly #runtime: string;
  readonly #attachments = new Map<Sandbox, Attachment>();

  constructor(broker: BrokerPool, policies: SandboxPolicies, runtime: string) {
    this.#broker = broker;
    this.#policies = policies;
    this.#runtime = runtime;
  }

  isAttached(sandbox: Sandbox): boolean {
    return this.#attachments.has(sandbox);
  }

  /** Takes over the connections that wait for this daemon. Returns a function that resets those of unattached machines. */
  inheritSockets(): () => void {
    return this.#broker.inheritSockets();
  }

  /** From here on, the broker takes the machine's traffic for this sandbox's. */
  async attach(sandbox: Sandbox, machine: Machine, trust: Trust): Promise<void> {
    const scope = await this.#policies.scope(sandbox);
    const policy = await this.#policies.own(sandbox);
    if (sandbox.hasMoved) throw new Moved(sandbox.id);
    const { id, tenant } = sandbox.record;
    const openSockets = (): ReturnType<Machine['instance']['openBrokerSockets']> =>
      machine.instance.openBrokerSockets();
    await this.#broker.attach({
      sandbox: id,
      tenant,
      subject: scope.subject,
      trust,
      isNew: sandbox.record.state === 'creating',
      vmm: this.#runtime,
      policy,
      scope,
      taints: taintStoreOf(sandbox),
      machine: machine.id,
      openSockets,
    });
    stepDone('broker.attach');
    if (sandbox.hasMoved) throw new Moved(sandbox.id);
    this.#attachments.set(sandbox, { reloads: new Queue() });
    // Another policy may have been applied meanwhile.
    await this.reloadPolicy(sandbox);
  }

  detach(sandbox: Sandbox): Promise<void> {
    this.#attachments.delete(sandbox);
    return this.#broker.detach(sandbox.id);
  }

  /** This takes no lock, since a policy must not wait behind a slow operation. */
  async reloadPolicy(sandbox: Sandbox): Promise<void> {
    const attachment = this.#attachments.get(sandbox);
    const isCurrent = (): boolean => this.#attachments.get(sandbox) === attachment;
    // Reloads run one after another, so that an older answer from the store cannot arrive last.
    await attachment?.reloads.run(async () => {
      if (!isCurrent()) return;
      attachment.policyHash = undefined;
      const scope = await this.#policies.scope(sandbox);
      const policy = await this.#policies.own(sandbox);
      if (isCurrent()) await this.#broker.setPolicy(sandbox.id, policy, scope);
      attachment.policyHash = policy.hash;
    });
  }

  /**
   * Enforces the guardrails, grants and revocations that are now in the store, and an applied policy if one is named. Once
   * this resolves, requests that are no longer allowed have been ended. Without a tenant, it covers all of them.
   */
  async refresh({ tenant, policy }: Scope = {}): Promise<void> {
    if (policy !== undefined) await this.followPolicies({ tenant, policy });
    await this.#broker.refresh(tenant);
  }

  /** Reloads the sandboxes whose applied policy has changed. It asks the store once for each name. */
  async followPolicies({ tenant, policy }: Scope = {}): Promise<void> {
    const hashes = new Map<string, Promise<string>>();
    const followers = [...this.#attachments].filter(([{ record }]) => {
      const isInScope =
        (tenant ?? record.tenant) === record.tenant && (policy ?? record.policyName) === record.policyName;
      return record.policyText === null && isInScope;
    });
    await Promise.all(
      followers.map(async ([sandbox, attachment]) => {
        const name = `${sandbox.record.tenant} ${sandbox.record.policyName}`;
        const hash = hashes.get(name) ?? this.#policies.own(sandbox).then((current) => current.hash);
        hashes.set(name, hash);
        if ((await hash) !== attachment.policyHash) await this.reloadPolicy(sandbox);
      }),
    );
  }

  /** Whether one of the sandbox's requests is in flight, or waits for approval. */
  isBusy({ id }: Sandbox): Promise<boolean> {
    return this.#broker.isBusy(id);
  }
}

/** Only the node that owns a sandbox serves it, so its record is never behind the store's. */
function taintStoreOf(sandbox: Sandbox): TaintStore {
  return {
    isShared: false,
    get names() {
      return taintNamesOf(sandbox.record);
    },
    add(names, rule) {
      const origin = { since: new Date().toISOString(), rule, source: sandbox.id };
      return sandbox.changeTaints((stored) =>
        addTaints(
          stored,
          [...new Set(names)].map((name) => ({ name, ...origin })),
        ),
      );
    },
  };
}
