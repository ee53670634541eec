// Sandboxes and snapshots as E2B's API shows and lists them.
import { unescape } from 'node:querystring';
import type { FastifyReply } from 'fastify';
import { cursorOf } from '../../sandbox/registry.ts';
import { type E2bSandbox, isPaused } from './entries.ts';
import { ALL_TRAFFIC } from './network.ts';
import type { ListQuery, Page } from './schemas.ts';

/** The SDKs choose their features by this version, which is the first with all that is served here. */
const ENVD_VERSION = '0.6.4';
/** This name never resolves. Without a domain, an SDK whose sandbox URL is unset would send its calls to E2B. */
const DOMAIN = 'outkey.invalid';

export function sandboxView(sandbox: E2bSandbox, domain = DOMAIN): object {
  const { name, metadata, deadline, onTimeout, autoResume, hosts } = sandbox.entry;
  // A damaged template must not hide the sandbox from whoever would kill it.
  const { cpus = 0, memoryMiB = 0, diskMiB = 0 } = sandbox.resources ?? {};
  // The operator's longest lifetime holds whatever the timeout is.
  const limit = sandbox.record.expiresAt === null ? Infinity : Date.parse(sandbox.record.expiresAt);
  const endAt = new Date(Math.min(deadline?.at ?? Date.now(), limit)).toISOString();
  return {
    sandboxID: sandbox.id,
    templateID: name,
    alias: name,
    clientID: 'outkey',
    metadata,
    envdVersion: ENVD_VERSION,
    domain,
    state: stateOf(sandbox),
    startedAt: sandbox.record.createdAt,
    endAt,
    expiresAt: deadline && endAt,
    pausedRetentionSeconds: null,
    cpuCount: cpus,
    memoryMB: memoryMiB,
    diskSizeMB: diskMiB,
    lifecycle: { onTimeout, autoResume },
    ...(hosts && { network: { allowOut: hosts, denyOut: [ALL_TRAFFIC] } }),
  };
}

export function snapshotView({ id, entry: { name } }: E2bSandbox): object {
  return { snapshotID: id, names: name === null ? [] : [name] };
}

export function matching(
  sandboxes: readonly E2bSandbox[],
  { metadata, state, startedAfter, template }: ListQuery,
): E2bSandbox[] {
  // The SDKs escape each key and value once more than a query needs.
  const pairs = [...new URLSearchParams(metadata)].map(([key, value]) => [unescape(key), unescape(value)] as const);
  return sandboxes.filter((sandbox) => {
    const { entry } = sandbox;
    return (
      pairs.every(([key, value]) => entry.metadata[key] === value) &&
      (!state || state.includes(stateOf(sandbox))) &&
      (!startedAfter || Date.parse(sandbox.record.createdAt) >= startedAfter.getTime()) &&
      (!template || entry.name === template)
    );
  });
}

/** Gives one page of sandboxes that come oldest first. The reply's headers say where the next page begins. */
export function pageOf(
  sandboxes: readonly E2bSandbox[],
  { limit, nextToken, order }: Page,
  reply: FastifyReply,
): E2bSandbox[] {
  const rest = (order === 'asc' ? sandboxes : sandboxes.toReversed()).filter(
    (sandbox) =>
      !nextToken || (order === 'asc' ? cursorOf(sandbox.record) > nextToken : cursorOf(sandbox.record) < nextToken),
  );
  if (rest.length > limit) reply.header('x-next-token', cursorOf((rest[limit - 1] as E2bSandbox).record));
  return rest.slice(0, limit);
}

function stateOf({ record }: E2bSandbox): 'running' | 'paused' {
  return isPaused(record) ? 'paused' : 'running';
}
