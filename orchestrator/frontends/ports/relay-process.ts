// Keeps the jailed process of relay-main.ts running, from the first forwarded port on.
import type { Duplex } from 'node:stream';
import type { Logger } from 'pino';
import { z } from 'zod';
import type { Descriptor, Schemas } from '../../../core/ipc-channel.ts';
import type { Jail } from '../../../broker/workers/jail/jail.ts';
import { JailedProcess } from '../../../broker/workers/jail/jailed-process.ts';
import { WorkerSlot } from '../../../broker/workers/slot.ts';
import { OutkeyError } from '../../../core/errors.ts';
import { type Exchange, exchange } from './exchange.ts';
import { changed, type Listener } from './listener.ts';
import { isCut } from './sockets.ts';

const PING_EVERY_MS = 5000;

export type RelayCalls = {
  /** A forward replaces one that has the same number, and ends that one's connections. */
  serve(forward: { listener: number; port: number; tokenHash: string }, sockets: [number]): void;
  /** Serves the one request that comes on `client`. */
  exchange(target: { exchange: number; port: number; isTls: boolean }, sockets: [client: number, guest: number]): void;
  wasWhole(exchange: number): boolean;
  close(listener: number): void;
  ping(nothing: null): void;
};

export type DaemonCalls = {
  bridge(request: { listener: number; bridge: number; token: string }): Descriptor;
  unbridge(request: { listener: number; bridge: number }): void;
  isBridgeCut(request: { listener: number; bridge: number }): boolean;
  isExchangeCut(exchange: number): boolean;
};

type Relay = JailedProcess<RelayCalls, DaemonCalls>;

const request = z.object({ listener: z.int(), bridge: z.int() });
const SCHEMAS: Schemas<RelayCalls, DaemonCalls> = {
  calls: {
    bridge: request.extend({ token: z.string().max(256) }),
    unbridge: request,
    isBridgeCut: request,
    isExchangeCut: z.int(),
  },
  answers: {
    serve: z.undefined(),
    exchange: z.undefined(),
    wasWhole: z.boolean(),
    close: z.undefined(),
    ping: z.undefined(),
  },
};

export class RelayProcess {
  readonly #jail: Jail;
  readonly #log: Logger;
  readonly #listeners = new Map<number, Listener>();
  readonly #numbers = new WeakMap<Listener, number>();
  /** This holds each exchange's connection to its guest. */
  readonly #exchanges = new Map<number, Duplex>();
  #nextNumber = 0;
  #isStopped = false;
  #slot: WorkerSlot<Relay> | undefined;

  constructor(jail: Jail, log: Logger) {
    this.#jail = jail;
    this.#log = log;
  }

  /** Resolves once the relay serves the listener with its present token. Its earlier connections end. */
  async serve(listener: Listener): Promise<void> {
    if (this.#isStopped) throw stopping();
    const number = this.#numbers.get(listener) ?? this.#nextNumber++;
    this.#numbers.set(listener, number);
    this.#listeners.set(number, listener);
    listener.hangUp();
    await this.#hand(await this.#running(), number);
  }

  exchange(wanted: Exchange): Promise<void> {
    const { port, isTls, connection } = wanted;
    const { socket } = wanted.request;
    const number = this.#nextNumber++;
    let relay: Relay | undefined;
    return exchange(wanted, {
      handOver: async (sockets) => {
        if (this.#isStopped) throw stopping();
        if (!socket.destroyed) this.#exchanges.set(number, connection.guest);
        socket.once('close', () => this.#exchanges.delete(number));
        relay = await this.#running();
        await relay.call('exchange', { exchange: number, port, isTls }, sockets);
      },
      wasWhole: async () => (await relay?.call('wasWhole', number).catch(() => false)) ?? false,
    });
  }

  /** Closes the listener, here and in the relay. */
  async close(listener: Listener): Promise<void> {
    const number = this.#numbers.get(listener) ?? -1;
    this.#listeners.delete(number);
    listener.close();
    const relay = await this.#slot?.current.catch(() => undefined);
    await relay?.call('close', number).catch(() => relay.kill('did not close a port'));
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    for (const listener of this.#listeners.values()) listener.close();
    this.#listeners.clear();
    await this.#slot?.close();
  }

  #running(): Promise<Relay> {
    if (this.#slot) return this.#slot.current;
    const report = (error: unknown): void => this.#log.error({ err: error }, 'a port is not served');
    const handAll = async (relay: Relay): Promise<void> => {
      for (const number of this.#listeners.keys()) await this.#hand(relay, number).catch(report);
    };
    const slot: WorkerSlot<Relay> = new WorkerSlot(
      () => this.#start(),
      () => void slot.current.then(handAll),
      this.#log,
    );
    // A slot replaces only a process that has once run.
    slot.current.catch(() => (this.#slot = undefined));
    return (this.#slot = slot).current;
  }

  async #hand(relay: Relay, number: number): Promise<void> {
    const listener = this.#listeners.get(number);
    if (!listener) return;
    const { target, tokenHash, fd } = listener;
    await relay.call('serve', { listener: number, port: target.port, tokenHash }, [fd]);
  }

  async #start(): Promise<Relay> {
    const relay: Relay = await JailedProcess.start({
      name: 'port relay',
      entry: 'orchestrator/frontends/ports/relay-main.js',
      jail: this.#jail,
      handlers: {
        bridge: ({ listener, bridge, token }) =>
          this.#listeners.get(listener)?.bridge(bridge, token) ?? Promise.reject(changed()),
        unbridge: ({ listener, bridge }) => this.#listeners.get(listener)?.unbridge(bridge),
        isBridgeCut: ({ listener, bridge }) => this.#listeners.get(listener)?.isCut(bridge) ?? true,
        isExchangeCut: (number) => isCut(this.#exchanges.get(number)),
      },
      schemas: SCHEMAS,
      log: this.#log,
    });
    // A relay that hangs misses the deadline of a call, and is replaced.
    const pings = setInterval(() => relay.call('ping', null).catch(() => {}), PING_EVERY_MS).unref();
    void relay.exited.then(() => {
      clearInterval(pings);
      for (const listener of this.#listeners.values()) listener.hangUp();
    });
    return relay;
  }
}

function stopping(): OutkeyError {
  return new OutkeyError('unavailable', 'The daemon is stopping.', 'Try again.');
}
