// moto's AWS server, installed on first use into a cache outside the repository.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';

const PREFIX = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'outkey-test', 'moto');
const PACKAGES = ['moto>=5,<6', 'flask', 'flask-cors'];

/** A Python that has boto3, once moto has been started. */
export const BOTO_PYTHON = join(PREFIX, 'bin/python');

/** Made-up credentials, and no way for the SDK to look for others. */
export const AWS_TEST_ENV = {
  AWS_ACCESS_KEY_ID: 'testing',
  AWS_SECRET_ACCESS_KEY: 'testing',
  AWS_EC2_METADATA_DISABLED: 'true',
  AWS_CONFIG_FILE: '/dev/null',
  AWS_SHARED_CREDENTIALS_FILE: '/dev/null',
};

export async function startMoto() {
  install();
  const env = { PATH: process.env.PATH, ...AWS_TEST_ENV };
  const server = spawn(join(PREFIX, 'bin/moto_server'), ['-H', '127.0.0.1', '-p', '0'], { env });
  const exited = once(server, 'exit');
  const endpoint = await new Promise<string>((resolve, reject) => {
    let log = '';
    server.stdout.resume();
    server.stderr.on('data', (text) => {
      log += text;
      const url = /Running on (http:\/\/127\.0\.0\.1:\d+)\s/.exec(log)?.[1];
      if (url) resolve(url);
    });
    exited.then(() => reject(new Error(`moto_server stopped:\n${log}`)), reject);
  });
  return {
    endpoint,
    async stop() {
      server.kill('SIGKILL');
      await exited;
    },
  };
}

function install() {
  const marker = join(PREFIX, 'installed');
  if (existsSync(marker)) return;
  let log = '';
  const run = (command: string, ...args: string[]) => {
    const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' };
    const { status, stderr, error } = spawnSync(command, args, { env, encoding: 'utf8', maxBuffer: 2 ** 26 });
    log += `${command} ${args.join(' ')}: ${error?.message ?? stderr}\n`;
    return status === 0;
  };
  const create = (command: string, ...args: string[]) => {
    rmSync(PREFIX, { recursive: true, force: true });
    mkdirSync(dirname(PREFIX), { recursive: true });
    return run(command, ...args);
  };
  const withConda = () => create('micromamba', 'create', '-qy', '-p', PREFIX, '-c', 'conda-forge', ...PACKAGES);
  const createVenv = () => create('python3', '-m', 'venv', PREFIX);
  const installVenv = () => run('apt-get', 'update') && run('apt-get', 'install', '-y', 'python3-venv');
  const withPip = () =>
    (createVenv() || (installVenv() && createVenv())) && run(join(PREFIX, 'bin/pip'), 'install', '-q', ...PACKAGES);
  if (!withConda() && !withPip()) throw new Error(`Cannot install moto:\n${log}`);
  writeFileSync(marker, '');
}
