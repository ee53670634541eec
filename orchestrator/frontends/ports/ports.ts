import { lookup } from 'node:dns/promises';
import type { Logger } from 'pino';
import type { Jail } from '../../../broker/workers/jail/jail.ts';
import { type Actor, requireHostOwner, systemActor } from '../../../core/actor.ts';
import { OutkeyError } from '../../../core/errors.ts';
import { Queue } from '../../../core/queue.ts';
import type { SandboxService } from '../../sandbox/service.ts';
import type { Store } from '../../store/store.ts';
import { type Address, formatAddress } from '../http/address.ts';
import type { Exchange } from './exchange.ts';
import { Listener, type Target } from './listener.ts';
import { RelayProcess } from './relay-process.ts';
import { newToken, TOKEN_PARAMETER } from './token.ts';
import { TcpListener } from './tcp-listener.ts';
import type { PortRecord } from '../../store/schema.ts';

const MAX_PORTS = 32;
const LOOPBACK = { host: '127.0.0.1', port: 0 };

export interface OpenPort {
  port: number;
  url: string;
  /** A raw TCP port has none. */
  token: string | null;
}

interface PortOptions {
  listen?: Address | undefined;
  protocol: PortRecord['protocol'];
}

type AnyListener = Listener | TcpListener;

interface GuestPort {
  readonly tenant: string;
  readonly id: string;
  readonly port: number;
}

interface Deps {
  sandboxes: Pick<SandboxService, 'changePort' | 'connect' | 'node'>;
  store: Pick<Store, 'ports' | 'portsOf' | 'putPort' | 'removePort'>;
  jail: Jail;
  log: Logger;
}

/** The guest ports that this host forwards. They last through pauses, moves and restarts, until they or their sandbox go. */
export class Ports {
  readonly #deps: Deps;
  /** The keys are the sandbox's id, and then the guest's port. */
  readonly #forwards = new Map<string, Map<number, AnyListener>>();
  readonly #relay: RelayProcess;
  readonly #changes = new Queue();

  private constructor(deps: Deps) {
    this.#deps = deps;
    this.#relay = new RelayProcess(deps.jail, deps.log);
    // A port follows a sandbox that has only moved to another node, and its row is then still there.
    deps.sandboxes.node.on('unregistered', ({ id, state }) => {
      if (state === 'deleting') void this.#changes.run(() => this.#drop(id));
    });
  }

  static async restore(deps: Deps): Promise<Ports> {
    const ports = new Ports(deps);
    const { store, log } = deps;
    for (const { tenant, sandbox, port, protocol, tokenHash, listenHost, listenPort } of await store.ports()) {
      try {
        const at = { host: listenHost, port: listenPort };
        const forward = await ports.#listen(at, { tenant, id: sandbox, port }, { protocol, tokenHash });
        ports.#of(sandbox).set(port, forward);
      } catch (error) {
        log.error({ err: error, sandbox, port }, 'a port is no longer forwarded');
      }
    }
    return ports;
  }

