// The process that reads the log for one tenant's export, so that this holds up neither the daemon nor any query.
import { createPublicKey } from 'node:crypto';
import { Channel } from '../../../core/ipc-channel.ts';
import { TenantEntries } from './tenant-entries.ts';
import type { ExportCalls } from './tenant-export.ts';

let entries: TenantEntries | undefined;

void new Channel<Record<string, never>, ExportCalls>(process, {
  collect: ({ log, scope, publicKey }) => (entries = new TenantEntries(log, scope)).collect(createPublicKey(publicKey)),
  nextBatch: () => entries?.nextBatch() ?? [],
});
process.once('disconnect', () => process.exit(0));
