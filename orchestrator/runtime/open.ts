import { join } from 'node:path';
import type { Logger } from 'pino';
import { Cgroups } from '../../core/cgroups.ts';
import type { Config } from '../../core/config.ts';
import { codeOf } from '../../core/errors.ts';
import type { Home } from '../../core/home.ts';
import { type GuestImage, requireImage } from '../../guest-image/image.ts';
import { currentVmm, requireFirecracker, type RuntimeName } from './choose.ts';
import { Firecracker } from './firecracker/driver.ts';
import { requireFitHome } from './firecracker/file-system.ts';
import { RELEASE, requireRunsc, tryHost } from './gvisor/binary.ts';
import { GVisorMachines } from './gvisor/machines.ts';
import { GVisorRuntime } from './gvisor/runtime.ts';
import { Qemu } from './qemu/driver.ts';
import type { Vmm } from './microvm/vmm.ts';
import type { Drafts } from '../host/drafts.ts';
import { describeDetails, type RuntimeKind } from '../snapshots/runtime-kind.ts';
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
  const name = currentVmm(config.vmm, earlier, home.cache);
  const directory = join(home.root, 'machines');
  if (name === 'gvisor') {
    const machines = new GVisorMachines(home.cache, await Cgroups.open(), directory, drafts);
    return locate(new GVisorRuntime(machines, images, home.cache), earlier);
  }
  const vmm = await openVmm(name, home, images.get('base'), earlier);
  const machines = new Machines(vmm, await Cgroups.open(), directory, drafts);
  const prefetch = await MemoryPrefetch.open(join(home.root, 'spare'), log);
  return new MicroVmRuntime(machines, images, config.pool.size > 0 ? prefetch : undefined);
}

/** Until the VMM's program is found, its version is taken to be that of the last of `earlier` with its name. */
async function openVmm(
  name: Vmm['name'],
  home: Pick<Home, 'root' | 'cache'>,
  image: GuestImage,
  earlier: readonly RuntimeKind[] = [],
): Promise<Vmm> {
  const assumed = earlier.findLast((each) => each.name === name);
  if (name === 'firecracker') await requireFitHome(home.root);
  const vmm =
    name === 'qemu'
      ? new Qemu(image.parts.tools, assumed?.version)
      : new Firecracker(async () => requireFirecracker(home.cache), assumed);
  return locate(vmm, earlier);
}

/** For a runtime that has been in use, this succeeds without its program, so that a daemon can adopt its guests. */
async function locate<T extends Pick<Runtime, 'name' | 'locate'>>(
  runtime: T,
  earlier: readonly RuntimeKind[],
): Promise<T> {
  await runtime.locate().catch((error: unknown) => {
    if (codeOf(error) !== 'not_set_up' || !earlier.some(({ name }) => name === runtime.name)) throw error;
  });
  return runtime;
}

/** Finds the runtime's program, without opening anything that a running daemon uses. */
export async function identifyRuntime(name: RuntimeName, home: Home): Promise<string> {
  if (name === 'gvisor') {
    await tryHost();
    return `${name} ${RELEASE}, build ${(await requireRunsc(home.cache)).build}`;
  }
  const vmm = await openVmm(name, home, requireImage(home.cache));
  return `${name} ${vmm.version}${describeDetails(vmm)}`;
}
