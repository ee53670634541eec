// Python packages, installed on first use into a cache outside the repository.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';

export const pythonPrefix = (name) =>
  join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'outkey-test', name);

/** From conda-forge if that has them, else with pip. */
export function installPython(prefix, packages) {
  const marker = join(prefix, 'installed');
  if (existsSync(marker)) return;
  let log = '';
  const run = (command: string, ...args: string[]) => {
    const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' };
    const { status, stderr, error } = spawnSync(command, args, { env, encoding: 'utf8', maxBuffer: 2 ** 26 });
    log += `${command} ${args.join(' ')}: ${error?.message ?? stderr}\n`;
    return status === 0;
  };
  const create = (command: string, ...args: string[]) => {
    rmSync(prefix, { recursive: true, force: true });
    mkdirSync(dirname(prefix), { recursive: true });
    return run(command, ...args);
  };
  const withConda = () => create('micromamba', 'create', '-qy', '-p', prefix, '-c', 'conda-forge', ...packages);
  const createVenv = () => create('python3', '-m', 'venv', prefix);
  const installVenv = () => run('apt-get', 'update') && run('apt-get', 'install', '-y', 'python3-venv');
  const withPip = () =>
    (createVenv() || (installVenv() && createVenv())) && run(join(prefix, 'bin/pip'), 'install', '-q', ...packages);
  if (!withConda() && !withPip()) throw new Error(`Cannot install ${packages}:\n${log}`);
  writeFileSync(marker, '');
}
