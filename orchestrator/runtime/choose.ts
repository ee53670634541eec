import type { Config } from '../../core/config.ts';
import { OutkeyError } from '../../core/errors.ts';
import { probeKvm, type Kvm } from '../host/kvm.ts';
import type { RuntimeKind } from '../snapshots/runtime-kind.ts';
import { checkBinaries, findFirecracker, type Binaries } from './firecracker/binaries.ts';
import { findObstacle, findRunsc } from './gvisor/binary.ts';
import type { Runtime } from './runtime.ts';

export type RuntimeName = Exclude<Config['vmm'], 'auto'>;

export const ISOLATION: Readonly<Record<RuntimeName, Runtime['isolation']>> = {
  firecracker: 'hardware',
  gvisor: 'software',
  qemu: 'emulation',
};

export interface Circumstances {
  /** These are the runtimes that saved the data directory's templates, the latest last. */
  earlier?: readonly Pick<RuntimeKind, 'name'>[];
  hasGVisor?: boolean;
  probe?: () => Kvm;
}

/**
 * `auto` keeps the runtime of an installation that has templates, as every one with sandboxes does. For a new one on a
 * host that has KVM, it means Firecracker or an error, and never anything weaker.
 */
export function chooseVmm(
  setting: Config['vmm'],
  { earlier = [], hasGVisor = false, probe = probeKvm }: Circumstances = {},
): RuntimeName {
  const kept = earlier.findLast(({ name }) => name in ISOLATION)?.name as RuntimeName | undefined;
  const wanted = setting === 'auto' ? kept : setting;
  if (wanted === 'qemu' || wanted === 'gvisor') return wanted;
  const kvm = probe();
  if (kvm.status === 'usable') return 'firecracker';
  if (kvm.status === 'absent' && !wanted) return hasGVisor ? 'gvisor' : 'qemu';
  if (!wanted || setting !== 'auto')
    throw new OutkeyError('not_set_up', `Firecracker needs KVM, but ${kvm.cause}.`, kvm.fix);
  const message = `This installation has used Firecracker, which needs KVM, but ${kvm.cause}.`;
  const wayOut = kvm.status === 'absent' ? ' To boot its sandboxes without KVM, write `vmm: qemu` in config.yaml.' : '';
  throw new OutkeyError('not_set_up', message, kvm.fix + wayOut);
}

/** Gives the runtime that a daemon would open, with what the cache has now. */
export function currentVmm(setting: Config['vmm'], earlier: readonly RuntimeKind[], cache: string): RuntimeName {
  return chooseVmm(setting, { earlier, hasGVisor: hasGVisor(cache) });
}

export function bestFor(kvm: Kvm): RuntimeName {
  return kvm.status === 'usable' ? 'firecracker' : 'gvisor';
}

export function describeMove(from: RuntimeName, to: RuntimeName): string {
  const [first, last] = [from, to].includes('gvisor')
    ? ['copy out what you need and remove your sandboxes', 'Then build your templates again.']
    : ['pause your sandboxes', 'Then resume them with --from-disk.'];
  return `To move to ${to}, ${first}, write \`vmm: ${to}\` in config.yaml, and run \`outkey setup\` and \`outkey restart\`. ${last}`;
}

export function hasGVisor(cache: string): boolean {
  return findRunsc(cache) !== undefined && findObstacle() === undefined;
}

export function requireFirecracker(cache: string): Promise<Binaries> {
  const path = findFirecracker(cache);
  if (path) return checkBinaries(path);
  const fix = 'Run `outkey setup`. To emulate instead, write `vmm: qemu` in config.yaml.';
  throw new OutkeyError('not_set_up', 'This host has KVM, but no Firecracker.', fix);
}
