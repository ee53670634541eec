// A real Vault in dev mode, installed on first use into a cache outside the repository.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer } from 'node:net';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { findProgram } from '../../core/program.ts';
import { eventually } from './eventually.ts';

const PREFIX = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'outkey-test', 'vault');
const INSTALLED = join(PREFIX, 'bin/vault');

/** Debian has no Vault, so without micromamba or a Vault on PATH its tests are skipped. */
export const CAN_RUN_VAULT = existsSync(INSTALLED) || Boolean(findProgram('vault') ?? findProgram('micromamba'));

function install() {
  if (!existsSync(INSTALLED) && findProgram('micromamba')) {
    const { status, stderr } = spawnSync('micromamba', ['create', '-qy', '-p', PREFIX, '-c', 'conda-forge', 'vault'], {
      encoding: 'utf8',
    });
    if (status !== 0) throw new Error(`Cannot install Vault:\n${stderr}`);
  }
  return existsSync(INSTALLED) ? INSTALLED : findProgram('vault');
}

export async function startVault() {
  const binary = install();
  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  const listen = `127.0.0.1:${probe.address().port}`;
  await once(probe.close(), 'close');

  const token = 'test-root-token';
  const flags = ['-dev', '-dev-no-store-token', `-dev-root-token-id=${token}`, `-dev-listen-address=${listen}`];
  const server = spawn(binary, ['server', ...flags], { env: { HOME: PREFIX }, stdio: 'ignore' });
  const exited = once(server, 'exit');
  const address = `http://${listen}`;
  async function post(path, body = {}) {
    const response = await fetch(`${address}/v1/${path}`, {
      method: 'POST',
      headers: { 'x-vault-token': token },
      body: JSON.stringify(body),
    });
    if (!response.ok) throw new Error(`${path}: ${await response.text()}`);
  }
  await eventually(() => post('sys/mounts/transit', { type: 'transit' }));
  return { address, token, post, stop: () => (server.kill('SIGKILL'), exited) };
}
