// Relays one admitted request to a server in a guest, and its reply back. That server may answer with anything.
import { Agent, STATUS_CODES, type IncomingMessage, type ServerResponse } from 'node:http';
import { pipeline, type Duplex } from 'node:stream';
import { createProxyServer, type ProxyServer } from 'http-proxy-3';
import { guardUnframedReply } from '../../../broker/proxy/reset.ts';
import { COOKIE_PREFIX } from './token.ts';

const HOP_BY_HOP = ['connection', 'keep-alive', 'transfer-encoding', 'trailer'];

export interface Bridge {
  /** A fresh connection to the port. */
  guest: Duplex;
  port: number;
  setCookie: string | undefined;
  /** Asks the daemon how the connection ended, since every end looks the same from here. */
  wasCut(): Promise<boolean>;
}

export function relayRequest(request: IncomingMessage, response: ServerResponse, bridge: Bridge): void {
  const proxy = proxyTo(bridge);
  proxy.on('error', () => (response.headersSent ? response.destroy() : refuse(response, 502, silence(bridge))));
  // The library would pass on a head that Node refuses to write, and that would end the relay.
  proxy.on('proxyRes', (reply) => {
    const { headers } = guardCookies(reply, bridge);
    const isChunked = /chunked$/i.test(headers['transfer-encoding'] ?? '');
    const hasLength = headers['content-length'] !== undefined;
    const endsWithConnection = !isChunked && !hasLength;
    for (const name of HOP_BY_HOP) delete headers[name];
    const status = reply.statusCode ?? 0;
    if (status < 200)
      return refuse(response, 502, `Port ${bridge.port} in the sandbox answered with the status ${status}.`);
    try {
      guardUnframedReply(response, hasLength);
      response.writeHead(status, headers).flushHeaders();
      pipeline(endsWithConnection ? unlessCut(reply, bridge) : reply, response, () => {});
    } catch {
      response.destroy();
    }
  });
  proxy.web(request, response, { selfHandleResponse: true });
}

/** A reply without a length would otherwise look whole. The caller gets it in chunks, and then without the last. */
async function* unlessCut(reply: IncomingMessage, { wasCut }: Bridge): AsyncGenerator<Buffer> {
  yield* reply;
  if (await wasCut()) throw new Error('The connection to the guest was cut.');
}

export function relayUpgrade(request: IncomingMessage, client: Duplex, head: Buffer, bridge: Bridge): void {
  const proxy = proxyTo(bridge);
  let open = false;
  proxy
    .on('open', () => (open = true))
    .on('error', () => (open ? client.destroy() : refuse(client, 502, silence(bridge))));
  proxy.on('proxyReqWs', (outgoing) => {
    outgoing.on('upgrade', (reply) => guardCookies(reply, bridge));
    // The library would buffer such a reply's body without bound.
    outgoing.on('response', ({ statusCode }) => {
      refuse(client, 502, `Port ${bridge.port} in the sandbox refused the WebSocket, with the status ${statusCode}.`);
      bridge.guest.destroy();
    });
  });
  proxy.ws(request, client, head);
}

export function refuse(client: ServerResponse | Duplex, status: number, reason: string): void {
  const type = 'text/plain; charset=utf-8';
  if (client.writableEnded) return;
  if ('writeHead' in client) client.writeHead(status, { 'content-type': type }).end(`${reason}\n`);
  // Nothing times out an upgrade's socket, so one whose peer never hangs up would keep its place for good.
  else
    client.end(
      `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\ncontent-type: ${type}\r\nconnection: close\r\n\r\n${reason}\n`,
      () => client.destroy(),
    );
}

function proxyTo({ guest, port }: Bridge): ProxyServer {
  const agent = Object.assign(new Agent(), { createConnection: () => guest });
  return createProxyServer({ agent, target: `http://localhost:${port}` });
}

/** The guest must not replace the cookie of another sandbox's port. */
function guardCookies(reply: IncomingMessage, { setCookie }: Bridge): IncomingMessage {
  const theirs =
    reply.headers['set-cookie']?.filter((cookie) => !cookie.replace(/^[\s=]+/, '').startsWith(COOKIE_PREFIX)) ?? [];
  reply.headers['set-cookie'] = setCookie ? [...theirs, setCookie] : theirs;
  return reply;
}

function silence({ port }: Bridge): string {
  return `Nothing answered on port ${port} in the sandbox.`;
}
