// What every runtime must do, on real guests. `test:long` runs it on QEMU, and `test:firecracker` and `test:gvisor` on theirs.
import { mkdtempSync, readdirSync, readFileSync, readlinkSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Cgroups } from '../../core/cgroups.ts';
import { readArgv } from '../../core/processes.ts';
import { cloneFile, copyExtents, createSparseFile, withFile } from '../../orchestrator/host/sparse.ts';
import { discardAll, hostSideOf, launchElsewhere, openBareHost, sh } from '../support/machines.ts';
import { listProcesses, mountsOf } from '../support/processes.ts';
import { DROP_CACHES, VMM } from '../support/world.ts';
import { Machine } from '../../orchestrator/runtime/machine.ts';

const isGVisor = VMM === 'gvisor';
/** Under gVisor, a guest's console is its init's output. */
const [SERIAL, CONSOLE] = isGVisor ? ['/proc/1/fd/1', '/proc/1/fd/2'] : ['/dev/ttyS0', '/dev/console'];

const directory = mkdtempSync(join(tmpdir(), 'outkey-driver-'));
let host;
let template;

beforeAll(async () => {
  host = await openBareHost(directory);
  template = await host.template();
});

afterAll(async () => {
  await discardAll(host?.machines, directory);
  rmSync(directory, { recursive: true, force: true });
});

async function start({ onTestFinished }) {
  const machine = await host.launch(template);
  onTestFinished(() => machine.destroy());
  await machine.wake();
  return machine;
}

describe('a restored guest', () => {
  test('goes on from the template instead of booting', async (context) => {
    const [first, second] = [await start(context), await start(context)];
    const bootId = 'cat /proc/1/stat | cut -d" " -f22; sudo dmesg | head -100 | md5sum';
    // gVisor makes up its log when that is first read.
    const mark = isGVisor ? 'stat -c %y /run/lock' : bootId;
    expect(await sh(first, mark)).toBe(await sh(second, mark));
  });

  test('has a disk of its own, and leaves the template as it was', async (context) => {
    const stamps = () => [template.disk, template.state.memory].map((path) => statSync(path).mtimeMs);
    const before = stamps();
    const [first, second] = [await start(context), await start(context)];
    await sh(first, 'echo first >note; sync');
    await sh(second, 'test ! -e note; echo second >note; sync');
    expect(await sh(first, `${DROP_CACHES}; cat note`)).toBe('first\n');
    expect(stamps()).toEqual(before);
  });

  test('does not run while frozen', async (context) => {
    const machine = await start(context);
    await machine.instance.freeze();
    await machine.instance.freeze();
    await expect(machine.agent.sync({ machine: machine.id }, 300)).rejects.toThrow(/silent/);
    await machine.wake();
    expect(await sh(machine, 'echo awake')).toBe('awake\n');
  });

  test('can be captured while it runs, and the capture restored beside it', async (context) => {
    const source = await start(context);
    await sh(source, 'echo memory >/dev/shm/note; echo disk >note; sync');
    // A second capture must still hold what changed before the first.
    await source.captureLive(mkdtempSync(join(directory, 'capture-')));
    const folder = mkdtempSync(join(directory, 'capture-'));
    const { disk, running } = await source.captureLive(folder);
    await sh(source, 'echo later | tee /dev/shm/note note; sync');

    const memory = join(folder, 'whole');
    await (running.baseMemory ? cloneFile(running.baseMemory, memory) : createSparseFile(memory, 0));
    await withFile(running.memory, 'r', (pages) =>
      withFile(memory, 'r+', (whole) => copyExtents(pages, whole, running.changed)),
    );
    const clone = await host.launch(template, { disk, state: { ...running, memory } });
    context.onTestFinished(() => clone.destroy());
    await clone.wake();
    const read = `${DROP_CACHES}; cat /dev/shm/note note`;
    expect([await sh(clone, read), await sh(source, read)]).toEqual(['memory\ndisk\n', 'later\nlater\n']);
  });

  test('can be captured again without a thaw between', async (context) => {
    const machine = await start(context);
    for (let round = 0; round < 2; round++) await machine.captureFrozen(mkdtempSync(join(directory, 'capture-')));
    await machine.wake();
    expect(await sh(machine, 'echo written >note; sync; cat note')).toBe('written\n');
  });

  test('that panics is reported as ended, with its last words', async (context) => {
    context.skip(isGVisor, 'a guest cannot make gVisor panic. test/gvisor ends its init instead');
    const machine = await start(context);
    await expect(sh(machine, 'echo c | sudo tee /proc/sysrq-trigger')).rejects.toThrow(/shut down/);
    expect(await machine.instance.ended).toMatch(/shut down.*panic/i);
  });
});

