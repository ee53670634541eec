// Each fault comes and goes on its own clock, so that they overlap.
import { spawnSync } from 'node:child_process';
import { renameSync, rmSync, statfsSync } from 'node:fs';
import { join } from 'node:path';
import { signalIfAlive } from '../../core/processes.ts';
import { childrenOf } from '../support/processes.ts';
import { VMM } from '../support/world.ts';

const MIB = 2 ** 20;

export function injectFaults(run, load) {
  const { world } = run;
  const daemon = () => world.daemonPid().catch(() => undefined);
  const every = (min, max, name, fault) =>
    run.repeat(async () => {
      await run.rest(min, max);
      if (run.over.aborted || !(await fault())) return;
      run.count(`fault: ${name}`);
    });
  const kill = (pid) => pid !== undefined && (signalIfAlive(pid, 'SIGKILL'), true);

  async function killWorker() {
    const workers = childrenOf((await daemon()) ?? -1).filter(({ argv }) => argv[1]?.endsWith('workers/main.js'));
    return kill(run.pick(workers)?.pid);
  }

  async function killVmm() {
    const sandboxes = await world.list().catch(() => undefined);
    const vmm = sandboxes && run.pick(world.vmms());
    if (!vmm) return false;
    const owner = load.guests.get(sandboxes.find(({ machine }) => machine === vmm.machine)?.id);
    // Any other is in the pool, or is becoming some sandbox's just now.
    if (!owner) load.strayDeaths++;
    for (const guest of owner ? [owner] : load.guests.values()) guest.noteDeath();
    return kill(vmm.pid);
  }

  /** For longer than keys are cached, at times. */
  async function failKms() {
    const { masterKey } = world.home;
    const away = join(world.home.root, 'master.old');
    renameSync(masterKey, away);
    await run.rest(10, 75);
    renameSync(away, masterKey);
    return true;
  }

  async function fillDisk() {
    const filler = join(world.home.root, 'filler');
    const { bavail, bsize } = statfsSync(world.home.root);
    const leftMiB = run.pick([0, 0, 8, 40]);
    const { status } = spawnSync('fallocate', ['-l', `${bavail * bsize - (leftMiB + 1) * MIB}`, filler]);
    if (leftMiB === 0) spawnSync('dd', ['if=/dev/zero', `of=${filler}.rest`, 'bs=4K']);
    await run.rest(5, 25);
    for (const path of [filler, `${filler}.rest`]) rmSync(path, { force: true });
    // A gVisor guest whose disk could not be written is booted again. Short of the last block, it must only be frozen.
    if (VMM === 'gvisor' && leftMiB === 0) for (const guest of load.guests.values()) guest.noteDeath();
    return status === 0;
  }

  return Promise.all([
    every(10, 50, 'worker killed', killWorker),
    every(10, 60, 'VMM killed', killVmm),
    every(30, 100, 'daemon killed', async () => kill(await daemon())),
    every(60, 200, 'KMS down', failKms),
    every(60, 160, 'disk full', fillDisk),
  ]);
}
