// The part of a runtime that depends only on the images and on the machines' places on the host.
import { type GuestImage, requireBuilt } from '../../guest-image/image.ts';
import type { BuiltIn } from '../../guest-image/roots.ts';
import { measureDisk } from './disk.ts';
import type { Images } from './images.ts';
import type { Places } from './places.ts';
import type { Runtime } from './runtime.ts';

export abstract class HostRuntime<Machines extends Places> {
  readonly machines: Machines;
  protected readonly images: Images;

  constructor(machines: Machines, images: Images) {
    this.machines = machines;
    this.images = images;
  }

  ensureImage(builtIn: BuiltIn): Promise<void> {
    return this.images.ensure(builtIn);
  }

  requireAdoptable(ids: Iterable<string>): Promise<void> {
    return this.machines.requireAdoptable(ids);
  }

  isForeign(id: string): Promise<boolean> {
    return this.machines.isForeign(id);
  }

  kill(id: string): Promise<void> {
    return this.machines.kill(id);
  }

  leftDisk(id: string): ReturnType<Runtime['leftDisk']> {
    return this.machines.leftDisk(id);
  }

  measureDisk(path: string): Promise<number> {
    return measureDisk(path);
  }

  discard(id: string): Promise<void> {
    return this.machines.discard(id);
  }

  async close(): Promise<void> {
    this.images.close();
  }

  /** An imported root boots with the base image's other parts. */
  protected imageWith(root: BuiltIn | { path: string }): GuestImage {
    if (typeof root === 'string') return requireBuilt(this.images.get(root));
    return { ...requireBuilt(this.images.get('base')), root: root.path };
  }
}
