import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { createServer } from 'node:net';
import { basename, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { locateHome } from '../../core/home.ts';
import { locateImage } from '../../guest-image/image.ts';
import { CLI, createTestHome, finish } from '../support/home.ts';
import { eventually } from '../support/eventually.ts';
import { listProcesses } from '../support/processes.ts';

const { parts } = locateImage(locateHome().cache);

/** A home with a cache of its own, which has only the parts named. */
function homeWith(...present) {
  const home = createTestHome({ vmm: 'qemu' });
  onTestFinished(() => home.remove());
  const cache = (home.env.OUTKEY_CACHE = join(home.root, 'cache'));
  mkdirSync(cache);
  for (const part of present) symlinkSync(parts[part], join(cache, basename(parts[part])));
  return { ...home, cache };
}

async function doctor(home, wrapper = []) {
  const [program, ...args] = [...wrapper, process.execPath, CLI, 'doctor', '--json'];
  const { code, stdout } = await finish(spawn(program, args, { env: home.env }));
  const findings = stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  return { code, failed: findings.filter(({ status }) => status === 'failed'), findings };
}

test('without an image, doctor and run both point to setup', async () => {
  const home = homeWith();
  expect(await doctor(home)).toMatchObject({ code: 1, failed: [{ check: 'image', fix: 'Run `outkey setup`.' }] });
  expect(await home.run(['run', '--', 'true'])).toMatchObject({
    code: 125,
    stderr: expect.stringContaining('outkey setup'),
  });
});

test('a faulty config is named with its line, by doctor and by a command that needs the daemon', async () => {
  const home = homeWith('tools', 'boot', 'root');
  home.write('config.yaml', 'vmm: qemu\nupstrem: {}\n');
  expect((await doctor(home)).failed).toMatchObject([{ check: 'config' }]);
  expect(await home.run(['ls'])).toMatchObject({ code: 1, stderr: expect.stringMatching(/config\.yaml:2.*upstream/s) });
});

test('doctor tries the jail, and says why it cannot work', async () => {
  const home = homeWith('tools', 'boot', 'root');
  expect((await doctor(home)).findings).toContainEqual(expect.objectContaining({ check: 'jail', status: 'ok' }));
  // A container or an AppArmor profile can take this capability away.
  expect(await doctor(home, ['setpriv', '--bounding-set=-setuid'])).toMatchObject({
    code: 1,
    failed: [
      {
        check: 'jail',
        detail: expect.stringMatching(/setpriv.*Operation not permitted/),
        fix: expect.stringContaining('capabilities'),
      },
    ],
  });
});

test('an interrupted build leaves nothing, and the next one builds only what is missing', async () => {
  const home = homeWith('tools', 'root');
  const child = home.spawn(['setup']);
  expect(String(await once(child.stderr, 'data'))).toContain('[1/1] Building the guest agent');
  child.kill('SIGINT');
  expect(await finish(child)).toMatchObject({ code: 130, stderr: expect.stringContaining('again') });
  expect(readdirSync(home.cache).filter((name) => !/^(tools|root|lock)/.test(name))).toEqual([]);

  // Two at once share the work.
  const results = await Promise.all([home.run(['setup']), home.run(['setup'])]);
  expect(results.map(({ code }) => code)).toEqual([0, 0]);
  expect(results.filter(({ stderr }) => stderr.includes('[1/1]'))).toHaveLength(1);
  const { code, findings } = await doctor(home);
  expect(code).toBe(0);
  expect(findings).toContainEqual(expect.objectContaining({ check: 'isolation', status: 'warning' }));
});

test('a killed build takes mmdebstrap and its mounts with it', async () => {
  const home = homeWith('tools', 'boot');
  // A mirror that accepts and never answers holds the build at its start.
  const mirror = createServer((socket) => socket.on('error', () => {}).resume());
  await once(mirror.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void mirror.close());
  home.env.OUTKEY_DEBIAN_MIRROR = `http://127.0.0.1:${mirror.address().port}/debian`;

  const child = home.spawn(['setup']);
  await once(mirror, 'connection');
  const builders = () => listProcesses().filter(({ argv }) => argv.some((word) => word.startsWith(home.cache)));
  expect(builders()).not.toEqual([]);
  child.kill('SIGKILL');
  await eventually(() => expect(builders()).toEqual([]));
  expect(readFileSync('/proc/self/mounts', 'utf8')).not.toContain(home.cache);
});

test('a built-in template that cannot be built names the step, and leaves nothing', async () => {
  const home = homeWith('tools', 'boot', 'root');
  onTestFinished(() => home.run(['down']));
  const mirror = createServer((socket) => socket.on('error', () => {}).end('HTTP/1.0 404 Not Found\r\n\r\n'));
  await once(mirror.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void mirror.close());
  const url = `http://127.0.0.1:${mirror.address().port}/`;
  Object.assign(home.env, { OUTKEY_DEBIAN_MIRROR: url, npm_config_registry: url, NPM_CONFIG_REGISTRY: url });
  const before = readdirSync(home.cache);

  expect(await home.run(['create', '--template', 'browser', '--memory', '512M'])).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/at least 1024 MiB.*\n.*--memory/),
  });
  expect(await home.run(['create', '--template', 'docker'])).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/"docker" could not be built. Its last step was .*npm.*outkey setup docker/s),
  });
  expect(readdirSync(home.cache).filter((name) => name !== 'lock')).toEqual(before);
  expect((await home.run(['ls', '--json'])).stdout).toBe('');
});
