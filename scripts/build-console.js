// Puts the console's page in dist/console. Vite runs only when what the page is built from has changed.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { cpSync, existsSync, readdirSync, readFileSync, renameSync, rmSync, statSync } from 'node:fs';
import { resolve } from 'node:path';

const SOURCE = 'clients/console';
/** Outside its folder, the page imports only types and these. */
const SHARED = [
  'core/group.ts',
  'core/lineage.ts',
  'core/tenant.ts',
  'core/text.ts',
  'orchestrator/frontends/console/protocol.ts',
  'package-lock.json',
];
const CACHE = 'node_modules/.cache/outkey-console';
const VITE = 'node_modules/.bin/vite';

function hashOfInputs() {
  const own = readdirSync(SOURCE, { recursive: true }).map((name) => `${SOURCE}/${name}`);
  const hash = createHash('sha256');
  for (const path of [...own.sort(), ...SHARED]) {
    if (statSync(path).isFile()) hash.update(`${path}\0`).update(readFileSync(path));
  }
  return hash.digest('hex');
}

export function buildConsole() {
  const built = `${CACHE}/${hashOfInputs()}`;
  if (!existsSync(built)) {
    rmSync(CACHE, { recursive: true, force: true });
    const outDir = resolve(CACHE, 'unfinished');
    // A test runner's NODE_ENV would bring in React's development build.
    const env = { ...process.env, NODE_ENV: 'production' };
    execFileSync(VITE, ['build', SOURCE, '--outDir', outDir, '--emptyOutDir'], { env, stdio: ['ignore', 2, 2] });
    renameSync(outDir, built);
  }
  cpSync(built, 'dist/console', { recursive: true });
}
