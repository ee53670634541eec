// The sizes of the built-in templates' sandboxes.
import { invalidInput } from '../../core/errors.ts';
import type { BuiltIn } from '../../guest-image/roots.ts';
import type { Resources } from '../runtime/runtime.ts';

interface Appetite {
  /** These hold unless the installation's defaults are larger. */
  usual: Resources;
  leastMemoryMiB: number;
}

const APPETITES: Partial<Record<BuiltIn, Appetite>> = {
  docker: { usual: { cpus: 2, memoryMiB: 2048, diskMiB: 16_384 }, leastMemoryMiB: 512 },
  browser: { usual: { cpus: 2, memoryMiB: 2048, diskMiB: 4096 }, leastMemoryMiB: 1024 },
  'code-interpreter-v1': { usual: { cpus: 2, memoryMiB: 2048, diskMiB: 4096 }, leastMemoryMiB: 512 },
};

export function sizeFor(builtIn: BuiltIn, given: Partial<Resources>, defaults: Resources): Resources {
  const { usual = defaults, leastMemoryMiB = 0 } = APPETITES[builtIn] ?? {};
  const choose = (key: keyof Resources): number => given[key] ?? Math.max(defaults[key], usual[key]);
  const resources = { cpus: choose('cpus'), memoryMiB: choose('memoryMiB'), diskMiB: choose('diskMiB') };
  if (resources.memoryMiB >= leastMemoryMiB) return resources;
  throw invalidInput(
    `The template "${builtIn}" needs at least ${leastMemoryMiB} MiB of memory, not ${resources.memoryMiB}.`,
    `Give more with --memory, or leave that out for ${usual.memoryMiB} MiB.`,
  );
}
