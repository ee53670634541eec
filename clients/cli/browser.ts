import { spawn } from 'node:child_process';
import { chownSync, mkdtempSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { findProgram } from '../../core/program.ts';

const OPEN_THEN_REMOVE = '"$1" "$2/sign-in.html" & sleep "$3"; rm -r "$2"';

/**
 * Opens a secret URL on the desktop, if there is one. Every user can read a process's arguments, so the URL is
 * passed in a private file that is removed after `keepSeconds`.
 */
export function openBrowser(url: string, keepSeconds: number): void {
  const { DISPLAY, WAYLAND_DISPLAY, SUDO_USER, PATH } = process.env;
  const opener = (DISPLAY || WAYLAND_DISPLAY) && findProgram('xdg-open');
  if (!opener) return;
  const folder = mkdtempSync(join(tmpdir(), 'outkey-console-'));
  const escaped = url.replace(/[&"<]/g, (character) => `&#${character.charCodeAt(0)};`);
  writeFileSync(join(folder, 'sign-in.html'), `<meta http-equiv="refresh" content="0; url=${escaped}">\n`);
  const words = ['-c', OPEN_THEN_REMOVE, 'sh', opener, folder, String(keepSeconds)];
  const options = { detached: true, stdio: 'ignore', cwd: '/' } as const;

  // Under sudo, the desktop and its browser are the caller's, not root's.
  const [uid, gid] = [Number(process.env.SUDO_UID), Number(process.env.SUDO_GID)];
  const isSudo = process.getuid?.() === 0 && SUDO_USER && uid > 0 && gid >= 0;
  if (isSudo) chownSync(folder, uid, gid);
  const env = {
    PATH,
    DISPLAY,
    WAYLAND_DISPLAY,
    XAUTHORITY: process.env.XAUTHORITY,
    XDG_RUNTIME_DIR: `/run/user/${uid}`,
  };
  const child = isSudo
    ? spawn(findProgram('runuser') ?? 'runuser', ['-u', SUDO_USER, '--', 'sh', ...words], { ...options, env })
    : spawn('sh', words, options);
  // A browser that fails to start is no error, since the link was also printed.
  child.on('error', () => {}).unref();
}
