import type { Policy } from '../../broker/policy/model.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { OutkeyError } from '../../core/errors.ts';
import type { Agent } from '../guest/agent.ts';
import { TRUST_ENVIRONMENT } from '../guest/trust.ts';
import type { Machine } from '../machines/machine.ts';
import type { SandboxRecord } from '../store/schema.ts';
import type { Services } from './services.ts';
import { nextState, type Transition } from './states.ts';

/** A sandbox: its stored record, and the machine that it has while it runs. */
export class Sandbox {
  readonly services: Services;
  #record: SandboxRecord;
  #machine: Machine | undefined;
  #ownPolicy: Policy | undefined;
  #queue: Promise<unknown> = Promise.resolve();

  constructor(services: Services, record: SandboxRecord) {
    this.services = services;
    this.#record = record;
  }

  get id(): string {
    return this.#record.id;
  }

  get record(): Readonly<SandboxRecord> {
    return this.#record;
  }

  get agent(): Agent {
    if (this.#machine) return this.#machine.agent;
    throw new OutkeyError('conflict', `Sandbox ${this.id} is ${this.#record.state}.`, 'Check `outkey ls`.');
  }

  /** Runs a lifecycle operation after every one that was asked for before it. */
  serially<T>(operation: () => Promise<T>): Promise<T> {
    const result = this.#queue.then(operation);
    this.#queue = result.catch(() => {});
    return result;
  }

  async advance(transition: Transition, changes: Partial<SandboxRecord> = {}): Promise<void> {
    const update = { ...changes, state: nextState(this.id, this.#record.state, transition) };
    await this.services.store.updateSandbox(this.id, update);
    this.#record = { ...this.#record, ...update };
  }

  /** The policy in force today. */
  async policy(): Promise<Policy> {
    const { tenant, policyName, policyText } = this.#record;
    if (policyText === null) return this.services.authority.policies.get(tenant, policyName);
    return (this.#ownPolicy ??= parsePolicy(policyText, policyName));
  }

  /** What every command finds in its environment. */
  async environment(): Promise<Record<string, string>> {
    const placeholders = await this.services.authority.environment(this.#record.tenant, await this.policy());
    return { LANG: 'C.UTF-8', ...TRUST_ENVIRONMENT, ...placeholders };
  }

  /** Gives a machine this sandbox's identity: from here on, the broker takes its traffic for ours. */
  async connect(machine: Machine): Promise<void> {
    this.#machine = machine;
    await this.services.broker.attach({
      sandbox: this.id,
      tenant: this.#record.tenant,
      vmm: this.services.machines.vmm.name,
      policy: await this.policy(),
      openSockets: () => machine.spec.namespace.openBrokerSockets(),
    });
  }

  async reloadPolicy(): Promise<void> {
    if (this.#machine) await this.services.broker.setPolicy(this.id, await this.policy());
  }

  /** Ends the machine, if there is one. */
  async disconnect(): Promise<void> {
    const machine = this.#machine;
    this.#machine = undefined;
    await Promise.all([this.services.broker.detach(this.id), machine?.destroy()]);
  }
}
