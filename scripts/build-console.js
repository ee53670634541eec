// Puts the console's page in dist/console. Vite runs only when what the page is built from has changed.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { cpSync, existsSync, readdirSync, readFileSync, renameSync, rmSync, statSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';

const SOURCE = 'clients/console';
const CACHE = 'node_modules/.cache/outkey-console';
const VITE = 'node_modules/.bin/vite';

const LOCAL_IMPORT = /^(?:import|export) (?!type )[^;]*?from '(\.[^']+)';/gm;

/** The inputs are the page's own folder, and all that it imports from elsewhere in the checkout, but for types. */
function hashOfInputs() {
  const own = readdirSync(SOURCE, { recursive: true }).map((name) => join(SOURCE, name));
  const inputs = new Set(['package-lock.json', ...own.sort().filter((path) => statSync(path).isFile())]);
  const hash = createHash('sha256');
  for (const path of inputs) {
    const bytes = readFileSync(path);
    hash.update(`${path}\0`).update(bytes);
    for (const [, imported] of String(bytes).matchAll(LOCAL_IMPORT)) inputs.add(join(dirname(path), imported));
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
