// Firecracker and a loop device do not say which blocks a guest wrote, but the file's time says whether it wrote any.
import { stat, utimes } from 'node:fs/promises';

export class DiskStamp {
  #seconds: number | undefined;

  /** Says whether the file is sure to be as it was at the last call. */
  async renew(path: string): Promise<boolean> {
    try {
      if ((await stat(path)).mtimeMs / 1000 === this.#seconds) return true;
      // No write can leave a time in the past, however coarse the file system's clock. This waits for one under way.
      this.#seconds = Math.floor(Date.now() / 1000) - 2;
      await utimes(path, this.#seconds, this.#seconds);
    } catch {
      this.#seconds = undefined;
    }
    return false;
  }
}
