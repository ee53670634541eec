// A TCP port of the API, or of the E2B adapter. Its callers need tokens.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer as createPlainServer, type Server } from 'node:http';
import { createServer, Server as SecureServer } from 'node:https';
import { createSecureContext } from 'node:tls';
import type { Config, ListenerConfig } from '../../../core/config.ts';
import { bareHost } from '../../../core/endpoint.ts';
import { codeOf, messageOf, OutkeyError } from '../../../core/errors.ts';
import type { Api } from './api.ts';

const MAX_CONNECTIONS = 4096;
/** A body has no deadline, since a command's input may come for days. TCP's probes find a caller that is gone. */
const TIMEOUTS = { headersTimeout: 30_000, requestTimeout: 0, keepAlive: true, keepAliveInitialDelay: 30_000 };

export async function listenOnTcp(
  api: Api,
  section: 'api' | 'e2b',
  config: Config,
  isolation: 'hardware' | 'emulation',
): Promise<Server | undefined> {
  const { listen, tls } = config[section];
  if (!listen) return undefined;
  if (isolation === 'emulation' && config.vmm !== 'qemu') {
    const fix = 'Write `vmm: qemu` in config.yaml to accept that, or use a host with KVM.';
    throw new OutkeyError('invalid_config', 'Remote callers would get sandboxes with no hardware boundary.', fix);
  }
  try {
    const server = tls
      ? createServer({ ...TIMEOUTS, ...readPair(tls) }, api.routing)
      : createPlainServer(TIMEOUTS, api.routing);
    server.maxConnections = MAX_CONNECTIONS;
    await once(server.listen(listen.port, bareHost(listen)), 'listening');
    return server;
  } catch (cause) {
    const message = `The API cannot listen on ${listen.host}:${listen.port}: ${codeOf(cause) ?? messageOf(cause)}.`;
    throw new OutkeyError(
      'invalid_config',
      message,
      `Check the ${section} section of config.yaml, and that the key fits the certificate.`,
      { cause },
    );
  }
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
    throw new OutkeyError('invalid_config', message, 'Check that the key fits the certificate.', { cause });
  }
}

function readPair({ cert, key }: { cert: string; key: string }): { cert: Buffer; key: Buffer } {
  return { cert: readFileSync(cert), key: readFileSync(key) };
}
