import { lookup } from 'node:dns/promises';
import { isIPv6 } from 'node:net';
import { OutkeyError } from '../../core/errors.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import type { Sandboxes } from '../sandbox/sandboxes.ts';
import { Forward } from './forward.ts';
import { newToken, TOKEN_PARAMETER } from './token.ts';

const MAX_PORTS = 32;
const LOOPBACK = { host: '127.0.0.1', port: 0 };

export interface OpenPort {
  port: number;
  url: string;
  token: string;
}

/** The guest ports that the host forwards. They last through pauses and restarts, until they or their sandbox go. */
export class Ports {
  readonly #forwards = new Map<Sandbox, Map<number, Forward>>();

  static async restore(sandboxes: Sandboxes): Promise<Ports> {
    const ports = new Ports();
    const { store, log } = sandboxes.services;
    for (const record of await store.ports()) {
      try {
        const sandbox = sandboxes.get(record, record.sandbox);
        const forward = new Forward(sandbox, record.port, record.tokenHash);
        await forward.listen(record.listenHost, record.listenPort);
        ports.#of(sandbox).set(record.port, forward);
      } catch (error) {
        log.error({ err: error, sandbox: record.sandbox, port: record.port }, 'a port is no longer forwarded');
      }
    }
    return ports;
  }

  /** Opening a port again keeps its address unless another is given, and replaces its token. */
  async open(sandbox: Sandbox, port: number, listen?: typeof LOOPBACK): Promise<OpenPort> {
    const forwards = this.#of(sandbox);
    const previous = forwards.get(port);
    if (!previous && forwards.size >= MAX_PORTS) {
      throw new OutkeyError(
        'conflict',
        `Sandbox ${sandbox.id} has ${MAX_PORTS} ports open.`,
        'Close one with `outkey port --close`.',
      );
    }
    const { token, tokenHash } = newToken();
    // The host may be a name, such as localhost. One that does not resolve fails below.
    const host = listen && (await lookup(listen.host).catch(() => undefined))?.address;
    const stays = previous && (!listen || (host === previous.address.address && listen.port === previous.address.port));
    const forward = stays ? previous : new Forward(sandbox, port, tokenHash);
    if (!stays) await forward.listen((listen ?? LOOPBACK).host, (listen ?? LOOPBACK).port);
    const { address: listenHost, port: listenPort } = forward.address;
    try {
      await sandbox.services.store.putPort({
        tenant: sandbox.record.tenant,
        sandbox: sandbox.id,
        port,
        listenHost,
        listenPort,
        tokenHash,
      });
    } catch (error) {
      if (!stays) forward.close();
      throw error;
    }
    forward.tokenHash = tokenHash;
    if (stays) previous.hangUp();
    else previous?.close();
    forwards.set(port, forward);
    return {
      port,
      token,
      url: `http://${isIPv6(listenHost) ? `[${listenHost}]` : listenHost}:${listenPort}/?${TOKEN_PARAMETER}=${token}`,
    };
  }

  /** Harmless if the port is not open. */
  async close(sandbox: Sandbox, port: number): Promise<void> {
    await sandbox.services.store.removePort(sandbox.id, port);
    this.#of(sandbox).get(port)?.close();
    this.#of(sandbox).delete(port);
  }

  /** Stops listening. The store still has the ports, for the next daemon. */
  stop(): void {
    for (const sandbox of this.#forwards.keys()) this.#drop(sandbox);
  }

  #of(sandbox: Sandbox): Map<number, Forward> {
    let forwards = this.#forwards.get(sandbox);
    if (!forwards) {
      this.#forwards.set(sandbox, (forwards = new Map()));
      sandbox.once('removed', () => this.#drop(sandbox));
    }
    return forwards;
  }

  #drop(sandbox: Sandbox): void {
    for (const forward of this.#forwards.get(sandbox)?.values() ?? []) forward.close();
    this.#forwards.delete(sandbox);
  }
}
