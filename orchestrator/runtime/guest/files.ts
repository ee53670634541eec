// Reads and writes a guest's files through its agent. Replies are untrusted, and are checked only for form and size.
import { z } from 'zod';
import { scaledTimeout } from '../../../core/time-scale.ts';
import { MIB } from '../../../core/units.ts';
import type { Resources } from '../runtime.ts';
import { done, REPLY_DEADLINE_MS, type Agent } from './agent.ts';
import { misbehaved, silence, type Request } from './call.ts';

export const MAX_LISTED_FILES = 100_000;
const FRAME_BYTES = 128 * 1024;
/** A transfer fails if it makes no progress for this long. */
const STALL_DEADLINE_MS = scaledTimeout(60_000);
/** Allows for the shared root, which a guest can read but which is not on its disk. */
const ROOT_MIB = 2048;

export interface GuestPath {
  /** A relative path starts at the user's home folder. */
  path: string;
  user: string;
}

const path = z.string().max(8192);

export const fileSchema = z.object({
  name: path,
  type: z.enum(['file', 'directory', 'symlink', 'other']),
  size: z.number(),
  mode: z.int().min(0).max(0o7777),
  uid: z.int(),
  gid: z.int(),
  modifiedMs: z.number(),
  target: path.optional(),
});
export type FileInfo = z.infer<typeof fileSchema>;

const eventSchema = z.object({
  type: z.enum(['ready', 'create', 'write', 'chmod', 'remove', 'rename', 'overflow']),
  path,
});
export type FileEvent = z.infer<typeof eventSchema>;

export function mostFileBytes({ diskMiB, memoryMiB }: Resources): number {
  return (diskMiB + memoryMiB + ROOT_MIB) * MIB;
}

export function statFile(agent: Agent, place: GuestPath): Promise<FileInfo> {
  return agent.ask({ op: 'stat', ...place }, fileSchema);
}

export function listFiles(agent: Agent, place: GuestPath): Promise<FileInfo[]> {
  return agent.collect({ op: 'list', ...place }, fileSchema, MAX_LISTED_FILES);
}

export async function* watchFiles(
  agent: Agent,
  place: GuestPath & { recursive: boolean; privileged?: boolean },
  signal: AbortSignal,
): AsyncGenerator<FileEvent> {
  const call = agent.open({ op: 'watch', ...place }, signal);
  try {
    yield await call.message(eventSchema, REPLY_DEADLINE_MS);
    for (;;) yield await call.message(eventSchema);
  } finally {
    call.close();
  }
}

/** Yields a file's bytes (`read`), or a tar archive of a file or tree (`pack`). */
export async function* download(
  agent: Agent,
  request: Request & { op: 'read' | 'pack' },
  { maxBytes, signal }: { maxBytes: number; signal: AbortSignal },
): AsyncGenerator<Buffer> {
  const call = agent.open(request, signal);
  try {
    for (let bytes = 0; ;) {
      const { kind, payload } = await call.receive(STALL_DEADLINE_MS);
      if (kind !== 'data') throw misbehaved(`${kind} in place of data`);
      if (payload.length === 0) return;
      if ((bytes += payload.length) > maxBytes)
        throw misbehaved(`more than the ${maxBytes} bytes that the file may have`);
      yield payload;
    }
  } finally {
    call.close();
  }
}

/** Sends bytes into a file (`write`), or an archive to be unpacked (`unpack`). */
export async function upload(
  agent: Agent,
  request: Request & { op: 'write' | 'unpack' },
  source: AsyncIterable<Buffer>,
  signal: AbortSignal,
): Promise<void> {
  const call = agent.open(request, signal);
  const patiently = async (step: Promise<unknown>): Promise<void> => {
    const timer = setTimeout(() => call.close(silence(STALL_DEADLINE_MS)), STALL_DEADLINE_MS);
    await step.finally(() => clearTimeout(timer));
  };
  // A refusal can come at any time, and then need not wait for the rest of the source.
  const outcome = call.message(done);
  const sending = (async () => {
    for await (const chunk of source) {
      for (let at = 0; at < chunk.length; at += FRAME_BYTES)
        await patiently(call.send(chunk.subarray(at, at + FRAME_BYTES)));
      if (call.socket.destroyed) break;
    }
    void call.send(Buffer.alloc(0));
    await patiently(outcome);
  })();
  await Promise.all([outcome, sending]).finally(() => call.close());
}
