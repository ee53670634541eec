// Firecracker and QEMU share one form of template and disk, and gVisor has another.
import { statSync } from 'node:fs';
import { basename } from 'node:path';
import { otherRuntime } from '../snapshots/runtime-kind.ts';
import { leastBytesOf as gvisorFiles } from './gvisor/template-files.ts';
import { leastBytesOf as microVmFiles } from './microvm/template-files.ts';
import type { TemplateFiles } from './runtime.ts';

const filesFor = (runtime: string): typeof microVmFiles => (runtime === 'gvisor' ? gvisorFiles : microVmFiles);

export function requireTemplateOf(runtime: string, { id, runtime: { name } }: TemplateFiles): void {
  if (filesFor(name) !== filesFor(runtime)) throw otherRuntime(`The template ${id}`, runtime, name);
}

/** Says what is plainly wrong with a template's files, if anything. This works without a daemon, on a backup too. */
export function findTemplateDamage(template: TemplateFiles): string | undefined {
  const [damaged] =
    Object.entries(filesFor(template.runtime.name)(template)).find(
      ([file, least]) => (statSync(file, { throwIfNoEntry: false })?.size ?? 0) < least,
    ) ?? [];
  return damaged && `its ${basename(damaged)} file is missing or cut short`;
}
