// Brings a fresh clone to where `npm start`, `npm test` and `npm run bench` can run. Needs only Node.
import './require-node.js';
import { spawnSync } from 'node:child_process';
import { existsSync, statSync } from 'node:fs';
import { requireWritableCheckout } from './writable.js';

process.chdir(`${import.meta.dirname}/..`);
requireWritableCheckout();

function run(command, ...args) {
  const { status } = spawnSync(command, args, { stdio: ['ignore', 2, 2] });
  if (status !== 0) process.exit(status || 1);
}

const changedAt = (path) => (existsSync(path) ? statSync(path).mtimeMs : 0);

if (changedAt('node_modules/.package-lock.json') < changedAt('package-lock.json')) {
  run('npm', 'ci', '--include=dev', '--ignore-scripts');
}
run(process.execPath, 'scripts/build.js');
// Only gVisor's own tests need it, so the others do not download it.
if (/^pretest(?!:gvisor)/.test(process.env.npm_lifecycle_event ?? '')) process.env.OUTKEY_RUNSC ??= 'none';
run(process.execPath, 'dist/clients/cli/main.js', 'setup');
