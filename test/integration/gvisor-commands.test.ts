// gVisor's runtime with its real launcher, namespaces and disk, on a stand-in for runsc. test/gvisor has the real one.
import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { Cgroups } from '../../core/cgroups.ts';
import { Drafts } from '../../orchestrator/host/drafts.ts';
import { LINK } from '../../orchestrator/host/link.ts';
import { formatDisk } from '../../orchestrator/runtime/disk.ts';
import { findObstacle } from '../../orchestrator/runtime/gvisor/binary.ts';
import { FLAGS } from '../../orchestrator/runtime/gvisor/bundle.ts';
import { findOutsideConnections, portRangeOf } from '../../orchestrator/runtime/gvisor/connections.ts';
import { GVisorMachines } from '../../orchestrator/runtime/gvisor/machines.ts';
import { GVisorRuntime } from '../../orchestrator/runtime/gvisor/runtime.ts';
import { Machine } from '../../orchestrator/runtime/machine.ts';
import { cgroupsOf } from '../support/leaks.ts';

const root = fs.mkdtempSync(join(tmpdir(), 'outkey-gvisor-'));
const at = (...parts) => join(root, ...parts);
afterAll(() => fs.rmSync(root, { recursive: true }));

const standIn = fs.readFileSync(join(import.meta.dirname, '../support/fake-runsc.cjs'), 'utf8');
fs.writeFileSync(at('runsc'), standIn.replace('/usr/bin/env node', process.execPath), { mode: 0o755 });
const template = {
  id: 'template',
  directory: at('template'),
  runtime: { name: 'gvisor' },
  resources: { cpus: 1, memoryMiB: 256, diskMiB: 256 },
};
fs.mkdirSync(template.directory);
for (const name of ['agent.erofs', 'root.erofs']) fs.writeFileSync(at('template', name), name);
await formatDisk(at('template/disk'), 256);

const cgroups = await Cgroups.open();
const openRuntime = () =>
  new GVisorRuntime(new GVisorMachines(at('cache'), cgroups, at('machines'), new Drafts(root)), undefined, at('cache'));

beforeEach(({ skip }) => {
  skip(findObstacle() !== undefined, `this host cannot run gVisor: ${findObstacle()}`);
  vi.stubEnv('OUTKEY_RUNSC', at('runsc'));
});

async function launch(runtime, start = { from: 'template disk' }) {
  const machine = new Machine(await runtime.launch(template, start));
  onTestFinished(() => machine.destroy());
  return machine;
}

const callsOf = ({ instance }) =>
  fs
    .readFileSync(`/proc/${instance.guest.keeper}/root/run/state/calls`, 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));

test('a guest is booted, saved and restored, under the runsc that saved it', async () => {
  const source = await launch(openRuntime());
  const capture = await source.captureFrozen(fs.mkdtempSync(at('capture-')));
  const [run, pause, checkpoint] = callsOf(source);
  expect(run.words.join(' ')).toMatch(/--directfs=false .* run --detach --bundle=\/run --pid-file=\S+ vm-\w+$/);
  expect(run.spec.linux.uidMappings).toEqual([{ containerID: 0, hostID: 2 ** 31, size: 0x7000_0000 }]);
  expect([pause, checkpoint.words]).toEqual([
    'containerManager.Pause',
    expect.arrayContaining([...FLAGS, 'checkpoint', '--leave-running', '--compression=none']),
  ]);
  expect(fs.readFileSync(`/proc/${source.instance.guest.kernel}/uid_map`, 'utf8')).toMatch(
    `65534 ${source.instance.place.uid} `,
  );

  fs.writeFileSync(at('other'), '#!/bin/sh\necho runsc version VERSION_MISSING', { mode: 0o755 });
  vi.stubEnv('OUTKEY_RUNSC', at('other'));
  const start = { from: 'snapshot', files: { disk: capture.disk, state: capture.running }, consume: false };
  const [restore, ...later] = callsOf(await launch(openRuntime(), start));
  expect(restore).toMatchObject({
    words: expect.arrayContaining([...FLAGS, 'restore']),
    saved: ['pages.img ', 'pages_meta', 'checkpoint'],
    files: ['lost+found', 'written'],
    spec: run.spec,
  });
  expect(later).toEqual(['containerManager.Pause']);
});

