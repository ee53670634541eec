// The only way out for the fetch of an image that a Dockerfile chose. A registry can redirect, so every connection is
// checked, as a guest's would be.
import { createServer } from 'node:http';
import type { Duplex } from 'node:stream';
import { createDialer } from '../../../broker/net/dial.ts';
import { parseAuthority } from '../../../broker/net/host.ts';
import { Refusal } from '../../../broker/net/refusal.ts';
import type { UpstreamConfig } from '../../../core/config.ts';
import { OutkeyError } from '../../../core/errors.ts';
import { bindSocket } from '../../host/libc.ts';
import { NetworkNamespace } from '../../host/namespace.ts';

const LISTENER = { address: '127.0.0.1', port: 3128 };
const MAX_CONNECTIONS = 64;

export const GUARDED_PROXY_URL = `http://${LISTENER.address}:${LISTENER.port}`;

/** Throws to refuse a connection, before its host is looked up. */
export type CheckHost = (host: string, port: number) => void;

export class GuardedProxy {
  /** This is the latest refusal, of which the client sees only a status. */
  refusal: string | undefined;
  /** This is what `checkHost` last threw. */
  denial: OutkeyError | undefined;
  readonly #clients = new Set<Duplex>();
  readonly #server = createServer((_, response) => response.writeHead(403).end());

  /** Listens in the network namespace of a process, where loopback is up. */
  constructor(pid: number, upstream: UpstreamConfig, checkHost?: CheckHost) {
    const dial = createDialer(upstream);
    this.#server.maxConnections = MAX_CONNECTIONS;
    this.#server.on('connect', async ({ url = '' }, client: Duplex, head: Buffer) => {
      this.#clients.add(client.on('error', () => {}).once('close', () => this.#clients.delete(client)));
      try {
        const { host, port } = parseAuthority(url) ?? {};
        if (host === undefined || port === undefined) throw new Refusal('invalid_host', 'A host is malformed.');
        checkHost?.(host, port);
        const origin = await dial({ scheme: 'http', host, port }, []);
        if (client.destroyed) return void origin.destroy();
        client.once('close', () => origin.destroy()).write('HTTP/1.1 200 OK\r\n\r\n');
        origin.on('error', () => client.destroy()).write(head);
        client.pipe(origin).pipe(client);
      } catch (error) {
        if (error instanceof Refusal) this.refusal = error.message;
        if (error instanceof OutkeyError) this.denial = error;
        client.end('HTTP/1.1 403 Forbidden\r\n\r\n');
      }
    });
    const namespace = NetworkNamespace.of(pid);
    try {
      this.#server.listen({ fd: namespace.enter(() => bindSocket('tcp', LISTENER)) });
    } finally {
      namespace.close();
    }
  }

  close(): void {
    this.#server.close().closeAllConnections();
    for (const client of this.#clients) client.destroy();
  }
}
