import { hash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { chmod, copyFile, mkdir, readFile, rename, symlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { messageOf } from '../../../core/errors.ts';
import { runProgram } from '../../../core/program.ts';
import { MIB } from '../../../core/units.ts';
import { withCacheLock } from '../../../guest-image/cache.ts';
import { commitDirectory } from '../../host/durable.ts';
import { download } from '../download.ts';
import { checkBinaries, findFirecracker, installedPath, type Binaries } from './binaries.ts';

const MAX_ARCHIVE_BYTES = 64 * MIB;
const BRING_YOUR_OWN = 'Try again, or fetch a release yourself and point OUTKEY_FIRECRACKER at its binary.';

export interface Release {
  version: string;
  url: string;
  sha256: string;
}

const PINNED: Release = {
  version: '1.16.1',
  url: 'https://github.com/firecracker-microvm/firecracker/releases/download/v1.16.1/firecracker-v1.16.1-x86_64.tgz',
  sha256: '382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6',
};

/** Puts a Firecracker and its jailer in the cache: the host's own if it has one, else a pinned release. */
export async function installFirecracker(
  cache: string,
  report: (line: string) => void,
  signal: AbortSignal,
  release = PINNED,
): Promise<void> {
  await withCacheLock(cache, report, signal, async (staging) => {
    let binaries = await findUsable(cache, report);
    if (!binaries) {
      report(`Downloading Firecracker ${release.version}`);
      binaries = await checkBinaries(await unpack(release, staging, signal));
    }
    // Each pair has a folder of its own, since a running daemon may be using the last one.
    const name = `firecracker-${binaries.version}-${hash('sha256', await readFile(binaries.firecracker)).slice(0, 16)}`;
    if (!existsSync(join(cache, name))) {
      report(`Installing Firecracker ${binaries.version}`);
      const pair = join(staging, 'pair');
      await mkdir(pair);
      for (const program of ['firecracker', 'jailer'] as const) {
        await copyFile(binaries[program], join(pair, program));
        await chmod(join(pair, program), 0o755);
      }
      await commitDirectory(pair, join(cache, name));
    }
    await symlink(name, join(staging, 'link'));
    await rename(join(staging, 'link'), dirname(installedPath(cache)));
  });
}

/** A binary that the operator named must be usable. One that was merely found is skipped if it is not. */
async function findUsable(cache: string, report: (line: string) => void): Promise<Binaries | undefined> {
  const found = findFirecracker(cache);
  try {
    return found ? await checkBinaries(found) : undefined;
  } catch (error) {
    if (process.env.OUTKEY_FIRECRACKER) throw error;
    report(messageOf(error));
    return undefined;
  }
}

/** Returns the path of the binary. Nothing is unpacked, let alone run, before its digest has been checked. */
async function unpack({ version, url, sha256 }: Release, into: string, interrupted: AbortSignal): Promise<string> {
  const limits = { maxBytes: MAX_ARCHIVE_BYTES, fix: BRING_YOUR_OWN };
  const input = await download({ url, algorithm: 'SHA-256', digest: sha256, ...limits }, interrupted);
  await runProgram('tar', ['--extract', '--gzip', '--no-same-owner', '--directory', into], { input });
  return join(into, `release-v${version}-x86_64`, `firecracker-v${version}-x86_64`);
}
