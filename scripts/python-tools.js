// A virtual environment with the pinned tools that check and test Python. It is cached outside the repository.
import { spawnSync } from 'node:child_process';
import { hash } from 'node:crypto';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';

const REQUIREMENTS = join(import.meta.dirname, '../clients/python/requirements-dev.txt');
const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'outkey-test');

function run(fix, command, ...args) {
  const { status, stdout, stderr, error } = spawnSync(command, args, { encoding: 'utf8' });
  if (status === 0) return stdout;
  throw new Error(`\`${[command, ...args].join(' ')}\` failed: ${error?.message ?? stdout + stderr}\n${fix}`);
}

/** Gives the environment's folder. Run its tools as `bin/python -m TOOL`, since it was built under another name. */
export function ensurePythonTools() {
  const needsPython = 'Install Python 3.10 or later with its venv module. On Debian: apt-get install python3-venv';
  const identify = 'import sys; assert sys.version_info >= (3, 10); print(sys.base_prefix, sys.version)';
  const identity = run(needsPython, 'python3', '-c', identify) + readFileSync(REQUIREMENTS, 'utf8');
  const prefix = join(CACHE, `python-tools-${hash('sha256', identity).slice(0, 12)}`);
  if (existsSync(prefix)) return prefix;
  mkdirSync(CACHE, { recursive: true });
  const draft = mkdtempSync(`${prefix}-`);
  try {
    // Debian and Ubuntu package this module apart from Python.
    if (spawnSync('python3', ['-c', 'import ensurepip']).status !== 0)
      run(needsPython, 'sh', '-c', 'apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y python3-venv');
    run(needsPython, 'python3', '-m', 'venv', draft);
    const install = ['-m', 'pip', 'install', '--quiet', '--no-compile', '--requirement', REQUIREMENTS];
    run('Check that pip can reach its index.', join(draft, 'bin/python'), ...install);
    // Another checkout may have finished first.
    if (!existsSync(prefix)) renameSync(draft, prefix);
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
  return prefix;
}
