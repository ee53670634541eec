import { inBackground } from './recovery.ts';
import type { Sandbox } from './sandbox.ts';
import type { Sandboxes } from './sandboxes.ts';

const TICK_MS = 500;
/** After a failure, such as a full disk. */
const RETRY_MS = 30_000;

export type Chore = () => Promise<unknown>;

/** Asks of each sandbox, again and again, what is due, and does that in its turn. Returns a function that stops it. */
export function startTicking(sandboxes: Sandboxes, due: (sandbox: Sandbox) => Chore | undefined): () => void {
  const busyUntil = new WeakMap<Sandbox, number>();
  const timer = setInterval(() => {
    for (const sandbox of sandboxes.all()) {
      if (!due(sandbox) || Date.now() < (busyUntil.get(sandbox) ?? 0)) continue;
      busyUntil.set(sandbox, Infinity);
      void inBackground(sandbox, async () => {
        try {
          // Asked again, since a caller may have come while this waited for its turn.
          await due(sandbox)?.();
          busyUntil.delete(sandbox);
        } catch (error) {
          busyUntil.set(sandbox, Date.now() + RETRY_MS);
          throw error;
        }
      });
    }
  }, TICK_MS);
  return () => clearInterval(timer);
}
