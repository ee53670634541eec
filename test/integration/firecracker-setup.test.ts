// Choosing a VMM, and getting a Firecracker. The host's own KVM device is never opened here.
import { execFileSync, spawnSync } from 'node:child_process';
import { hash } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import { createServer } from 'node:http';
import { release as kernelRelease, tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { probeKvm } from '../../orchestrator/host/kvm.ts';
import { chooseVmm, requireFirecracker } from '../../orchestrator/runtime/choose.ts';
import { checkBinaries } from '../../orchestrator/runtime/firecracker/binaries.ts';
import { Firecracker } from '../../orchestrator/runtime/firecracker/driver.ts';
import { requireFitHome } from '../../orchestrator/runtime/firecracker/file-system.ts';
import { installFirecracker } from '../../orchestrator/runtime/firecracker/install.ts';
import { isSameKind, kindOf, labelOf } from '../../orchestrator/snapshots/runtime-kind.ts';
import { writeFakeFirecracker } from '../support/fake-firecracker.ts';

// A Firecracker that the host happens to have must not be found.
vi.mock('../../core/program.ts', async (original) => ({ ...(await original()), findProgram: () => onPath }));

let root, cache, onPath;
beforeEach(() => {
  root = fs.mkdtempSync(join(tmpdir(), 'outkey-firecracker-'));
  cache = join(root, 'cache');
  onPath = undefined;
  vi.stubEnv('OUTKEY_FIRECRACKER', '').stubEnv('no_proxy', '127.0.0.1');
  return () => fs.rmSync(root, { recursive: true });
});

describe('the choice of VMM', () => {
  const host =
    (flags, device, modules = '.') =>
    () =>
      probeKvm(`model name\t: x\nflags\t\t: fpu ${flags} sse\n`, join(root, device), join(root, modules));
  const hosts = {
    'has KVM': host('svm', 'kvm'),
    'has a KVM device with no hardware behind it': host('hypervisor svm_lock', 'kvm'),
    'has not loaded the module': host('vmx', 'missing'),
    'hides the device': host('vmx', 'missing', 'loaded'),
    'may not open the device': host('vmx', '.'),
  };

  test.for([
    ['auto', 'has KVM', /^firecracker$/],
    ['auto', 'has a KVM device with no hardware behind it', /^qemu$/],
    ['auto', 'has not loaded the module', /^qemu$/],
    ['auto', 'hides the device', /cannot be opened \(ENOENT\).*container/],
    ['auto', 'may not open the device', /cannot be opened.*vmm: qemu/],
    ['firecracker', 'has a KVM device with no hardware behind it', /no hardware virtualisation.*firmware/],
    ['firecracker', 'has not loaded the module', /there is no .*modprobe/],
    ['qemu', 'may not open the device', /^qemu$/],
  ])('%s, on a host that %s', ([setting, kind, outcome]) => {
    fs.writeFileSync(join(root, 'kvm'), '');
    fs.mkdirSync(join(root, 'loaded/kvm_intel'), { recursive: true });
    const choice = () => {
      try {
        return chooseVmm(setting, { probe: hosts[kind] });
      } catch ({ message, fix }) {
        return `${message} ${fix}`;
      }
    };
    expect(choice()).toMatch(outcome);
  });

  test('a host with KVM and no Firecracker is told to set up', () => {
    expect(() => requireFirecracker(cache)).toThrow(
      expect.objectContaining({ fix: expect.stringContaining('outkey setup') }),
    );
  });
});

test.for([
  ['1.14.1', {}, /Firecracker 1\.14\.1, and Outkey needs 1\.16/],
  ['1.9.1', {}, /Outkey needs/],
  ['2.0.0', {}, /Firecracker 2\.0\.0/],
  ['1.16.1', { jailerVersion: '1.16.0' }, /its jailer is 1\.16\.0/],
  ['unknown', {}, /does not say/],
  ['1.16.1', { snapshotFormat: 'unknown' }, /does not say which snapshot format/],
])('Firecracker %s with %j is refused in one line', async ([version, options, cause]) => {
  const error = await checkBinaries(writeFakeFirecracker(root, version, options)).catch((thrown) => thrown);
  expect(error).toMatchObject({
    message: expect.stringMatching(cause),
    fix: expect.stringContaining('OUTKEY_FIRECRACKER'),
  });
  expect(error.message).not.toContain('\n');
});

test("a Firecracker's kind follows its snapshot format and the host's kernel, under the label that older nodes know", async () => {
  async function kindFor(version, snapshotFormat) {
    const driver = new Firecracker(() => checkBinaries(writeFakeFirecracker(root, version, { snapshotFormat })));
    await driver.locate();
    return kindOf(driver);
  }
  const pinned = await kindFor('1.16.1', '10.0.0');
  expect(kernelRelease()).toMatch(new RegExp(`^${pinned.hostKernel}\\D`));
  expect(pinned.hostKernel).toMatch(/^\d+\.\d+$/);
  expect(labelOf(pinned)).toBe(`firecracker 1.16 (CPU: ${pinned.cpu})`);
  expect(isSameKind(pinned, await kindFor('1.16.0', '10.0.0'))).toBe(true);
  expect(isSameKind(pinned, await kindFor('1.16.2', '11.0.0'))).toBe(false);
  expect(isSameKind(pinned, { name: 'firecracker', version: '1.16', cpu: pinned.cpu })).toBe(true);
  // Guests are adopted and saved even while the program is missing.
  expect(kindOf(new Firecracker(() => Promise.reject(new Error('missing')), pinned))).toEqual(pinned);
});

test.for([
  ['nodev', 'huge=never', /mounted nodev/],
  ['dev', 'huge=always', /does not keep holes page by page/],
])('a home on a mount with %s and %s is refused for Firecracker', async ([devices, pages, cause], { skip }) => {
  const home = join(root, 'home');
  fs.mkdirSync(home);
  skip(
    spawnSync('mount', ['-t', 'tmpfs', '-o', `size=16M,${devices},${pages}`, 'none', home]).status !== 0,
    'this kernel has no such mount',
  );
  try {
    await expect(requireFitHome(home)).rejects.toThrow(cause);
  } finally {
    execFileSync('umount', [home]);
  }
});

describe('set-up', () => {
  async function serveRelease() {
    writeFakeFirecracker(join(root, 'release-v1.16.1-x86_64'), '1.16.1', { suffix: '-v1.16.1-x86_64' });
    const archive = execFileSync('tar', ['-czC', root, 'release-v1.16.1-x86_64']);
    const asked = [];
    const server = createServer(({ url }, response) => {
      asked.push(url);
      if (url === '/release.tgz') response.writeHead(302, { location: '/storage' }).end();
      else if (url === '/storage') response.end(archive);
      else response.writeHead(404).end();
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void server.close());
    return {
      asked,
      version: '1.16.1',
      url: `http://127.0.0.1:${server.address().port}/release.tgz`,
      sha256: hash('sha256', archive),
    };
  }
  const install = (release) => installFirecracker(cache, () => {}, new AbortController().signal, release);
  const installed = async () => (await checkBinaries(join(cache, 'firecracker/firecracker'))).version;

  test('downloads the pinned release, once, when the one on PATH is too old', async () => {
    onPath = writeFakeFirecracker(join(root, 'bin'), '1.13.0');
    const release = await serveRelease();
    await install(release);
    await install(release);
    expect([await installed(), release.asked]).toEqual(['1.16.1', ['/release.tgz', '/storage']]);
  });

  test('installs nothing from a download that is wrong or fails', async () => {
    const release = await serveRelease();
    await expect(install({ ...release, sha256: '0'.repeat(64) })).rejects.toThrow(`has the SHA-256 ${release.sha256}`);
    await expect(install({ ...release, url: `${release.url}.gone` })).rejects.toThrow(/Cannot download.*404/);
    expect(fs.readdirSync(cache)).toEqual(['lock']);
  });

  test('takes one on PATH instead, keeps it through an upgrade of the host, and takes a named one over both', async () => {
    const release = await serveRelease();
    onPath = writeFakeFirecracker(join(root, 'bin'), '1.16.2');
    await install(release);
    writeFakeFirecracker(join(root, 'bin'), '1.17.0');
    await install(release);
    expect(await installed()).toBe('1.16.2');
    const running = await requireFirecracker(cache);

    vi.stubEnv('OUTKEY_FIRECRACKER', writeFakeFirecracker(join(root, 'own'), '1.16.0', { suffix: '-v1.16.0-x86_64' }));
    await install(release);
    expect([await installed(), release.asked]).toEqual(['1.16.0', []]);
    expect(await checkBinaries(running.firecracker)).toEqual(running);
  });
});
