import { userInfo } from 'node:os';

/** Who runs this process, as far as the host says. */
export function localActor(): string {
  try {
    return `local:${process.env.SUDO_USER || userInfo().username}`.replace(/[^\w.@:-]/g, '_').slice(0, 70);
  } catch {
    return `local:${process.getuid?.()}`;
  }
}
