// The broker alone, as an HTTPS_PROXY: the same pool and workers, with one listener in place of a sandbox.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { rename, writeFile } from 'node:fs/promises';
import { type AddressInfo, createServer, type Server } from 'node:net';
import { rootCertificates } from 'node:tls';
import { codeOf, OutkeyError } from '../core/errors.ts';
import { addressOf } from './policy/host.ts';
import type { Policy } from './policy/model.ts';
import { BrokerPool, type PoolOptions } from './pool.ts';

const POLL_MS = 1000;

export interface StandaloneOptions extends PoolOptions {
  readonly tenant: string;
  /** `HOST:PORT`, where port 0 picks a free one. */
  readonly listen: string;
  /** A policy, or the name of an applied one to follow. */
  readonly policy: Policy | string;
}

export interface StandaloneBroker {
  /** Holds the token. */
  readonly proxyUrl: string;
  readonly caFile: string;
  readonly env: Record<string, string>;
  close(): Promise<void>;
}

export async function startStandalone(options: StandaloneOptions): Promise<StandaloneBroker> {
  const { home, config, authority, tenant } = options;
  const address = parseListen(options.listen);
  const policy =
    typeof options.policy === 'string' ? await authority.policies.get(tenant, options.policy) : options.policy;
  await authority.checkSecrets(tenant, policy);
  const env = await authority.environment(tenant, policy);
  // A host that passes through shows its own certificate, so clients then need the other roots too.
  const passesTls = policy.opaque.length > 0;
  const caFile = passesTls ? home.caBundle : home.caFile;
  const roots = [
    await authority.caCertificate(tenant),
    ...(passesTls ? [...config.upstream.ca, ...rootCertificates] : []),
  ];
  // Renamed into place, since clients of another broker in this home may be reading it.
  await writeFile(`${caFile}.${process.pid}`, roots.join('\n'));
  await rename(`${caFile}.${process.pid}`, caFile);

  const sandbox = `broker-${randomBytes(4).toString('hex')}`;
  const proxyToken = randomBytes(24).toString('hex');
  const openSockets = async (): Promise<{ tcp: Server }> => {
    const tcp = await listen(address);
    // A worker's successor must get the port that clients were told.
    address.port = (tcp.address() as AddressInfo).port;
    return { tcp };
  };
  const pool = await BrokerPool.start({ ...options, config: { ...config, broker: { ...config.broker, workers: 1 } } });
  try {
    await pool.attach({ sandbox, tenant, vmm: null, policy, proxyToken, openSockets });
  } catch (error) {
    await pool.close();
    throw error;
  }
  const poll = typeof options.policy === 'string' ? follow(options, policy, pool, sandbox) : undefined;
  return {
    proxyUrl: `http://outkey:${proxyToken}@${address.host}:${address.port}`,
    caFile,
    env,
    close() {
      clearInterval(poll);
      return pool.close();
    },
  };
}

function follow(
  { authority, tenant, log }: StandaloneOptions,
  first: Policy,
  pool: BrokerPool,
  sandbox: string,
): NodeJS.Timeout {
  let inForce = first;
  const refresh = async (): Promise<void> => {
    const latest = await authority.policies.get(tenant, first.name);
    if (latest.hash === inForce.hash) return;
    await pool.setPolicy(sandbox, latest);
    inForce = latest;
  };
  return setInterval(
    () => refresh().catch((error: unknown) => log.error({ err: error }, 'policy not updated')),
    POLL_MS,
  );
}

function parseListen(text: string): { host: string; port: number } {
  const [, host, port] = /^(\[[\da-f:.]+\]|[\w.-]+):(\d{1,5})$/i.exec(text) ?? [];
  if (host !== undefined && Number(port) <= 65_535) return { host, port: Number(port) };
  throw new OutkeyError('invalid_input', `"${text}" is not HOST:PORT.`, 'Write it like --listen 127.0.0.1:8080.');
}

async function listen({ host, port }: { host: string; port: number }): Promise<Server> {
  const server = createServer().listen(port, addressOf(host) ?? host);
  try {
    await once(server, 'listening');
    return server;
  } catch (cause) {
    const fix = 'Choose an address of this machine and a free port. Port 0 picks one.';
    throw new OutkeyError('unavailable', `Cannot listen on ${host}:${port} (${codeOf(cause)}).`, fix, { cause });
  }
}
