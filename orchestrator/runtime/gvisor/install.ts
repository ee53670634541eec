import { rename, symlink, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { MIB } from '../../../core/units.ts';
import { withCacheLock } from '../../../guest-image/cache.ts';
import { download, type Download } from '../download.ts';
import { findRunsc, installedFolder, RELEASE, storeRunsc, tryHost } from './binary.ts';

/** The digest is that of gVisor's own runsc.sha512, as the projects that docs/vmms.md cites have pinned it. */
const PINNED: Download = {
  url: `https://storage.googleapis.com/gvisor/releases/release/${RELEASE}/x86_64/runsc`,
  algorithm: 'SHA-512',
  digest:
    '84936438d583ec976800f464e75a83e1515f0890b451b9b4db219c4472b54ca9b106a6772ee683f1e64cce2128871d7637b14d800591f8451b8137f6c39fb2ef',
  maxBytes: 256 * MIB,
  fix: 'Try again, or fetch that release yourself and point OUTKEY_RUNSC at it.',
};

/** Puts a runsc in the cache, for the daemon to find: the one that OUTKEY_RUNSC names, else the pinned release. */
export async function installRunsc(
  cache: string,
  report: (line: string) => void,
  signal: AbortSignal,
  release = PINNED,
): Promise<void> {
  await tryHost();
  await withCacheLock(cache, report, signal, async (staging) => {
    let path = findRunsc(cache);
    if (!path) {
      report(`Downloading gVisor ${RELEASE}`);
      path = join(staging, 'download');
      await writeFile(path, await download(release, signal), { mode: 0o755 });
    }
    const runsc = await storeRunsc(cache, path, (store) => store(staging));
    await symlink(basename(dirname(runsc.path)), join(staging, 'link'));
    await rename(join(staging, 'link'), installedFolder(cache));
  });
}
