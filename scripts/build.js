// Compiles the source into dist/. Runs on `npm install` in a checkout, and before `npm pack`.
import { execFileSync } from 'node:child_process';
import { chmodSync, readFileSync, rmSync } from 'node:fs';
import { buildConsole } from './build-console.js';
import { bundleCli } from './bundle-cli.js';

process.chdir(`${import.meta.dirname}/..`);
const { bin } = JSON.parse(readFileSync('package.json', 'utf8'));

rmSync('dist', { recursive: true, force: true });
execFileSync('node_modules/.bin/tsc', { stdio: ['ignore', 2, 2] });
await bundleCli(bin.outkey);
chmodSync(bin.outkey, 0o755);
buildConsole();
