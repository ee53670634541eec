import { join } from 'node:path';
import type { Logger } from 'pino';
import { Cgroups } from '../../core/cgroups.ts';
import type { Config } from '../../core/config.ts';
import { codeOf } from '../../core/errors.ts';
import type { Home } from '../../core/home.ts';
import type { GuestImage } from '../../guest-image/image.ts';
import { chooseVmm, requireFirecracker } from './choose.ts';
import { Firecracker } from './firecracker/driver.ts';
import { requireFitHome } from './firecracker/file-system.ts';
import { Qemu } from './qemu/driver.ts';
import type { Vmm } from './microvm/vmm.ts';
import type { Drafts } from '../host/drafts.ts';
import type { RuntimeKind } from '../snapshots/runtime-kind.ts';
import { Machines } from './microvm/machines.ts';
import { MemoryPrefetch } from './microvm/memory-prefetch.ts';
import { MicroVmRuntime } from './microvm/runtime.ts';
import type { Runtime } from './runtime.ts';
import { Images } from './images.ts';

export interface RuntimeSetting {
  home: Home;
  config: Pick<Config, 'vmm' | 'pool'>;
  drafts: Drafts;
  log: Logger;
  /** These are the runtimes that saved the data directory's templates, the latest last. */
  earlier: readonly RuntimeKind[];
}

/** Opens the runtime that the configuration and the host call for. */
export async function openRuntime({ home, config, drafts, log, earlier }: RuntimeSetting): Promise<Runtime> {
  // Only new templates need the image, so running sandboxes get their broker back while it is missing.
  const images = new Images(home.cache, log);
  const vmm = await openVmm(config.vmm, home, images.get('base'), earlier);
  const machines = new Machines(vmm, await Cgroups.open(), join(home.root, 'machines'), drafts);
  const prefetch = await MemoryPrefetch.open(join(home.root, 'spare'), log);
  return new MicroVmRuntime(machines, images, config.pool.size > 0 ? prefetch : undefined);
}

/**
 * This succeeds without the VMM's program, so that a daemon can adopt its guests after the cache was cleared. Until the
 * program is back, its version is taken to be that of the last of `earlier` with its name.
 */
export async function openVmm(
  setting: Config['vmm'],
  home: Pick<Home, 'root' | 'cache'>,
  image: GuestImage,
  earlier: readonly RuntimeKind[] = [],
): Promise<Vmm> {
  const name = chooseVmm(setting);
  const assumed = earlier.findLast((each) => each.name === name);
  if (name === 'firecracker') await requireFitHome(home.root);
  const vmm =
    name === 'qemu'
      ? new Qemu(image.parts.tools, assumed?.version)
      : new Firecracker(async () => requireFirecracker(home.cache), assumed);
  await vmm.locate().catch((error: unknown) => {
    if (codeOf(error) !== 'not_set_up' || !assumed) throw error;
  });
  return vmm;
}

/** This works without a daemon, on a backup's templates too. */
export { findTemplateDamage } from './microvm/template-files.ts';
