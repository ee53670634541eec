// What only the host's owner may do: to tenants, to the daemon and to a fleet's nodes.
import { text } from 'node:stream/consumers';
import type { ConfigChanges } from '../../core/live-config.ts';
import type { DrainLine } from '../../orchestrator/fleet/drain.ts';
import type { SignInLink } from '../../orchestrator/frontends/console/protocol.ts';
import type { Unsaved } from '../../orchestrator/frontends/rest/checkpoints.ts';
import type { NodeView } from '../../orchestrator/frontends/rest/nodes.ts';
import type { TenantChanges, TenantInfo } from '../../orchestrator/teams/tenants.ts';
import { type Cancellable, Resource } from './connection.ts';
import { route } from './transport.ts';

export class Tenants extends Resource {
  create(name: string, { signal, ...settings }: TenantChanges & Cancellable = {}): Promise<TenantInfo> {
    return this.connection.send('POST', '/v1/tenants', { name, ...settings }, { signal });
  }

  async list(options?: Cancellable): Promise<TenantInfo[]> {
    return (await this.connection.get<{ tenants: TenantInfo[] }>('/v1/tenants', options)).tenants;
  }

  get(name: string, options?: Cancellable): Promise<TenantInfo> {
    return this.connection.get(route`/v1/tenants/${name}`, options);
  }

  /** Null removes a setting, and one that is left out stays. */
  set(name: string, { signal, ...settings }: TenantChanges & Cancellable): Promise<TenantInfo> {
    return this.connection.send('POST', route`/v1/tenants/${name}/settings`, settings, { signal });
  }

  suspend(name: string, { reason, ...options }: Cancellable & { reason?: string } = {}): Promise<TenantInfo> {
    return this.connection.send('POST', route`/v1/tenants/${name}/suspend`, { reason }, options);
  }

  resume(name: string, options?: Cancellable): Promise<TenantInfo> {
    return this.connection.send('POST', route`/v1/tenants/${name}/resume`, undefined, options);
  }

  /** Destroys all that the tenant holds. Without `force`, a running sandbox stops that. */
  remove(name: string, { force = false, ...options }: Cancellable & { force?: boolean } = {}): Promise<void> {
    return this.connection.send('DELETE', route`/v1/tenants/${name}?force=${String(force)}`, undefined, options);
  }
}

export class Host extends Resource {
  health(options?: Cancellable): Promise<{ status: 'ok'; version?: string; pid?: number; warm?: number }> {
    return this.connection.get('/healthz', options);
  }

  /** Gives Prometheus's text format. */
  async metrics(options?: Cancellable): Promise<string> {
    return text(await this.connection.stream('GET', '/metrics', options));
  }

  compareConfig(options?: Cancellable): Promise<ConfigChanges> {
    return this.connection.get('/v1/config', options);
  }

  reload(options?: Cancellable): Promise<ConfigChanges> {
    return this.connection.send('POST', '/v1/config/reload', undefined, options);
  }

  consoleLink(options?: Cancellable): Promise<SignInLink> {
    return this.connection.send('POST', '/v1/console/links', {}, options);
  }

  /** Saves every running sandbox of this node, and gives those that it could not. */
  async saveAll(options?: Cancellable): Promise<Unsaved[]> {
    return (await this.connection.send<{ unsaved: Unsaved[] }>('POST', '/v1/snapshots', undefined, options)).unsaved;
  }

  /** Resolves when the daemon has begun to stop. */
  async shutDown({ signal }: Cancellable = {}): Promise<void> {
    await this.connection.transport.call('POST', '/v1/shutdown', { signal });
  }
}

export class Nodes extends Resource {
  async list(options?: Cancellable): Promise<NodeView[]> {
    return (await this.connection.get<{ nodes: NodeView[] }>('/v1/nodes', options)).nodes;
  }

  /** Yields what became of each of the node's sandboxes. */
  drain(
    name: string,
    { signal, ...json }: Cancellable & { waitSeconds?: number } = {},
  ): AsyncGenerator<DrainLine, void> {
    return this.connection.lines('POST', route`/v1/nodes/${name}/drain`, { json, signal });
  }

  undrain(name: string, options?: Cancellable): Promise<void> {
    return this.connection.send('DELETE', route`/v1/nodes/${name}/drain`, undefined, options);
  }

  remove(name: string, options?: Cancellable): Promise<void> {
    return this.connection.send('DELETE', route`/v1/nodes/${name}`, undefined, options);
  }
}
