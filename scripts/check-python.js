// Lints all the Python in the repository, and checks the SDK's types. With --write, it formats and generates instead.
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { ensurePythonTools } from './python-tools.js';

const CONFIG = 'clients/python/pyproject.toml';

process.chdir(`${import.meta.dirname}/..`);
const tools = ensurePythonTools();

function python(...args) {
  const { status } = spawnSync(join(tools, 'bin/python'), args, { stdio: 'inherit' });
  if (status !== 0) process.exit(status || 1);
}

// Prettier formats the manual, so ruff is kept from the examples in it.
const ruff = (...args) =>
  python('-m', 'ruff', ...args, '--no-cache', '--config', CONFIG, '--config', 'include=["*.py"]');

if (process.argv.includes('--write')) {
  ruff('check', '--fix-only');
  ruff('format');
  python('scripts/unasync.py');
} else {
  ruff('check');
  ruff('format', '--check');
  python('scripts/unasync.py', '--check');
  python('-m', 'mypy', '--config-file', CONFIG, '--cache-dir', join(tools, 'mypy-cache'), 'clients/python/src');
}
