// Gets the program of the runtime that an installation calls for.
import type { Config } from '../../core/config.ts';
import { OutkeyError } from '../../core/errors.ts';
import type { RuntimeKind } from '../snapshots/runtime-kind.ts';
import { chooseVmm, currentVmm } from './choose.ts';
import { installFirecracker } from './firecracker/install.ts';
import { installRunsc } from './gvisor/install.ts';

/** QEMU is part of the image. It stands in where gVisor was only preferred, and cannot be had. */
export async function installRuntime(
  { setting, earlier, cache }: { setting: Config['vmm']; earlier: readonly RuntimeKind[]; cache: string },
  report: (line: string) => void,
  signal: AbortSignal,
): Promise<void> {
  const name = chooseVmm(setting, { earlier, hasGVisor: true });
  if (name === 'firecracker') await installFirecracker(cache, report, signal);
  if (name !== 'gvisor') return;
  try {
    await installRunsc(cache, report, signal);
  } catch (error) {
    const isNamed = Boolean(process.env.OUTKEY_RUNSC) && process.env.OUTKEY_RUNSC !== 'none';
    const isRequired = isNamed || currentVmm(setting, earlier, cache) === 'gvisor';
    if (isRequired || signal.aborted || !(error instanceof OutkeyError)) throw error;
    report(`${error.message} ${error.fix}`);
    report('Going on with QEMU, which is about ten times slower and no security boundary.');
  }
}
