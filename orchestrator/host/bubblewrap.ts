import { existsSync, realpathSync } from 'node:fs';
import { findProgram } from '../../core/program.ts';

const CONFINED_PATH = '/usr/bin/bwrap';
const LOADER = '/lib64/ld-linux-x86-64.so.2';

/**
 * Gives the words that start bubblewrap. AppArmor's bwrap-userns-restrict denies every capability to the children of
 * /usr/bin/bwrap, even root's, which then cannot change to the jail's user. A profile attaches to the path that is
 * executed, so the dynamic loader is executed in its place. Unlike a copy, that follows the host's security updates.
 */
export function bubblewrapCommand(): string[] {
  const found = findProgram('bwrap');
  return found && realpathSync(found) === CONFINED_PATH && existsSync(LOADER) ? [LOADER, CONFINED_PATH] : ['bwrap'];
}
