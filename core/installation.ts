// A child process loads its code from disk, perhaps long after its parent did. Two releases must not be mixed.
import { createHash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { OutkeyError } from './errors.ts';

/** This is found from the package's root, so that a parent that was imported as TypeScript also runs the build. */
export const DIST = join(import.meta.dirname, import.meta.url.endsWith('.ts') ? '../dist' : '..');

/** Child processes read these folders. */
const FOLDERS = ['core', 'broker', 'orchestrator/frontends/ports', '../policies/presets'];

let firstDigest: string | undefined;

/** Throws if the files on disk are no longer those of this process's first call, which a daemon makes as it starts. */
export function requireSameInstallation(): void {
  const digest = digestOfInstallation();
  if (digest !== undefined && digest === (firstDigest ??= digest)) return;
  throw new OutkeyError(
    'unavailable',
    "Outkey's files have changed, or cannot be read, since this daemon or broker started, so it runs none of them.",
    'Restart it: run `outkey restart`, or stop `outkey broker`.',
  );
}

/** The digest covers the versions of dependencies too. It is undefined while a file is missing. */
function digestOfInstallation(): string | undefined {
  try {
    const digest = createHash('sha256').update(readFileSync(join(DIST, '../package.json')));
    for (const folder of FOLDERS) {
      const names = readdirSync(join(DIST, folder), { recursive: true, encoding: 'utf8' });
      for (const name of names.filter((each) => /\.(js|yaml)$/.test(each)).sort())
        digest.update(readFileSync(join(DIST, folder, name)));
    }
    return digest.digest('hex');
  } catch {
    return undefined;
  }
}
