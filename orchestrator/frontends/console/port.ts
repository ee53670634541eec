// Opens the console's TCP port, with or without TLS.
import { once } from 'node:events';
import type { Server } from 'node:http';
import type { ConsoleConfig } from '../../../core/console-config.ts';
import { bareHost } from '../../../core/endpoint.ts';
import { codeOf, invalidConfig, messageOf, OutkeyError } from '../../../core/errors.ts';
import type { Address } from '../http/address.ts';
import { limitConnections } from '../http/connection-limit.ts';
import { createHttpServer } from '../http/tcp.ts';

const CONNECTIONS = { inAll: 2048, reserved: 2048, perAddress: 256 };
const TIMEOUTS = { handshakeTimeout: 10_000, headersTimeout: 30_000 };

/** Opens the loopback address that `outkey console` asks for. */
export async function openLinkPort(address: Address): Promise<Server> {
  try {
    return await listen(createHttpServer(TIMEOUTS), address);
  } catch (cause) {
    const fix = 'Give --listen another port, or leave it out.';
    throw new OutkeyError('conflict', cannotListen(address, cause), fix, { cause });
  }
}

export async function openConfiguredPort({ listen: endpoint, tls }: ConsoleConfig): Promise<Server> {
  const address = { host: bareHost(endpoint), port: Number(endpoint.port) };
  try {
    return await listen(createHttpServer(TIMEOUTS, tls), address);
  } catch (cause) {
    const fix = 'Check the console section of config.yaml, and that the key fits the certificate.';
    throw invalidConfig(cannotListen(address, cause), fix, { cause });
  }
}

async function listen(server: Server, { host, port }: Address): Promise<Server> {
  limitConnections(server, CONNECTIONS);
  await once(server.listen(port, host), 'listening');
  return server;
}

function cannotListen({ host, port }: Address, cause: unknown): string {
  return `The console cannot listen on ${host}:${port}: ${codeOf(cause) ?? messageOf(cause)}.`;
}
