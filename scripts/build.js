// Compiles the source into dist/. Runs on `npm install` in a checkout, and before `npm pack`.
import './require-node.js';
import { execFileSync } from 'node:child_process';
import { chmodSync, existsSync, readFileSync, rmSync } from 'node:fs';
import { buildConsole } from './build-console.js';
import { bundleCli } from './bundle-cli.js';
import { requireWritableCheckout } from './writable.js';

process.chdir(`${import.meta.dirname}/..`);
requireWritableCheckout();
const { bin } = JSON.parse(readFileSync('package.json', 'utf8'));

const TSC = 'node_modules/.bin/tsc';
if (!existsSync(TSC)) {
  // npm passes --global on to the install that should fetch a git dependency's build tools, which then fetches none.
  const fix = process.env.npm_config_global
    ? 'From git, use `npm install -g "$(npm pack --silent URL)"`.'
    : 'Run `npm ci`.';
  process.stderr.write(`Outkey cannot be built, since its development dependencies are not installed. ${fix}\n`);
  process.exit(1);
}

rmSync('dist', { recursive: true, force: true });
execFileSync(TSC, { stdio: ['ignore', 2, 2] });
await bundleCli();
chmodSync(bin.outkey, 0o755);
buildConsole();
