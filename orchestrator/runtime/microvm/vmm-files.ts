// The sockets and files in a machine's folder, through which the host and a VMM talk.
import { closeSync, createReadStream, openSync } from 'node:fs';
import { chown, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { OutkeyError } from '../../../core/errors.ts';
import { MIB } from '../../../core/units.ts';
import type { VmSpec } from './vmm.ts';

const MAX_DEVICE_BYTES = 16 * MIB;

/** A socket's path holds only 107 bytes, so reach its folder through a descriptor. `use` must be synchronous. */
export function atSocket<T>(folder: string, name: string, use: (path: string) => T): T {
  const fd = openSync(folder, 'r');
  try {
    return use(`/proc/self/fd/${fd}/${name}`);
  } finally {
    closeSync(fd);
  }
}

/** Makes an empty file that the VMM may write, under a name that only we can change. */
export async function createOutput(spec: VmSpec, name: string): Promise<string> {
  const path = join(spec.directory, name);
  await writeFile(path, '');
  await chown(path, spec.uid, spec.uid);
  return path;
}

export const DEVICES_OUT = 'devices.out';

/** The VMM can still write the file, so the limit holds on what is read and not on a size seen earlier. */
export async function collectDevices(spec: VmSpec, to: string): Promise<void> {
  const state = await buffer(createReadStream(join(spec.directory, DEVICES_OUT), { end: MAX_DEVICE_BYTES }));
  if (state.length > MAX_DEVICE_BYTES) {
    throw new OutkeyError('host_failure', 'The VMM saved an impossibly large state.', 'Remove the sandbox.');
  }
  await writeFile(to, state);
}
