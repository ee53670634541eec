// Looks for a string, in the forms that it might take, in files and in a process's memory.
import { closeSync, openSync, readdirSync, readFileSync, readSync } from 'node:fs';
import { join } from 'node:path';
import { dataExtents } from '../../orchestrator/host/sparse.ts';

const SLICE_BYTES = 16 * 1024 * 1024;

function formsOf(text) {
  // Base64 spells the same bytes in three ways, by where they start.
  const base64 = [0, 1, 2].map((skip) => Buffer.from(text).subarray(skip).toString('base64').slice(0, -4));
  return [
    Buffer.from(text),
    Buffer.from(text, 'utf16le'),
    ...[Buffer.from(text).toString('hex'), ...base64].map((form) => Buffer.from(form)),
  ];
}

function holds(path, extentsOf, text) {
  const forms = formsOf(text);
  const overlap = Math.max(...forms.map(({ length }) => length));
  const buffer = Buffer.allocUnsafe(SLICE_BYTES + overlap);
  const fd = openSync(path, 'r');
  try {
    for (const { start, end } of extentsOf(fd)) {
      for (let at = start; at < end; at += SLICE_BYTES) {
        const slice = buffer.subarray(0, readSync(fd, buffer, 0, Math.min(buffer.length, end - at), at));
        if (forms.some((form) => slice.includes(form))) return true;
      }
    }
    return false;
  } finally {
    closeSync(fd);
  }
}

/** The files under `directory` that hold `text`, relative to it. */
export function filesHolding(directory, text) {
  return readdirSync(directory, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .filter((path) => holds(path, (fd) => dataExtents({ fd }), text))
    .map((path) => path.slice(directory.length + 1));
}

/** Whether any writable memory of a process holds `text`. For a VMM that includes all of its guest's. */
export function memoryHolds(pid, text) {
  const maps = [...readFileSync(`/proc/${pid}/maps`, 'utf8').matchAll(/^(\w+)-(\w+) rw.*$/gm)];
  // Reading the holes of shared memory would fill them, and take gVisor's kernel past its limit.
  const shared = maps.filter(([line]) => / rw-s .*\/memfd:/.test(line));
  const extents = maps
    .filter((map) => !shared.includes(map))
    .map(([, start, end]) => ({ start: parseInt(start, 16), end: parseInt(end, 16) }));
  return (
    holds(`/proc/${pid}/mem`, () => extents, text) ||
    shared.some(([, start, end]) => holds(`/proc/${pid}/map_files/${start}-${end}`, (fd) => dataExtents({ fd }), text))
  );
}
