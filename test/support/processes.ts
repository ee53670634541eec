import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { readArgv } from '../../core/processes.ts';

/** Every live process but the kernel's. */
export function listProcesses() {
  return readdirSync('/proc')
    .map(Number)
    .filter(Number.isInteger)
    .map((pid) => ({ pid, argv: readArgv(pid) }))
    .filter(({ argv }) => argv.length > 0);
}

export function childrenOf(...parents) {
  return listProcesses().filter(({ pid }) => parents.includes(parentOf(pid)));
}

function parentOf(pid) {
  try {
    return Number(readFileSync(`/proc/${pid}/status`, 'utf8').match(/^PPid:\s*(\d+)/m)[1]);
  } catch {
    return undefined;
  }
}

export function mountsOf(pid) {
  try {
    return readFileSync(`/proc/${pid}/mountinfo`, 'utf8');
  } catch {
    return '';
  }
}

/** Gives a process's working folder, under the name that it had if it is deleted, or nothing if the process has ended. */
export function folderOf(pid) {
  try {
    return readlinkSync(`/proc/${pid}/cwd`).replace(/ \(deleted\)$/, '');
  } catch {
    return '';
  }
}
