import { userInfo } from 'node:os';
import type { Authority } from '../../broker/authority/authority.ts';

/** For commands that work on the home's store directly, and so need neither root nor the daemon. */
export async function inHome<Result>(work: (authority: Authority) => Promise<Result>): Promise<Result> {
  const { withAuthority } = await import('../../broker/authority/open-home.ts');
  return withAuthority(({ authority }) => work(authority));
}

/** Who runs this command, as far as the host says. */
export function localActor(): string {
  try {
    return `local:${process.env.SUDO_USER || userInfo().username}`;
  } catch {
    return `local:${process.getuid?.()}`;
  }
}
