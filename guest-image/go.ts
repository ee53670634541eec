// Finds a Go that can compile the guest agent.
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { findProgram } from '../core/program.ts';

/** The agent limits its own memory, which Go 1.19 was the first to allow. */
export const LEAST_GO_MINOR = 19;
/** Ubuntu 22.04's golang-go is 1.18. Its updates have this release too, which is not put on PATH. */
const JAMMY_GO = { package: 'golang-1.22-go', path: '/usr/lib/go-1.22/bin/go' };

export function findGo(candidates = [findProgram('go'), JAMMY_GO.path]): string | undefined {
  return candidates.find((path) => path !== undefined && isNewEnough(path));
}

/** Names the package that gives this host such a Go. */
export function goPackage(osRelease = readOsRelease()): string {
  return /^UBUNTU_CODENAME="?jammy\b/m.test(osRelease) ? JAMMY_GO.package : 'golang-go';
}

function isNewEnough(path: string): boolean {
  const { stdout } = spawnSync(path, ['version'], { env: { ...process.env, GOTOOLCHAIN: 'local' } });
  return Number(String(stdout).match(/\bgo1\.(\d+)/)?.[1]) >= LEAST_GO_MINOR;
}

function readOsRelease(): string {
  return existsSync('/etc/os-release') ? readFileSync('/etc/os-release', 'utf8') : '';
}
