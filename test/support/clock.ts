import { join } from 'node:path';

/** Gives a function that moves a process of this home `seconds` ahead. Only those started after this call can be moved. */
export function allowSkips(home, seconds) {
  home.env.NODE_OPTIONS = `--import=${join(import.meta.dirname, 'skip-time.js')}`;
  home.env.SKIP_SECONDS = String(seconds);
  return (pid) => process.kill(pid, 'SIGUSR2');
}

/** For `expect.poll` after a skip: long enough for a worker's lease, and too short for a cache to expire unaided. */
export const SOON = { timeout: 20_000, interval: 200 };
