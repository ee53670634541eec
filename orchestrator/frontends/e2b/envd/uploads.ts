// E2B gives a new file its owner after making it, so a watcher there sees a create, a chmod and a write.
// Outkey's guest agent makes the file whole before it has a name, so the watcher adds the chmod for the files noted here.
import { normalize } from 'node:path/posix';

/** A watcher reads its events on a connection of its own, and may be a little behind the upload's reply. */
const LINGER_MS = 1000;

export class RecentUploads {
  readonly #bySandbox = new Map<string, Set<{ path: string }>>();

  /** `path` is absolute, or relative to a home folder. */
  async during<Result>(sandbox: string, path: string, write: () => Promise<Result>): Promise<Result> {
    const upload = { path: normalize(`/${path}`) };
    const uploads = this.#bySandbox.get(sandbox) ?? new Set();
    this.#bySandbox.set(sandbox, uploads.add(upload));
    const forget = (): unknown => uploads.delete(upload) && uploads.size === 0 && this.#bySandbox.delete(sandbox);
    return write().finally(() => setTimeout(forget, LINGER_MS).unref());
  }

  has(sandbox: string, path: string): boolean {
    return [...(this.#bySandbox.get(sandbox) ?? [])].some((upload) => path.endsWith(upload.path));
  }
}
