import { OutkeyError } from '../../core/errors.ts';
import { readWorkloadToken, type Workload } from '../access/workload-tokens.ts';
import type { Trust } from '../pki/leaves.ts';
import type { Policy } from '../policy/model.ts';
import type { BrokerPool, PoolOptions } from '../workers/pool.ts';
import { codeOf } from '../../core/errors.ts';
import { parsePolicy } from '../policy/parse.ts';

const MAX_WORKLOADS = 10_000;

interface Client {
  readonly attached: Promise<void>;
  /** The name of the applied policy that the client follows, and the hash of the text that is in force. */
  readonly policy: string;
  hash: string;
  readonly expiresAt: number;
}

/** The clients of a broker that runs alone. The pool treats each as a sandbox without sockets. */
export class Workloads {
  readonly #options: PoolOptions & Trust;
  readonly #pool: BrokerPool;
  readonly #clients = new Map<string, Client>();

  constructor(pool: BrokerPool, options: PoolOptions & Trust) {
    this.#pool = pool;
    this.#options = options;
  }

  /** Returns the id under which the pool now serves the token's holder. */
  async attachWorkload(token: string): Promise<string> {
    const { authority, tenant } = this.#options;
    const workload = await readWorkloadToken(await authority.signingKey(tenant, 'workloads'), token);
    const policy = await authority.policies.get(tenant, workload.policy);
    await (this.#clients.get(workload.id) ?? this.#attach(workload, policy, token)).attached;
    return workload.id;
  }

  /** Makes a client that is already attached, and does not expire, follow an applied policy. */
  follow(id: string, { name, hash }: Policy): void {
    this.#clients.set(id, { attached: Promise.resolve(), policy: name, hash, expiresAt: Infinity });
  }

  /** Closes the connections of clients that have expired, and puts newly applied policies in force. */
  async refresh(): Promise<void> {
    const { authority, tenant } = this.#options;
    const latest = new Map<string, Policy>();
    for (const [id, client] of this.#clients) {
      if (Date.now() < client.expiresAt) continue;
      this.#clients.delete(id);
      await this.#pool.detach(id);
    }
    // One policy that cannot be read must not keep the others from being put in force.
    const failures: unknown[] = [];
    for (const [id, client] of this.#clients) {
      try {
        const policy =
          latest.get(client.policy) ?? (await authority.policies.get(tenant, client.policy).catch(denyAllIfRemoved));
        latest.set(client.policy, policy);
        if (policy.hash === client.hash) continue;
        await this.#pool.setPolicy(id, policy);
        client.hash = policy.hash;
      } catch (error) {
        failures.push(error);
      }
    }
    if (failures.length > 0) throw failures[0];
  }

  #attach({ id, subject, expiresAt }: Workload, policy: Policy, proxyToken: string): Client {
    if (this.#clients.size >= MAX_WORKLOADS) {
      throw new OutkeyError('unavailable', `${MAX_WORKLOADS} tokens are in use.`, 'Issue them with a shorter --ttl.');
    }
    const { authority, tenant, root } = this.#options;
    const taints = authority.workloadTaints(tenant, { id, expiresAt });
    const attribution = { sandbox: id, tenant, subject, vmm: null };
    const attached = this.#pool.attach({ ...attribution, trust: { tenant, root }, policy, proxyToken, taints });
    const client = { attached, policy: policy.name, hash: policy.hash, expiresAt };
    this.#clients.set(id, client);
    attached.catch(() => this.#clients.delete(id));
    return client;
  }
}

/** A client whose policy was removed must not keep what that policy allowed. */
function denyAllIfRemoved(error: unknown): Policy {
  if (codeOf(error) !== 'not_found') throw error;
  return parsePolicy('version: 1\nname: removed', 'removed');
}
