// gVisor beside the host and beside QEMU. The host runs the guest's own programs, under chroot in the guest's root.
import { execFileSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { loadavg } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cgroups } from '../../core/cgroups.ts';
import { requireImage } from '../../guest-image/image.ts';
import { hasGVisor } from '../../orchestrator/runtime/choose.ts';
import { World } from '../support/world.ts';
import { interleave, median, time } from './measure.ts';

const ARITHMETIC = "node -e 'let x = 0; for (let i = 0; i < 3e8; i++) x = (x + i * 7) % 1000003'";
const NODE_STARTS = 10;
const PREPARE = `mkdir source package; cd source; git init -q
for n in $(seq 30); do mkdir $n; head -c 33000 /dev/urandom | base64 | split -n 34 - $n/; done
git add .; git commit -qm all; cd ../package; head -c 100000 /dev/urandom | base64 | split -n 99 --additional-suffix=.js
echo '{"name":"hundred","version":"1.0.0"}' >package.json; cd ..; tar czf hundred.tgz package`;
const INSTALL = 'cd $(mktemp -d); echo {} >package.json; npm install --offline --no-audit --silent ~/hundred.tgz';
const CLONE = 'git clone -q --no-local ~/source $(mktemp -d)';
const IDLE_MS = 10_000;

/** The guest's own clock times the script, so that neither side pays for the call. */
const timed = (script) => `start=$(date +%s%N); ${script}; echo $((($(date +%s%N) - start) / 1000000))`;

export async function* gvisor() {
  const [native, emulated] = [new World(), new World()];
  await emulated.open({ vmm: 'qemu' });
  try {
    if (!hasGVisor(emulated.home.cache))
      return yield { measure: 'gVisor', skipped: 'run `outkey setup`, or set OUTKEY_RUNSC' };
    await native.open({ vmm: 'gvisor' });
    yield* compare(native, emulated);
    yield { measure: 'the load average, over the last five minutes', value: loadavg()[1], unit: '' };
  } finally {
    await Promise.all([native.home && native.close(), emulated.close()]);
  }
}

async function* compare(native, emulated) {
  const [fast, slow] = [await native.create(), await emulated.create()];
  const inside = (world, id, script) => async () => Number(await world.sh(id, timed(script), { timeoutSeconds: 900 }));

  const root = join(native.home.root, 'guest-root');
  mkdirSync(root);
  const enter = 'mount -t erofs -o loop,ro "$1" "$2"; chroot "$2" bash -c "$3; $4"';
  const { root: image } = requireImage(native.home.cache);
  const onHost = (script) => async () =>
    Number(
      execFileSync('unshare', ['--mount', 'sh', '-ec', enter, 'sh', image, root, 'node -e 0', timed(script)], {
        env: { PATH: '/usr/sbin:/usr/bin:/sbin:/bin' },
      }),
    );
  for (const [measure, script, count, maxRatio] of [
    ['arithmetic in Node', ARITHMETIC, 1, 1.2],
    ['node -e 0', `for n in $(seq ${NODE_STARTS}); do node -e 0; done`, NODE_STARTS, 2],
  ]) {
    const { guest, host } = await interleave(3, { guest: inside(native, fast, script), host: onHost(script) });
    yield { measure, value: guest / count, unit: 'ms', beside: 'the host', baseline: host / count, maxRatio };
  }

  await Promise.all([inside(native, fast, PREPARE)(), inside(emulated, slow, PREPARE)()]);
  for (const [measure, script, minRatio] of [
    ['npm install of 100 files under QEMU', INSTALL, 4],
    ['git clone of 1,000 files under QEMU', CLONE, 2],
  ]) {
    const { guest, qemu } = await interleave(3, {
      guest: inside(native, fast, script),
      qemu: inside(emulated, slow, script),
    });
    yield { measure, value: qemu, unit: 'ms', beside: 'gVisor', baseline: guest, minRatio };
  }
  await Promise.all([native.removeAll(), emulated.removeAll()]);

  const firstCommand = (world) => () =>
    time(async () => world.exec(await world.create(), ['true'])).finally(() => remove(world));
  const { guest, qemu } = await interleave(9, { guest: firstCommand(native), qemu: firstCommand(emulated) });
  yield {
    measure: 'create and first command, no pool',
    value: guest,
    unit: 'ms',
    beside: 'QEMU',
    baseline: qemu,
    maxRatio: 0.6,
  };

  const idle = [await native.create(), await native.create(), await native.create()];
  const ownMegabytes = async () => {
    for (const id of idle) await native.exec(id, ['true']);
    await sleep(IDLE_MS);
    return median(await Promise.all(idle.map(async (id) => ownBytes((await native.get(id)).machine)))) / 1e6;
  };
  yield { measure: "an idle sandbox's own memory", value: await ownMegabytes(), unit: 'MB', maxValue: 20 };
  for (const id of idle) await native.post(id, 'pause');
  yield { measure: 'the same, after a resume', value: await ownMegabytes(), unit: 'MB', maxValue: 20 };

  const [id] = idle;
  await native.sh(id, 'head -c 200M /dev/urandom >/dev/shm/held; head -c 100M /dev/urandom >kept; sync');
  const sizes = [];
  for (let round = 0; round < 6; round++) {
    const folder = join(native.home.root, 'snapshots/default', (await native.post(id, 'checkpoints')).snapshot);
    sizes.push(readdirSync(folder).reduce((sum, name) => sum + statSync(join(folder, name)).size, 0));
  }
  const measure = "an unchanged checkpoint's new bytes, with 200 MB in memory and 100 MB on disk";
  yield { measure, value: median(sizes.slice(1)) / 1e6, unit: 'MB', maxValue: 2 };
}

async function remove(world) {
  for (const { id } of await world.list()) await world.api.call('DELETE', `/v1/sandboxes/${id}`);
}

/** This is all memory but files' pages, with the page tables, of the kernel, the gofer and the guest's processes. */
async function ownBytes(machine) {
  const seen = new Set();
  let kilobytes = 0;
  for (const pid of await (await Cgroups.open()).members(machine)) {
    const [sizes, status] = ['smaps_rollup', 'status'].map((name) => readFileSync(`/proc/${pid}/${name}`, 'utf8'));
    // Some of the processes share one address space, and so report the same.
    if (seen.has(sizes)) continue;
    seen.add(sizes);
    for (const [, amount] of (sizes + status).matchAll(/^(?:Pss_Anon|Pss_Shmem|VmPTE):\s+(\d+) kB/gm))
      kilobytes += Number(amount);
  }
  return 1024 * kilobytes;
}
