// Choosing gVisor, and getting a runsc. Every download here is from a server on loopback, or is refused by a proxy there.
import { hash } from 'node:crypto';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { OutkeyError } from '../../core/errors.ts';
import * as programs from '../../core/program.ts';
import { chooseVmm, hasGVisor } from '../../orchestrator/runtime/choose.ts';
import { findObstacle, requireRunsc } from '../../orchestrator/runtime/gvisor/binary.ts';
import { installRunsc } from '../../orchestrator/runtime/gvisor/install.ts';
import { installRuntime } from '../../orchestrator/runtime/install.ts';

const ABSENT = { status: 'absent', cause: 'there is none', fix: 'Get it.' };
vi.mock('../../orchestrator/host/kvm.ts', () => ({ probeKvm: () => ABSENT }));

const scriptOf = (version) => `#!/bin/sh\necho runsc version ${version}\n`;
const RELEASED = scriptOf('release-20260817.0');
const { signal } = new AbortController();

let root, cache, lines;
const report = (line) => lines.push(line);
beforeEach(() => {
  root = fs.mkdtempSync(join(tmpdir(), 'outkey-runsc-'));
  [cache, lines] = [join(root, 'cache'), []];
  vi.stubEnv('OUTKEY_RUNSC', '').stubEnv('no_proxy', '127.0.0.1');
  return () => fs.rmSync(root, { recursive: true });
});

async function listen(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return `http://127.0.0.1:${server.address().port}`;
}

function nameRunsc(content) {
  fs.writeFileSync(join(root, 'runsc'), content, { mode: 0o755 });
  vi.stubEnv('OUTKEY_RUNSC', join(root, 'runsc'));
}

test.for([
  ['auto', 'usable', true, [], 'firecracker'],
  ['auto', 'absent', true, [], 'gvisor'],
  ['auto', 'absent', false, [], 'qemu'],
  ['auto', 'blocked', true, [], 'Firecracker needs KVM'],
  ['auto', 'absent', true, ['qemu'], 'qemu'],
  ['auto', 'usable', true, ['qemu'], 'qemu'],
  ['auto', 'usable', false, ['qemu', 'gvisor'], 'gvisor'],
  ['auto', 'absent', true, ['firecracker'], 'This installation has used Firecracker'],
  ['gvisor', 'usable', false, ['qemu'], 'gvisor'],
])('%s, with KVM %s, gVisor %s and templates of %j, gives %s', ([setting, status, has, names, outcome]) => {
  const circumstances = {
    earlier: names.map((name) => ({ name })),
    hasGVisor: has,
    probe: () => ({ ...ABSENT, status }),
  };
  const choice = new Promise((resolve) => resolve(chooseVmm(setting, circumstances))).catch(({ message }) => message);
  return expect(choice).resolves.toMatch(new RegExp(`^${outcome}`));
});

test('a host without loop devices or user namespaces cannot run gVisor', () => {
  const put = (path, text) => {
    fs.mkdirSync(join(root, path, '..'), { recursive: true });
    fs.writeFileSync(join(root, path), text);
    return findObstacle(root);
  };
  const limit = 'proc/sys/user/max_user_namespaces';
  expect([findObstacle(root), put('dev/loop-control', ''), put(limit, '0\n'), put(limit, '100\n')]).toEqual([
    expect.stringContaining('loop devices'),
    ...Array(2).fill(expect.stringContaining('user namespaces')),
    undefined,
  ]);
});

