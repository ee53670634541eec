import { Socket } from 'node:net';
import { Agent, type buildConnector, Client, type Dispatcher } from 'undici';
import { DEFAULT_PORTS } from '../policy/host.ts';
import type { Dialer } from './dial.ts';
import { MAX_HEAD_BYTES, SILENCE_TIMEOUT_MS } from './limits.ts';
import { Refusal } from './refusal.ts';

const MAX_IDLE_MS = 60_000;

/**
 * One sandbox's pool of connections to origins. It is not shared, since an origin may tie state to a connection.
 * It has a limit of its own, since idle connections and dials outlive the guest's.
 */
export function createUpstream(dial: Dialer, maxConnections: number): Dispatcher {
  let open = 0;
  const dialWithinLimit = async ({ protocol, hostname, port }: buildConnector.Options): Promise<Socket> => {
    if (open >= maxConnections) {
      const reason = `${open} connections to origins are open. Wait, or raise broker.limits.connections.`;
      throw new Refusal('upstream_unreachable', reason);
    }
    open += 1;
    try {
      const scheme = protocol === 'https:' ? 'https' : 'http';
      const host = hostname.includes(':') ? `[${hostname}]` : hostname;
      const socket = await dial({ scheme, host, port: Number(port) || DEFAULT_PORTS[scheme] });
      return socket.once('close', () => (open -= 1));
    } catch (error) {
      open -= 1;
      throw error;
    }
  };
  return new Agent({
    async connect(options, done) {
      const result = await dialWithinLimit(options).catch((error: Error) => error);
      if (result instanceof Error) done(result, null);
      else done(null, result);
    },
    maxHeaderSize: MAX_HEAD_BYTES,
    headersTimeout: SILENCE_TIMEOUT_MS,
    bodyTimeout: SILENCE_TIMEOUT_MS,
    keepAliveMaxTimeout: MAX_IDLE_MS,
  });
}

/** undici reads its parser from disk at its first connection. This makes one, to nowhere, while files can be read. */
export async function preloadUpstreamParser(): Promise<void> {
  const connect: buildConnector.connector = (_, done) => queueMicrotask(() => done(null, new Socket()));
  const client = new Client('http://preload.invalid', { connect });
  await client.request({ method: 'GET', path: '/' }).catch(() => {});
  await client.destroy();
}
