import { once } from 'node:events';
import {
  createServer as createPlainServer,
  type IncomingHttpHeaders,
  type IncomingMessage,
  type Server,
  type ServerResponse,
} from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { createLeaf, createRoot } from '../../broker/pki/certificates.ts';

interface SeenRequest {
  readonly method: string;
  readonly url: string;
  readonly headers: IncomingHttpHeaders;
  readonly rawHeaders: readonly string[];
  readonly body: Buffer;
  /** The client's port, which tells connections apart. */
  readonly connection: number | undefined;
  /** The client's address. */
  readonly from: string | undefined;
}

export type Handler = (request: SeenRequest, response: ServerResponse) => void;

export interface Origin {
  /** `127.0.0.1:PORT`, for `upstream.hosts`. */
  readonly address: string;
  readonly port: number;
  /** Its root certificate as PEM, for a file under `upstream.ca`. */
  readonly ca: string;
  /** Each request, once its body has arrived. */
  readonly requests: SeenRequest[];
  /** For a test that serves WebSockets. */
  readonly server: Server;
  /** May be replaced between requests. */
  handler: Handler;
  close(): Promise<void>;
}

/** A server on loopback: HTTPS for `hosts` under a CA of its own, or plain HTTP. By default it answers "ok". */
export async function startOrigin(
  options: { hosts?: string[]; handler?: Handler; plain?: boolean; host?: string } = {},
): Promise<Origin> {
  const { host = '127.0.0.1', hosts = ['api.example.test'], handler = (_, response) => response.end('ok') } = options;
  const root = await createRoot('Test origin');
  const serve = async (request: IncomingMessage, response: ServerResponse) => {
    const { method = '', url = '', headers, rawHeaders, socket } = request;
    const body = await buffer(request).catch(() => undefined);
    if (!body) return;
    const seen = { method, url, headers, rawHeaders, body, connection: socket.remotePort, from: socket.remoteAddress };
    origin.requests.push(seen);
    origin.handler(seen, response);
  };
  const server = options.plain ? createPlainServer(serve) : createServer(await createLeaf(root, hosts), serve);
  await once(server.listen(0, host), 'listening');
  const { port } = server.address() as AddressInfo;
  const origin: Origin = {
    address: `${host}:${port}`,
    port,
    ca: root.cert,
    requests: [],
    server,
    handler,
    async close() {
      server.close().closeAllConnections();
      await once(server, 'close');
    },
  };
  return origin;
}
