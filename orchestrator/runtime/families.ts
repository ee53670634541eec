// Firecracker and QEMU share one form of template and disk, and gVisor has another.
import { existsSync, statSync } from 'node:fs';
import { basename } from 'node:path';
import { otherRuntime } from '../snapshots/runtime-kind.ts';
import * as gvisor from './gvisor/template-files.ts';
import * as microVm from './microvm/template-files.ts';
import type { TemplateFiles } from './runtime.ts';

/** A template that has lost the file which tells passes, and fails later for want of it. */
export function requireTemplateOf(runtime: string, template: TemplateFiles): void {
  const foreign = runtime === 'gvisor' ? microVm.filesOf(template).kernel : gvisor.filesOf(template).agent;
  if (existsSync(foreign)) throw otherRuntime(`The template ${template.id}`, runtime);
}

/** Says what is plainly wrong with a template's files, if anything. This works without a daemon, on a backup too. */
export function findTemplateDamage(template: TemplateFiles & { runtime: { name: string } }): string | undefined {
  const [damaged] =
    Object.entries((template.runtime.name === 'gvisor' ? gvisor : microVm).leastBytesOf(template)).find(
      ([file, least]) => (statSync(file, { throwIfNoEntry: false })?.size ?? 0) < least,
    ) ?? [];
  return damaged && `its ${basename(damaged)} file is missing or cut short`;
}
