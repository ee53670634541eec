// A built template's memory restores only at its own size, and under the VMM that saved it.
import { isDeepStrictEqual } from 'node:util';
import { OutkeyError } from '../../core/errors.ts';
import type { Shape, Vmm } from '../vmm/vmm.ts';
import type { Template } from './template.ts';

export function requireUsable(template: Template, shape: Shape, vmm: Vmm): void {
  const [then, now] = [template.vmm, vmm].map(({ name, version, cpu }) => `${name} ${version} (CPU: ${cpu})`);
  if (then !== now) {
    throw new OutkeyError(
      'conflict',
      `The template "${template.name}" was built under ${then}, and this host runs ${now}.`,
      'Run `outkey template build` again.',
    );
  }
  if (isDeepStrictEqual(shape, template.shape)) return;
  const { cpus, memoryMiB, diskMiB } = template.shape;
  throw new OutkeyError(
    'invalid_input',
    `A sandbox from "${template.name}" has that template's size: ${cpus} CPU, ${memoryMiB} MiB of memory, ${diskMiB} MiB of disk.`,
    'Leave the size out, or build the template at the size that you want.',
  );
}