describe('the VMM', () => {
  test('has no privileges, and runs under seccomp in namespaces of its own', async (context) => {
    const { pid, uid, id } = hostSideOf(await start(context));
    const status = Object.fromEntries(
      readFileSync(`/proc/${pid}/status`, 'utf8')
        .split('\n')
        .map((line) => line.split(/:\s*/)),
    );
    expect(status.Uid.split('\t')).toEqual(Array(4).fill(String(uid)));
    expect(uid).toBeGreaterThan(65_535);
    expect(status).toMatchObject({
      Groups: '',
      CapEff: '0'.repeat(16),
      CapPrm: '0'.repeat(16),
      NoNewPrivs: '1',
      Seccomp: '2',
    });
    for (const kind of ['net', 'mnt', 'pid', 'ipc']) {
      expect(readlinkSync(`/proc/${pid}/ns/${kind}`)).not.toBe(readlinkSync(`/proc/self/ns/${kind}`));
    }
    // gVisor's root is its own, and read-only, with the time zone in etc/.
    const root = `/proc/${pid}/root/`;
    const inEtc = readdirSync(root).includes('etc') ? readdirSync(`${root}etc`) : [];
    expect(inEtc.filter((name) => !isGVisor || name !== 'localtime')).toEqual([]);
    const isSealed = isGVisor
      ? / \/ \/ ro,/.test(mountsOf(pid))
      : statSync(root).uid === 0 && statSync(root).mode === 0o40755;
    expect(isSealed).toBe(true);
    expect(readFileSync(`/proc/${pid}/cgroup`, 'utf8')).toContain(`/outkey/${id}\n`);
  });

  test('has a user of its own', async (context) => {
    const [first, second] = [await start(context), await start(context)];
    expect(statSync(`/proc/${hostSideOf(first).pid}/task`).uid).not.toBe(
      statSync(`/proc/${hostSideOf(second).pid}/task`).uid,
    );
  });

  test('neither stores nor waits for what its guest pours onto the console', async (context) => {
    const machine = await start(context);
    const { directory } = hostSideOf(machine);
    const stored = () =>
      readdirSync(directory, { recursive: true })
        .filter((name) => !name.endsWith('disk'))
        .reduce((sum, name) => sum + statSync(join(directory, name)).size, 0);
    const before = stored();
    expect(await sh(machine, `head -c 100000 /dev/zero >${SERIAL}; echo through`, 'root')).toBe('through\n');
    expect(stored()).toBe(before);
  });

  test('sits in a namespace that holds only loopback and the TAP', async (context) => {
    const { keeper } = hostSideOf(await start(context));
    const devices = readFileSync(`/proc/${keeper}/net/dev`, 'utf8').match(/\w+(?=:)/g);
    expect(devices).toEqual(['lo', 'tap0']);
  });

  test('can be adopted while frozen, and its end is seen by whoever adopted it', async () => {
    // A process of its own plays the earlier daemon, since a monitor takes one client at a time.
    const id = await launchElsewhere(directory, template);
    const machine = new Machine(await host.runtime.adopt(id, async () => template));
    await machine.wake();
    // Its console has lost its first reader, and this is more than a pipe holds.
    expect(await sh(machine, `head -c 70000 /dev/zero >${CONSOLE}; echo adopted`, 'root')).toBe('adopted\n');
    process.kill(hostSideOf(machine).pid, 'SIGKILL');
    expect(await machine.instance.ended).toBe('its VMM ended');
    await machine.destroy();
  });

  test('that hides its name is still ended', async (context) => {
    const machine = await start(context);
    const { pid } = hostSideOf(machine);
    const [from, to] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ').slice(45, 47).map(Number);
    await withFile(`/proc/${pid}/mem`, 'r+', (memory) => memory.write(Buffer.alloc(to - from), 0, to - from, from));
    expect(readArgv(pid)).not.toContain(machine.id);
    await machine.halt();
    expect(await (await Cgroups.open()).members(machine.id)).toEqual([]);
  });

  test('leaves no process or file when it is destroyed', async (context) => {
    const machine = await start(context);
    await machine.destroy();
    expect(readdirSync(join(directory, 'machines'))).toEqual([]);
    expect(listProcesses().filter(({ argv }) => argv.includes(machine.id))).toEqual([]);
  });

  test('that cannot load its state says why, and leaves nothing', async () => {
    const state = { ...template.state, ...(isGVisor ? { memory: template.agent } : { devices: template.initramfs }) };
    await expect(host.launch(template, { ...template, state })).rejects.toThrow(
      /did not start.*(migration|snapshot|restor)/s,
    );
    expect(readdirSync(join(directory, 'machines'))).toEqual([]);
  });
});
