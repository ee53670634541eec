// A built template's memory restores only at its own size, and under the runtime that saved it.
import { invalidInput, OutkeyError } from '../../core/errors.ts';
import type { Resources } from '../runtime/runtime.ts';
import { describeRuntime, isSameKind, type RuntimeKind } from '../snapshots/runtime-kind.ts';
import type { TemplateManifest } from './template.ts';

export function requireUsable(template: TemplateManifest, resources: Resources, runtime: RuntimeKind): void {
  if (!isSameKind(template.runtime, runtime)) {
    const [then, now] = [template.runtime, runtime].map(describeRuntime);
    throw new OutkeyError(
      'conflict',
      `The template "${template.name}" was built under ${then}, and this host runs ${now}.`,
      'Run `outkey template build` again, or add --from-disk to boot its files without its processes.',
    );
  }
  requireSize(template, resources);
}

export function requireSize(template: TemplateManifest, resources: Resources): void {
  if (isSameSize(resources, template.resources)) return;
  const { cpus, memoryMiB, diskMiB } = template.resources;
  throw invalidInput(
    `A sandbox from "${template.name}" has that template's size: ${cpus} CPU, ${memoryMiB} MiB of memory, ${diskMiB} MiB of disk.`,
    'Leave the size out, or build the template at the size that you want.',
  );
}

export function isSameSize(a: Resources, b: Resources): boolean {
  return a.cpus === b.cpus && a.memoryMiB === b.memoryMiB && a.diskMiB === b.diskMiB;
}
