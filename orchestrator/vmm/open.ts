import type { Config } from '../../core/config.ts';
import type { Home } from '../../core/home.ts';
import type { GuestImage } from '../../guest-image/image.ts';
import { chooseVmm, requireFirecracker } from './choose.ts';
import { Firecracker } from './firecracker/driver.ts';
import { requireFitHome } from './firecracker/home.ts';
import { Qemu } from './qemu/driver.ts';
import type { Vmm } from './vmm.ts';

export async function openVmm(
  setting: Config['vmm'],
  home: Pick<Home, 'root' | 'cache'>,
  image: GuestImage,
): Promise<Vmm> {
  if (chooseVmm(setting) === 'qemu') return Qemu.open(image.parts.tools);
  const binaries = await requireFirecracker(home.cache);
  await requireFitHome(home.root);
  return new Firecracker(binaries);
}
