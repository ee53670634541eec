// An installation changes between QEMU and gVisor. Neither may open the other's disks, and nothing is lost.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { killProcess } from '../../core/processes.ts';
import { useWorld } from '../support/use-world.ts';

const world = useWorld({ vmm: 'qemu', sandbox: { memoryMiB: 256 } });

async function moveTo(vmm) {
  await world.cli(['down']);
  world.configure({ vmm, sandbox: { memoryMiB: 256 } });
  await world.cli(['ls']);
}

async function expectRefused(id) {
  for (const flags of [[], ['--from-disk']])
    expect((await world.home.run(['resume', id, ...flags])).stderr).toMatch(/cannot use its disk. It has been kept/);
}

test(
  '`auto` stays with QEMU, `doctor` says how to move, and each sandbox waits for its own runtime',
  { timeout: 600_000 },
  async () => {
    const [paused, crashed] = [await world.create(), await world.create()];
    for (const id of [paused, crashed]) await world.sh(id, 'echo emulated >note; sync');
    await world.post(paused, 'pause');
    await moveTo('auto');
    expect(await world.get(crashed)).toMatchObject({ vmm: 'qemu', state: 'running' });
    expect((await world.home.run(['doctor'])).stdout).toMatch(/To move to gvisor.*vmm: gvisor/);

    const { pid, machine } = await world.vmmOf(crashed);
    await world.cli(['down']);
    await killProcess(pid, machine);
    await moveTo('gvisor');
    for (const id of [paused, crashed]) await expectRefused(id);
    const native = await world.create();
    await world.sh(native, 'echo native >note');
    await world.post(native, 'pause');
    await moveTo('auto');
    expect(await world.sh(native, 'cat note')).toBe('native');
    await world.post(native, 'pause');

    await moveTo('qemu');
    await expectRefused(native);
    for (const id of [paused, crashed]) {
      expect(await world.sh(id, 'cat note')).toBe('emulated');
      await world.post(id, 'pause');
    }

    // Without a template, only the snapshot says whose disk it has.
    await world.cli(['down']);
    rmSync(join(world.home.root, 'templates'), { recursive: true });
    await moveTo('gvisor');
    expect((await world.home.run(['resume', paused, '--from-disk'])).stderr).toContain('`vmm: qemu`');
    await world.cli(['resume', native, '--from-disk']);
    expect(await world.sh(native, 'cat note')).toBe('native');
  },
);
