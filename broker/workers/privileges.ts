import { messageOf } from '../../core/errors.ts';

/** In the range that Debian reserves and never assigns. Unlike `nobody`, it is shared with no other service. */
export const UNPRIVILEGED_ID = 65_533;

/** Does nothing unless this process is root's. Start it with UV_USE_IO_URING=0, or a ring would keep root's rights. */
export async function dropPrivileges(): Promise<void> {
  if (process.getuid?.() !== 0) return;
  try {
    process.setgroups?.([]);
    process.setgid?.(UNPRIVILEGED_ID);
    process.setuid?.(UNPRIVILEGED_ID);
  } catch (error) {
    // Debian 13's Node cannot tell that io_uring is off in the libuv that it shares, and so refuses these calls.
    if (!messageOf(error).includes('io_uring') || process.env.UV_USE_IO_URING !== '0') throw error;
    await dropThroughLibc();
  }
}

async function dropThroughLibc(): Promise<void> {
  const libc = (await import('koffi')).default.load('libc.so.6');
  const results: unknown[] = [
    libc.func('int setgroups(size_t count, const void *groups)')(0, null),
    libc.func('int setgid(uint32_t gid)')(UNPRIVILEGED_ID),
    libc.func('int setuid(uint32_t uid)')(UNPRIVILEGED_ID),
  ];
  if (results.some((result) => result !== 0)) throw new Error('The worker could not give up its privileges.');
}
