// The broker alone, as an HTTPS_PROXY: the same pool and workers, with one listener in place of a sandbox.
import { DEFAULT_TENANT } from '../../core/home.ts';
import { hash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { rename, writeFile } from 'node:fs/promises';
import { type AddressInfo, createServer, type Server } from 'node:net';
import { join } from 'node:path';
import { rootCertificates } from 'node:tls';
import { codeOf, invalidInput, OutkeyError } from '../../core/errors.ts';
import { addressOf } from '../net/host.ts';
import type { Policy } from '../policy/model.ts';
import { parsePolicy } from '../policy/parse.ts';
import { checkSecrets } from '../secrets/policy-secrets.ts';
import { BrokerPool, type PoolOptions } from '../workers/pool.ts';
import { Workloads } from './workloads.ts';

const POLL_MS = 1000;

export interface StandaloneOptions extends PoolOptions {
  readonly tenant: string;
  /** The subject of the clients that use `policy`. Those with a signed token have their own. */
  readonly subject?: string | undefined;
  /** `HOST:PORT`, where port 0 picks a free one. */
  readonly listen: string;
  /** A policy, or the name of an applied one to follow. Without one, only signed tokens are taken. */
  readonly policy: Policy | string | undefined;
}

export interface StandaloneBroker {
  /** The URL holds the token for `policy`. */
  readonly proxyUrl: string;
  readonly caFile: string;
  readonly env: Record<string, string>;
  close(): Promise<void>;
}

export async function startStandalone(options: StandaloneOptions): Promise<StandaloneBroker> {
  const { home, config, authority, tenant, subject } = options;
  const address = parseListen(options.listen);
  const chosen = options.policy ?? parsePolicy('version: 1', 'none');
  const policy = typeof chosen === 'string' ? await authority.policies.get(tenant, chosen) : chosen;
  const env = await clientEnvironment(options, policy);
  // A host that passes through shows its own certificate, so clients then need the other roots too.
  const passesTls = policy.passthroughRules.length > 0 || options.policy === undefined;
  const { id: root, certificate } = await authority.certificateAuthorities.currentRoot(tenant);
  // Each root has its own file, since clients of an earlier broker go on reading theirs.
  const suffix = `${root ? `-${root}` : ''}${tenant === DEFAULT_TENANT ? '' : `.${tenant}`}.pem`;
  const caFile = (passesTls ? home.caBundle : home.caFile).replace(/\.pem$/, suffix);
  const roots = [certificate, ...(passesTls ? [...config.upstream.ca, ...rootCertificates] : [])];
  await publish(caFile, roots.join('\n'));

  const sandbox = `broker-${randomBytes(4).toString('hex')}`;
  const proxyToken = randomBytes(24).toString('hex');
  const openSockets = async (): Promise<{ tcp: Server }> => {
    const tcp = await listen(address);
    address.port = (tcp.address() as AddressInfo).port;
    return { tcp };
  };
  const pool = await BrokerPool.start({
    ...options,
    config: { ...config, broker: { ...config.broker, workers: 1 } },
    isJailBestEffort: true,
  });
  const workloads = new Workloads(pool, { ...options, root });
  try {
    await pool.attach({
      sandbox,
      tenant,
      subject,
      trust: { tenant, root },
      isNew: true,
      vmm: null,
      policy,
      proxyToken,
      openSockets,
      attachWorkload: (token) => workloads.attachWorkload(token),
    });
  } catch (error) {
    await pool.close();
    throw error;
  }
  if (typeof chosen === 'string') workloads.follow(sandbox, policy);
  const poll = setInterval(
    () => workloads.refresh().catch((error: unknown) => options.log.error({ err: error }, 'policy not updated')),
    POLL_MS,
  );
  return {
    proxyUrl: `http://${options.policy ? `outkey:${proxyToken}@` : ''}${address.host}:${address.port}`,
    caFile,
    env,
    close() {
      clearInterval(poll);
      return pool.close();
    },
  };
}

/** The placeholders for a client under this policy, and the paths of its stand-in key files. */
export async function clientEnvironment(
  { home, authority, tenant, subject }: Pick<StandaloneOptions, 'home' | 'authority' | 'tenant' | 'subject'>,
  policy: Policy,
): Promise<Record<string, string>> {
  await checkSecrets(authority.secrets, { tenant, subject }, policy);
  const { env, files } = await authority.guestValues(tenant, policy);
  const paths: Record<string, string> = {};
  for (const [variable, text] of Object.entries(files)) {
    paths[variable] = join(home.root, `stand-in-${hash('sha256', text).slice(0, 16)}.json`);
    await publish(paths[variable], text);
  }
  return { ...paths, ...env };
}

/** Writes a file and renames it into place, since clients of another broker may be reading it. */
async function publish(path: string, text: string): Promise<void> {
  await writeFile(`${path}.${process.pid}`, text);
  await rename(`${path}.${process.pid}`, path);
}

function parseListen(text: string): { host: string; port: number } {
  const [, host, port] = /^(\[[\da-f:.]+\]|[\w.-]+):(\d{1,5})$/i.exec(text) ?? [];
  if (host !== undefined && Number(port) <= 65_535) return { host, port: Number(port) };
  throw invalidInput(`"${text}" is not HOST:PORT.`, 'Write it like --listen 127.0.0.1:8080.');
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
