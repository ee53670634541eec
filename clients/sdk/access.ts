import type { PolicySources } from '../../broker/admin/views.ts';
import type { Grant } from '../../broker/policy/model.ts';
import type { Taint } from '../../orchestrator/sandbox/taints.ts';
import type { Cancellable, Connection } from './connection.ts';
import { route } from './transport.ts';

/** What one sandbox may reach. Each change is in force when its call resolves. */
export class Access {
  readonly #connection: Connection;
  readonly #path: string;

  constructor(connection: Connection, sandboxPath: string) {
    this.#connection = connection;
    this.#path = sandboxPath;
  }

  /** Describes the policy in force, with guardrails, grants and narrowings. */
  policy(options?: Cancellable): Promise<Record<string, unknown>> {
    return this.#connection.get(`${this.#path}/policy`, options);
  }

  sources(options?: Cancellable): Promise<PolicySources> {
    return this.#connection.get(`${this.#path}/policy/sources`, options);
  }

  /** This cannot be undone. */
  async narrow(text: string, options?: Cancellable): Promise<void> {
    await this.#connection.send('POST', `${this.#path}/narrow`, { text, file: 'narrowing' }, options);
  }

  async taints(options?: Cancellable): Promise<Taint[]> {
    return (await this.#connection.get<{ taints: Taint[] }>(`${this.#path}/taints`, options)).taints;
  }

  /** Only an admin may lift a taint. */
  async untaint(taint: string, reason: string, options?: Cancellable): Promise<void> {
    await this.#connection.send('POST', `${this.#path}/untaint`, { taint, reason }, options);
  }

  /** `rule` is an allow rule, as in a policy. */
  grant({ signal, ...grant }: Pick<Grant, 'rule' | 'reason'> & Cancellable & { seconds: number }): Promise<Grant> {
    return this.#connection.post(`${this.#path}/grants`, grant, { signal });
  }

  async grants(options?: Cancellable): Promise<Grant[]> {
    return (await this.#connection.get<{ grants: Grant[] }>(`${this.#path}/grants`, options)).grants;
  }

  async withdraw(grant: string, options?: Cancellable): Promise<void> {
    await this.#connection.send('DELETE', route`/v1/grants/${grant}`, undefined, options);
  }

  /** Cuts off the sandbox and its branches, and gives their ids. */
  async revoke(reason: string, options?: Cancellable): Promise<string[]> {
    const path = `${this.#path}/revoke`;
    return (await this.#connection.send<{ sandboxes: string[] }>('POST', path, { reason }, options)).sandboxes;
  }

  async restore(options?: Cancellable): Promise<void> {
    await this.#connection.send('DELETE', `${this.#path}/revoke`, undefined, options);
  }
}
