// Makes a tenant's signed export. Another process reads the log, and the private key stays in this one.
import { fork } from 'node:child_process';
import { join } from 'node:path';
import { invalidInput, messageOf, OutkeyError } from '../../../core/errors.ts';
import { DIST, requireSameInstallation } from '../../../core/installation.ts';
import { Channel } from '../../../core/ipc-channel.ts';
import type { Chains } from '../sign/chains.ts';
import { pemOf } from '../sign/signed-head.ts';
import type { LogState } from './tenant-entries.ts';
import { type Coverage, type Scope, tenantExportText } from './tenant-format.ts';

const ENTRY = join(DIST, 'broker/audit/export/tenant-main.js');

export type ExportCalls = {
  collect(request: { log: LogState; scope: Scope; publicKey: string }): Coverage;
  nextBatch(): string[];
};

/** Both times are in milliseconds since 1970. `until` is not included. */
interface Period {
  readonly since?: number | undefined;
  readonly until?: number | undefined;
}

/** Yields the export's text. Nothing comes until the whole log has been verified. */
export async function* exportTenant(
  chains: Chains,
  tenant: string,
  period: Period,
  signal?: AbortSignal,
): AsyncGenerator<string, void> {
  // The period is fixed before the log is listed, so that no chain of the period can begin unseen.
  const scope = scopeOf(tenant, period);
  const keys = await chains.keys();
  const log = { folder: chains.folder, ...(await chains.list()) };
  requireSameInstallation();
  const child = fork(ENTRY, { env: {}, execArgv: [], serialization: 'advanced', signal }).on('error', () => {});
  const channel = new Channel<ExportCalls, Record<string, never>>(child, {});
  async function* batches(): AsyncGenerator<string[], void> {
    for (let batch; (batch = await channel.call('nextBatch').catch(failed)).length > 0;) yield batch;
  }
  try {
    const coverage = await channel.call('collect', { log, scope, publicKey: pemOf(keys.publicKey) }).catch(failed);
    yield* tenantExportText(scope, coverage, batches(), keys);
  } finally {
    child.kill();
  }
}

/** A period ends now at the latest, since a signature must not vouch for what has yet to happen. */
function scopeOf(tenant: string, { since, until = Infinity }: Period): Scope {
  const end = Math.min(until, Date.now());
  if (since !== undefined && since >= end) {
    const fix = 'Give a start that is in the past, and before the end.';
    throw invalidInput('The period of the export is empty.', fix);
  }
  return {
    tenant,
    since: since === undefined ? null : new Date(since).toISOString(),
    until: new Date(end).toISOString(),
  };
}

function failed(cause: unknown): never {
  const message = `The audit log could not be read for the export: ${messageOf(cause).replace(/\.$/, '')}.`;
  throw new OutkeyError('unavailable', message, "Check the host's free disk space, or export a shorter period.", {
    cause,
  });
}