describe('set-up', () => {
  beforeEach(({ skip }) => skip(findObstacle() !== undefined, `this host cannot run gVisor: ${findObstacle()}`));

  async function release(status, body) {
    const requests = [];
    const url = await listen(
      createServer(({ url: path }, reply) => requests.push(path) && reply.writeHead(status).end(body)),
    );
    return { url, requests, algorithm: 'SHA-512', digest: hash('sha512', RELEASED), maxBytes: 1000, fix: 'Try again.' };
  }

  test('downloads the release once, and the daemon finds it', async () => {
    const pinned = await release(200, RELEASED);
    for (let round = 0; round < 2; round++) await installRunsc(cache, report, signal, pinned);
    expect([pinned.requests.length, hasGVisor(cache)]).toEqual([1, true]);
    expect(fs.readFileSync((await requireRunsc(cache)).path, 'utf8')).toBe(RELEASED);
  });

  test.for([
    [200, `${RELEASED}touch "$0.ran"`, /has the SHA-512 \w{128}, not/],
    [200, 'x'.repeat(1001), /larger than 1000 bytes/],
    [404, '', /answered 404/],
  ])('keeps nothing of a download that is wrong (%#)', async ([status, body, cause]) => {
    await expect(installRunsc(cache, report, signal, await release(status, body))).rejects.toThrow(cause);
    expect([fs.readdirSync(cache), hasGVisor(cache)]).toEqual([['lock'], false]);
  });

  test('keeps each build that it was given, and refuses another release', async () => {
    const install = () => installRuntime({ setting: 'auto', earlier: [], cache }, report, signal);
    for (const content of [RELEASED, scriptOf('VERSION_MISSING')]) {
      nameRunsc(content);
      await install();
    }
    nameRunsc(scriptOf('0.0~20240729.0'));
    await expect(install()).rejects.toThrow('is runsc 0.0~20240729.0, and Outkey needs 20260817.0');
    vi.stubEnv('OUTKEY_RUNSC', '');
    expect(fs.readFileSync((await requireRunsc(cache)).path, 'utf8')).toContain('VERSION_MISSING');
    expect(fs.readdirSync(cache).filter((name) => name.startsWith('runsc-'))).toHaveLength(2);
  });

  test('says why the release cannot be had, and goes on with QEMU unless gVisor is needed', async () => {
    const asked = [];
    const proxy = createServer().on(
      'connect',
      ({ url }, socket) => asked.push(url) && socket.end('HTTP/1.1 403 No\r\n\r\n'),
    );
    vi.stubEnv('https_proxy', await listen(proxy));
    const install = (setting, earlier = []) => installRuntime({ setting, earlier, cache }, report, signal);

    await install('auto');
    expect(lines.join('\n')).toMatch(/Cannot download \S+20260817.0\/x86_64\/runsc: .*403.*\nGoing on with QEMU/);
    await expect(install('gvisor')).rejects.toThrow('Cannot download');
    await expect(install('auto', [{ name: 'gvisor' }])).rejects.toThrow('Cannot download');
    await install('auto', [{ name: 'qemu' }]);
    vi.stubEnv('OUTKEY_RUNSC', 'none');
    await install('auto');
    expect(asked).toEqual(Array(3).fill('storage.googleapis.com:443'));
  });

  test('fails where runsc is cached and the host refuses its trial, since the daemon would choose it', async () => {
    await installRunsc(cache, report, signal, await release(200, RELEASED));
    vi.spyOn(programs, 'runProgram').mockRejectedValueOnce(new OutkeyError('host_failure', 'No veth.', 'Allow it.'));
    await expect(installRuntime({ setting: 'auto', earlier: [], cache }, report, signal)).rejects.toThrow('No veth.');
  });

  test('does not wait for a proxy that never answers', async () => {
    const proxy = createServer();
    vi.stubEnv('https_proxy', await listen(proxy));
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
    onTestFinished(() => void vi.useRealTimers());
    const installed = installRuntime({ setting: 'auto', earlier: [], cache }, report, signal);
    const [, socket] = await once(proxy, 'connect');
    onTestFinished(() => void socket.destroy());
    vi.advanceTimersByTime(30_000);
    await installed;
    expect(lines.join('\n')).toMatch(/nothing came for 30 s.*\nGoing on with QEMU/);
  });
});
