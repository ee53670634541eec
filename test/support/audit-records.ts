// Writes request records as a broker's worker would, for tests whose guests send nothing.
import { randomUUID } from 'node:crypto';
import { ChainFile } from '../../broker/audit/write/chain-file.ts';
import { AuditWriter } from '../../broker/audit/write/writer.ts';
import { Authority } from '../../broker/authority.ts';
import { loadConfig } from '../../core/config.ts';
import { openDatabase } from '../../core/database.ts';

/** Gives `work` the home's register of chains, beside any daemon that runs there. */
export async function withChains(home, work) {
  const database = openDatabase(home);
  try {
    return await work((await Authority.open({ home, config: loadConfig(home), database })).auditService.chains);
  } finally {
    await database.destroy();
  }
}

/** Gives the id of a new chain that `write` has filled. */
export function writeChain(home, write, { isSigned = true } = {}) {
  return withChains(home, async (chains) => {
    const id = await chains.register();
    const writer = openWriter(home.audit, id.chain);
    write(writer);
    const head = writer.close();
    if (isSigned) await chains.sign(id, head, 'closed');
    return id.chain;
  });
}

export function appendRequest(writer, { tenant, sandbox }, path, secret = 'api-key') {
  const subject = { tenant, sandbox, vmm: 'fake' };
  const requestId = randomUUID();
  writer.append(subject, {
    ...{ type: 'start', requestId, policy: 'agent', policyHash: 'f'.repeat(64), method: 'GET', scheme: 'https' },
    ...{ host: 'api.example.test', port: 443, path, verdict: 'allow', rule: 'things', secret, secretVersion: 1 },
  });
  writer.append(subject, { type: 'end', requestId, status: 200, bytesSent: 0, bytesReceived: 1024, durationMs: 9 });
}

/** Writes a request that was allowed, and gives its id. Without `end`, it is still under way. */
export function appendAllowed(writer, whose, facts, end?) {
  const attribution = { tenant: 'default', vmm: 'fake', ...whose };
  const requestId = randomUUID();
  writer.append(attribution, {
    ...{ type: 'start', requestId, policy: 'agent', policyHash: 'f'.repeat(64), method: 'POST', scheme: 'https' },
    ...{ host: 'api.example.test', port: 443, path: '/', verdict: 'allow', rule: 'things' },
    ...{ secret: null, secretVersion: null, ...facts },
  });
  if (end) writer.append(attribution, { type: 'end', requestId, status: 200, durationMs: 9, ...end });
  return requestId;
}

/** Opens a registered chain as the audit service does, but with no signer. */
export function openWriter(folder, chain) {
  const file = new ChainFile(folder, { chain });
  const writer = new AuditWriter(file.openForWriter(), chain, async () => {});
  file.close();
  return writer;
}
