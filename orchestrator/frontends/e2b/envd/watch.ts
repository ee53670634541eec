// Watching a folder: as a stream, or by polling, which is how the synchronous Python SDK does it.
import { relative } from 'node:path/posix';
import { setImmediate } from 'node:timers/promises';
import { z } from 'zod';
import { invalidInput, OutkeyError } from '../../../../core/errors.ts';
import { newId } from '../../../../core/ids.ts';
import { watchFiles } from '../../../runtime/guest/files.ts';
import type { Caller } from './caller.ts';
import type { Rpc } from './rpc.ts';
import { guestPathOf, statEntry } from './entry.ts';
import { path } from './filesystem.ts';
import type { RecentUploads } from './uploads.ts';
import type { NodeSandboxes } from '../../../sandbox/service.ts';

const MAX_WATCHERS = 32;
/** A watcher that is not polled for this long gives way to a new one. */
const ABANDONED_MS = 600_000;
const MAX_WAITING_BYTES = 1024 * 1024;
/** A poll waits for this many events to be described, which covers those of a call that came just before it. */
const MAX_AWAITED_ENTRIES = 8;

const watchRequest = z.object({
  path,
  recursive: z.boolean().default(false),
  includeEntry: z.boolean().default(false),
});
const byId = z.object({ watcherId: z.string().max(64) });

type Change = { start: object } | { filesystem: object };

interface Watcher {
  stop: AbortController;
  events: object[];
  bytes: number;
  polledAt: number;
  failure?: unknown;
  /** The guest is being asked for an event's entry. */
  describing?: Promise<unknown> | undefined;
}

export function watchService(rpc: Rpc, node: NodeSandboxes, uploads: RecentUploads): void {
  const watchers = new Map<string, Map<string, Watcher>>();
  node.on('unregistered', ({ id }) => watchers.delete(id));

  function find({ id: sandbox }: Caller, id: string): Watcher {
    const watcher = watchers.get(sandbox)?.get(id);
    if (!watcher) throw new OutkeyError('not_found', `There is no watcher ${id}.`, 'Watch the folder again.');
    return watcher;
  }

  function drop({ id: sandbox }: Caller, id: string): void {
    watchers.get(sandbox)?.get(id)?.stop.abort();
    watchers.get(sandbox)?.delete(id);
  }

  rpc.serverStream('WatchDir', watchRequest, (caller, request) => changes(caller, request, uploads), { keepalive: {} });

  rpc.unary('CreateWatcher', watchRequest, async (caller, request) => {
    const own = watchers.get(caller.id) ?? new Map<string, Watcher>();
    for (const [id, { polledAt }] of own)
      if (own.size >= MAX_WATCHERS && polledAt < Date.now() - ABANDONED_MS) drop(caller, id);
    if (own.size >= MAX_WATCHERS)
      throw new OutkeyError('too_large', `The sandbox has ${MAX_WATCHERS} watchers.`, 'Stop some.');
    const watcherId = newId('watch');
    const watcher: Watcher = { stop: new AbortController(), events: [], bytes: 0, polledAt: Date.now() };
    watchers.set(caller.id, own.set(watcherId, watcher));
    const source = changes({ ...caller, left: watcher.stop.signal }, request, uploads, watcher);
    await source.next().catch((error: unknown) => (drop(caller, watcherId), Promise.reject(error)));
    void gather(watcher, source);
    return { watcherId };
  });

  rpc.unary('GetWatcherEvents', byId, async (caller, { watcherId }) => {
    const watcher = find(caller, watcherId);
    for (let count = 0; watcher.describing && count < MAX_AWAITED_ENTRIES; count++) {
      await watcher.describing;
      await setImmediate();
    }
    Object.assign(watcher, { bytes: 0, polledAt: Date.now() });
    if (watcher.events.length > 0 || !watcher.failure) return { events: watcher.events.splice(0) };
    drop(caller, watcherId);
    throw watcher.failure;
  });

  rpc.unary('RemoveWatcher', byId, async (caller, { watcherId }) => {
    find(caller, watcherId);
    drop(caller, watcherId);
  });
}

function changes(
  { sandboxes, actor, id, user, left }: Caller,
  request: z.output<typeof watchRequest>,
  uploads: RecentUploads,
  progress: Pick<Watcher, 'describing'> = {},
): AsyncGenerator<Change> {
  return sandboxes.files.watch(actor, id, async function* (agent): AsyncGenerator<Change> {
    const place = guestPathOf(user, request.path);
    const root = await statEntry(agent, place);
    if (root.type !== 'FILE_TYPE_DIRECTORY')
      throw invalidInput(`${request.path} is not a folder.`, 'Watch the folder that holds it.');
    for await (const event of watchFiles(agent, { ...place, recursive: request.recursive }, left)) {
      if (event.type === 'overflow') throw tooMany();
      if (event.type === 'ready') {
        yield { start: {} };
        continue;
      }
      const isThere = request.includeEntry && event.type !== 'remove' && event.type !== 'rename';
      const types = event.type === 'create' && uploads.has(id, event.path) ? ['create', 'chmod'] : [event.type];
      progress.describing = isThere ? statEntry(agent, guestPathOf(user, event.path)).catch(() => {}) : undefined;
      const entry = await progress.describing;
      progress.describing = undefined;
      const name = relative(root.path, event.path);
      for (const type of types) yield { filesystem: { name, type: `EVENT_TYPE_${type.toUpperCase()}`, entry } };
    }
  });
}

async function gather(watcher: Watcher, source: AsyncIterable<Change>): Promise<void> {
  try {
    for await (const change of source) {
      if ((watcher.bytes += JSON.stringify(change).length) > MAX_WAITING_BYTES) throw tooMany();
      if ('filesystem' in change) watcher.events.push(change.filesystem);
    }
  } catch (error) {
    watcher.failure = error;
  }
}

function tooMany(): OutkeyError {
  return new OutkeyError(
    'too_large',
    'Files changed faster than their events were read.',
    'List the folder, and watch it again.',
  );
}
