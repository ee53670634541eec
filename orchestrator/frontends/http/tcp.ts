// A TCP port of the API, or of the E2B adapter. Its callers need tokens.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer as createPlainServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { createServer, Server as SecureServer, type ServerOptions } from 'node:https';
import type { Duplex } from 'node:stream';
import { createSecureContext } from 'node:tls';
import type { Config, ListenerConfig } from '../../../core/config.ts';
import { bareHost } from '../../../core/endpoint.ts';
import { codeOf, invalidConfig, messageOf } from '../../../core/errors.ts';
import { limitConnections } from './connection-limit.ts';
import { headersOf, headOf } from './head.ts';
import type { Isolation } from '../../store/schema.ts';

/** One address may be a load balancer, so it can have all but the reserve. */
const CONNECTIONS = { inAll: 5120, reserved: 1024, perAddress: 64 };
/** A body has no deadline, since a command's input may come for days. TCP's probes find a caller that is gone. */
const TIMEOUTS = {
  handshakeTimeout: 30_000,
  headersTimeout: 30_000,
  requestTimeout: 0,
  keepAlive: true,
  keepAliveInitialDelay: 30_000,
  // A client that reuses a connection just as it is closed fails, so this outlasts the five minutes that E2B's keep one.
  keepAliveTimeout: 620_000,
};

export interface TcpService {
  routing(request: IncomingMessage, response: ServerResponse): void;
  /** Says whether it has taken the socket. If not, the request is served as an ordinary one. */
  takeWebSocket?(request: IncomingMessage, socket: Duplex): boolean;
}

export async function listenOnTcp(
  api: TcpService,
  section: 'api' | 'e2b',
  config: Config,
  isolation: Isolation,
): Promise<Server | undefined> {
  const { listen, tls } = config[section];
  if (!listen) return undefined;
  requireBoundary(config, isolation);
  try {
    const server = createHttpServer(TIMEOUTS, tls).on('request', api.routing);
    limitConnections(server, CONNECTIONS);
    if (api.takeWebSocket) serveUpgrades(server, api.takeWebSocket);
    await once(server.listen(listen.port, bareHost(listen)), 'listening');
    return server;
  } catch (cause) {
    const message = `The API cannot listen on ${listen.host}:${listen.port}: ${codeOf(cause) ?? messageOf(cause)}.`;
    throw invalidConfig(
      message,
      `Check the ${section} section of config.yaml, and that the key fits the certificate.`,
      { cause },
    );
  }
}

/** A port that lets others start commands opens under emulation only if the owner has chosen that. */
export function requireBoundary({ vmm }: Config, isolation: Isolation): void {
  if (isolation !== 'emulation' || vmm === 'qemu') return;
  const fix = 'Write `vmm: qemu` in config.yaml to accept that, or see `outkey doctor` for another runtime.';
  throw invalidConfig('Remote callers would get sandboxes with no hardware boundary.', fix);
}

/** The server speaks TLS if it is given a certificate, which `prepareRenewal` can then replace. */
export function createHttpServer(options: ServerOptions, tls?: ListenerConfig['tls']): Server {
  return tls ? createServer({ ...options, ...readPair(tls) }) : createPlainServer(options);
}

/** Once anyone listens for upgrades, Node hands over all of them, such as the offer of h2c that Java adds to any call. */
function serveUpgrades(server: Server, take: Required<TcpService>['takeWebSocket']): void {
  server.on('upgrade', (request, socket, rest) => {
    socket.on('error', () => {}).unshift(rest);
    if (request.headers.upgrade?.toLowerCase() === 'websocket' && take(request, socket)) return;
    const headers = headersOf(request).filter(([name]) => !/^(upgrade|connection)$/i.test(name));
    socket.unshift(headOf(request, [...headers, ['Connection', 'close']]));
    server.emit(server instanceof SecureServer ? 'secureConnection' : 'connection', socket);
  });
}

/** Reads a listener's certificate and key again. Gives a function that puts them in force for new connections. */
export function prepareRenewal(server: Server | undefined, { tls }: ListenerConfig): () => void {
  if (!(server instanceof SecureServer) || !tls) return () => {};
  try {
    const pair = readPair(tls);
    createSecureContext(pair);
    return () => server.setSecureContext(pair);
  } catch (cause) {
    const message = `${tls.cert} and ${tls.key} cannot be used: ${codeOf(cause) ?? messageOf(cause)}.`;
    throw invalidConfig(message, 'Check that the key fits the certificate.', { cause });
  }
}

function readPair({ cert, key }: { cert: string; key: string }): { cert: Buffer; key: Buffer } {
  return { cert: readFileSync(cert), key: readFileSync(key) };
}
