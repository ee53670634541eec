// Finds out who started the daemon, so that `outkey restart` leaves the next start to them.
import { execFile } from 'node:child_process';
import { readFile, readlink } from 'node:fs/promises';
import { basename } from 'node:path';
import { promisify } from 'node:util';
import { OutkeyError } from '../../core/errors.ts';
import type { Home } from '../../core/home.ts';

/** This is the name that the manual gives to the output of `outkey systemd`. */
const USUAL_UNIT = 'outkey.service';

const run = promisify(execFile);

/** Only a daemon that a command started has daemon.log as its stderr. Log rotation may have added to that name. */
export async function wasStartedOnDemand(home: Home, pid: number): Promise<boolean> {
  const stderr = await readlink(`/proc/${pid}/fd/2`).catch(() => '');
  return basename(stderr).startsWith(basename(home.daemonLog));
}

/** A process in a unit's cgroup may be only a descendant of its service, such as cron or sshd. */
export async function unitRunning(pid: number): Promise<string | undefined> {
  const cgroups = await readFile(`/proc/${pid}/cgroup`, 'utf8').catch(() => '');
  const unit = /\/([^/\n]+\.service)$/m.exec(cgroups)?.[1];
  for (const candidate of new Set([unit ?? USUAL_UNIT, USUAL_UNIT]))
    if ((await propertyOf(candidate, 'MainPID')) === String(pid)) return candidate;
  return undefined;
}

/** Gives the unit that is enabled to serve this data directory. */
export async function unitServing(home: Home): Promise<string | undefined> {
  if ((await propertyOf(USUAL_UNIT, 'UnitFileState')) !== 'enabled') return undefined;
  const variables = ` ${(await propertyOf(USUAL_UNIT, 'Environment')).replaceAll('"', '')} `;
  return variables.includes(` OUTKEY_HOME=${home.root} `) ? USUAL_UNIT : undefined;
}

export async function restartUnit(unit: string): Promise<void> {
  await run('systemctl', ['restart', '--', unit]).catch((cause: Error & { stderr?: string }) => {
    const message = `systemd did not restart ${unit}: ${cause.stderr?.trim() || cause.message}`;
    throw new OutkeyError('unavailable', message, `See \`systemctl status ${unit}\`.`, { cause });
  });
}

/** It is empty on a host without systemd. */
async function propertyOf(unit: string, property: string): Promise<string> {
  const shown = await run('systemctl', ['show', '--value', `--property=${property}`, '--', unit]).catch(() => {});
  return shown?.stdout.trim() ?? '';
}