test('a later daemon resumes a frozen guest once, sees its end, and has its files', async () => {
  const first = await launch(openRuntime());
  await Promise.all([first.instance.freeze(), first.instance.freeze()]);
  const runtime = openRuntime();
  const adopted = await runtime.adopt(first.id, async () => template);
  onTestFinished(() => adopted.kill());
  await Promise.all([adopted.thaw(), adopted.thaw()]);
  expect(callsOf(first).slice(1)).toEqual(['containerManager.Pause', 'containerManager.Resume']);

  process.kill(adopted.guest.kernel, 'SIGKILL');
  expect(await adopted.ended).toBe('its VMM ended');
  expect(await runtime.adopt(first.id, async () => template)).toBe('its VMM was found dead');
  await runtime.kill(first.id);
  const { path } = runtime.leftDisk(first.id);
  expect(String(execFileSync('debugfs', ['-R', 'cat /written', path], { stdio: 'pipe' }))).toBe('by the guest');

  // A disk that a guest's own kernel wrote has no such mark, and must never be mounted.
  fs.rmSync(at('machines', first.id, 'mounted-by-host'));
  expect(() => runtime.leftDisk(first.id)).toThrow('cannot use its disk');
});

test("the disk of another runtime's template is never mounted", async () => {
  const foreign = { ...template, runtime: { name: 'qemu' } };
  await expect(openRuntime().launch(foreign, { from: 'template disk' })).rejects.toThrow('made under qemu');
});

test("a data directory that is moved by a copy gets the writes that were still in the host's cache", async () => {
  const runtime = openRuntime();
  const { id, instance } = await launch(runtime);
  const { directory, disk } = instance.place;
  execFileSync('cp', ['-a', '--sparse=always', directory, at('moved')]);
  fs.writeFileSync(`/proc/${instance.guest.keeper}/root/run/disk/later`, 'not synced');
  fs.rmSync(directory, { recursive: true });
  fs.renameSync(at('moved'), directory);

  expect(await runtime.isForeign(id)).toBe(false);
  expect(String(execFileSync('debugfs', ['-R', 'cat /later', disk], { stdio: 'pipe' }))).toBe('not synced');
});

test("a call that meets the end of a guest's link is the guest's failure", async () => {
  const { instance } = await launch(openRuntime());
  execFileSync('nsenter', [`--target=${instance.guest.keeper}`, '--net', 'ip', 'link', 'delete', LINK.tap]);
  expect(() => instance.dialAgent()).toThrow(expect.objectContaining({ code: 'guest_failure' }));
  await expect(instance.openBrokerSockets()).rejects.toMatchObject({ code: 'guest_failure' });
});

test("a start that fails gives runsc's words, and leaves nothing", async () => {
  const state = { memory: at('memory'), devices: at('devices') };
  fs.writeFileSync(state.memory, 'unloadable');
  const runtime = openRuntime();
  const { build } = (await launch(runtime)).instance.guest;
  const whole = { start: 0, bytes: 10 };
  const appended = { 'pages_meta.img': whole, 'checkpoint.img': whole };
  fs.writeFileSync(state.devices, JSON.stringify({ version: 1, build, life: 0, appended }));
  const reserve = vi.spyOn(runtime.machines, 'reserve');
  const start = { from: 'snapshot', files: { disk: at('template/disk'), state }, consume: false };
  await expect(runtime.launch(template, start)).rejects.toThrow(/gVisor did not start.*the state cannot be loaded/);
  const { id, directory } = await reserve.mock.results[0].value;
  expect([fs.existsSync(directory), cgroupsOf(id), String(execFileSync('losetup')).includes(id)]).toEqual([
    false,
    [],
    false,
  ]);
});

test('only connections that wait for a peer outside the guest are reset', () => {
  const [guest, mapped] = ['02FF13C6', '0000000000000000FFFF0000'];
  const rows = [
    `${guest}:9C40 020012C6:01BB 01`,
    `${mapped}${guest}:9C41 ${mapped}020012C6:0050 05`,
    `${guest}:9C42 020012C6:01BB 08`,
    `${guest}:9C43 020012C6:01BB 02`,
    `${guest}:9C44 ${guest}:1F90 01`,
    '0100007F:9C45 0100007F:1F90 01',
    `${guest}:03FD 00000000:0000 0A`,
  ];
  expect(findOutsideConnections(rows.map((row, index) => `   ${index}: ${row} 00000000:00000000\n`).join(''))).toEqual([
    { port: 40_000, peer: { address: '198.18.0.2', port: 443 } },
    { port: 40_001, peer: { address: '198.18.0.2', port: 80 } },
  ]);
  expect([0, 1, 7, 8].map(portRangeOf)).toEqual(['4096 11595', '11596 19095', '56596 64095', '4096 11595']);
});
