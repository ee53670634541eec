// Tenants of a `Service`, each with a secret, the policy `agent` and clients over TCP.
import { spawn } from 'node:child_process';
import { Outkey } from '../../clients/sdk/index.ts';
import { CLI, finish } from './home.ts';
import { POLICY } from './world.ts';

export const ownerOf = (service, tenant?: string) => new Outkey({ home: service.home.root, tenant });

export async function addTeam(service, name: string, settings = {}) {
  await ownerOf(service).tenants.create(name, settings);
  const owner = ownerOf(service, name);
  await owner.secrets.set('api-key', `sk_live_${name}_0123456789`);
  await owner.policies.apply(POLICY);

  /** Gives a client that holds a new token, with that token's `id` and a `cli` that uses it. */
  async function client(role: string, holder = role, more = {}) {
    const policies = role === 'operator' ? ['agent'] : [];
    const { id, token } = await owner.tokens.create({ name: holder, role, policies, ...more });
    const env = { ...service.home.env, OUTKEY_URL: service.url, OUTKEY_TOKEN: token };
    const cli = (...args) => finish(spawn(process.execPath, [CLI, ...args], { env }));
    return Object.assign(new Outkey({ url: service.url, token, reconnectMs: 0 }), { id, token, cli });
  }
  return { name, owner, client };
}

export async function idsOf(client): Promise<string[]> {
  const ids = [];
  for await (const { id } of client.list()) ids.push(id);
  return ids;
}

export const linesOf = (stdout: string) => stdout.split('\n').flatMap((line) => (line ? JSON.parse(line) : []));