  /** Opening a port again keeps its address unless another is given, and replaces its token. */
  open(actor: Actor, id: string, port: number, options: PortOptions): Promise<OpenPort> {
    return this.#deps.sandboxes.changePort(actor, id, { action: 'port.open', port }, () => {
      if (options.listen) requireHostOwner(actor, 'choose an address on the host');
      return this.#changes.run(() => this.#open({ tenant: actor.tenant, id, port }, options));
    });
  }

  /** This is harmless if the port is not open. */
  close(actor: Actor, id: string, port: number): Promise<void> {
    return this.#deps.sandboxes.changePort(actor, id, { action: 'port.close', port }, () =>
      this.#changes.run(async () => {
        await this.#deps.store.removePort(id, port);
        await this.#drop(id, (each) => each === port);
      }),
    );
  }

  async closeAll(actor: Actor, id: string): Promise<void> {
    for (const { port } of await this.#deps.store.portsOf(id)) await this.close(actor, id, port);
  }

  /** Relays one request that another front end has admitted, and then closes the caller's connection. */
  exchange(exchange: Exchange): Promise<void> {
    return this.#relay.exchange(exchange);
  }

  /** Stops forwarding the ports that were closed, opened again or removed with their sandbox through another node. */
  prune(): Promise<void> {
    return this.#changes.run(async () => {
      if (this.#forwards.size === 0) return;
      const stored = new Set((await this.#deps.store.ports()).map((each) => `${each.sandbox} ${each.port}`));
      for (const id of this.#forwards.keys()) await this.#drop(id, (port) => !stored.has(`${id} ${port}`));
    });
  }

  /** Stops listening. The store still has the ports, for the next daemon. */
  stop(): Promise<void> {
    for (const forwards of this.#forwards.values())
      for (const forward of forwards.values()) if (forward instanceof TcpListener) forward.close();
    this.#forwards.clear();
    return this.#relay.stop();
  }

  async #open({ tenant, id, port }: GuestPort, { listen, protocol }: PortOptions): Promise<OpenPort> {
    const forwards = this.#of(id);
    const previous = forwards.get(port);
    if (!previous && forwards.size >= MAX_PORTS) {
      const fix = 'Close one with `outkey port --close`.';
      throw new OutkeyError('conflict', `Sandbox ${id} has ${MAX_PORTS} ports open.`, fix);
    }
    // A port that was opened with a token must not lose it unasked.
    if (previous && previous instanceof TcpListener !== (protocol === 'tcp')) {
      const message = `Port ${port} of sandbox ${id} is forwarded as ${protocol === 'tcp' ? 'HTTP' : 'raw TCP'} already.`;
      throw new OutkeyError('conflict', message, 'Close it first, with `outkey port --close`.');
    }
    const { token, tokenHash } = newToken();
    // The host may be a name, such as localhost. One that does not resolve fails below.
    const at = listen && {
      ...listen,
      host: (await lookup(listen.host).catch(() => undefined))?.address ?? listen.host,
    };
    const stays = previous && (!at || (at.host === previous.address.address && at.port === previous.address.port));
    const forward = stays
      ? previous
      : await this.#listen(at ?? LOOPBACK, { tenant, id, port }, { protocol, tokenHash });
    const { address: listenHost, port: listenPort } = forward.address;
    try {
      await this.#deps.store.putPort({ tenant, sandbox: id, port, listenHost, listenPort, protocol, tokenHash });
    } catch (error) {
      if (!stays) await this.#close(forward);
      throw error;
    }
    const replaced = this.#of(id).get(port);
    this.#of(id).set(port, forward);
    if (replaced && !stays) await this.#close(replaced);
    const authority = formatAddress({ host: listenHost, port: listenPort });
    if (forward instanceof TcpListener) return { port, token: null, url: `tcp://${authority}` };
    forward.tokenHash = tokenHash;
    if (stays) await this.#relay.serve(forward);
    return { port, token, url: `http://${authority}/?${TOKEN_PARAMETER}=${token}` };
  }

  async #listen(
    at: Address,
    { tenant, id, port }: GuestPort,
    { protocol, tokenHash }: Pick<PortRecord, 'protocol' | 'tokenHash'>,
  ): Promise<AnyListener> {
    const target: Target = {
      port,
      dial: (client) => this.#deps.sandboxes.connect(systemActor(tenant, 'port'), id, port, { client }),
    };
    if (protocol === 'tcp') return TcpListener.open(at, target);
    const listener = await Listener.open(at, target, tokenHash);
    try {
      await this.#relay.serve(listener);
      return listener;
    } catch (error) {
      await this.#relay.close(listener);
      throw error;
    }
  }

  async #close(listener: AnyListener): Promise<void> {
    if (listener instanceof TcpListener) listener.close();
    else await this.#relay.close(listener);
  }

  #of(id: string): Map<number, AnyListener> {
    const forwards = this.#forwards.get(id) ?? new Map<number, AnyListener>();
    this.#forwards.set(id, forwards);
    return forwards;
  }

  async #drop(id: string, which: (port: number) => boolean = () => true): Promise<void> {
    const forwards = this.#forwards.get(id);
    for (const [port, forward] of forwards ?? []) if (which(port) && forwards?.delete(port)) await this.#close(forward);
    if (forwards?.size === 0) this.#forwards.delete(id);
  }
}
