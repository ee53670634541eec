import type { Policy } from '../../broker/policy/model.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { OutkeyError } from '../../core/errors.ts';
import { newId } from '../../core/ids.ts';
import type { SandboxRecord } from '../store/schema.ts';
import { Sandbox } from './sandbox.ts';
import type { Actor, Services } from './services.ts';

const NO_NETWORK = { text: 'version: 1\nname: no-network\n', file: 'no-network' };

interface PolicyText {
  text: string;
  /** What to call it in errors. */
  file: string;
}

export interface CreateOptions {
  /** The name of an applied policy, or a policy's text. Without one, every request is refused. */
  policy?: string | PolicyText;
  ephemeral?: boolean;
}

/** Every sandbox of this node. */
export class Sandboxes {
  readonly #services: Services;
  readonly #all = new Map<string, Sandbox>();

  constructor(services: Services) {
    this.#services = services;
  }

  async recover(): Promise<void> {
    const { store, machines, templates } = this.#services;
    await machines.sweep(new Set());
    for (const { id } of await store.sandboxes()) await store.removeSandbox(id);
    await templates.sweep(new Set());
  }

  list(actor: Actor): Sandbox[] {
    return [...this.#all.values()].filter(({ record }) => record.tenant === actor.tenant);
  }

  get(actor: Actor, id: string): Sandbox {
    const sandbox = this.#all.get(id);
    if (sandbox?.record.tenant === actor.tenant) return sandbox;
    throw new OutkeyError('not_found', `There is no sandbox ${id}.`, 'List them with `outkey ls`.');
  }

  async create(actor: Actor, { policy: source = NO_NETWORK, ephemeral }: CreateOptions): Promise<Sandbox> {
    const { authority, config, machines, node, store, templates } = this.#services;
    const named = typeof source === 'string';
    const policy = named ? await authority.policies.get(actor.tenant, source) : parsePolicy(source.text, source.file);
    await authority.checkSecrets(actor.tenant, policy);
    const template = await templates.ensure(actor.tenant, config.sandbox);

    const record: SandboxRecord = {
      id: newId('sb'),
      tenant: actor.tenant,
      node,
      epoch: 0,
      state: 'creating',
      createdAt: new Date().toISOString(),
      createdBy: actor.name,
      ephemeral: Number(ephemeral ?? false),
      policyName: policy.name,
      policyText: named ? null : source.text,
      template: template.id,
      machine: null,
    };
    await store.addSandbox(record);
    const sandbox = new Sandbox(this.#services, record);
    this.#all.set(sandbox.id, sandbox);
    try {
      await sandbox.serially(async () => {
        const machine = await machines.restore(template, template.disk, template.state);
        await sandbox.connect(machine);
        await machine.wake();
        await sandbox.advance('start', { machine: machine.id, epoch: 1 });
      });
      return sandbox;
    } catch (error) {
      await this.remove(sandbox);
      throw error;
    }
  }

  /** Stores a policy by name. Once it resolves, every sandbox that follows that name is under it. */
  async applyPolicy(actor: Actor, { text, file }: PolicyText): Promise<Policy> {
    const policy = await this.#services.authority.policies.apply(actor.tenant, text, file);
    const followers = this.list(actor).filter(
      ({ record }) => record.policyText === null && record.policyName === policy.name,
    );
    await Promise.all(followers.map((sandbox) => sandbox.serially(() => sandbox.reloadPolicy())));
    return policy;
  }

  remove(sandbox: Sandbox): Promise<void> {
    return sandbox.serially(async () => {
      await sandbox.advance('delete');
      await sandbox.disconnect();
      await this.#services.store.removeSandbox(sandbox.id);
      this.#all.delete(sandbox.id);
    });
  }
}
