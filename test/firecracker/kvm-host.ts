// A host with KVM, for machines that have none: QEMU emulates AMD-V, and the guest image's kernel has kvm_amd.
import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { locateHome } from '../../core/home.ts';
import { newId } from '../../core/ids.ts';
import { debootstrap } from '../../guest-image/debian.ts';
import { requireImage } from '../../guest-image/image.ts';
import { Cgroups } from '../../core/cgroups.ts';
import { Drafts } from '../../orchestrator/host/drafts.ts';
import { createSparseFile } from '../../orchestrator/host/sparse.ts';
import { Machines } from '../../orchestrator/runtime/microvm/machines.ts';
import { Qemu } from '../../orchestrator/runtime/qemu/driver.ts';
import { Machine } from '../../orchestrator/runtime/machine.ts';

const RESOURCES = { cpus: 1, memoryMiB: 4096, diskMiB: 16_384 };
/** What the guest image lacks to be a host. */
const PACKAGES = ['bubblewrap', 'e2fsprogs', 'erofs-utils', 'kmod', 'nftables', 'skopeo', 'umoci'];
const CHECKOUT = join(import.meta.dirname, '../..');

/** Runs a command in a copy of this checkout, as root on such a host, and returns its exit code. */
export async function runOnEmulatedHost({ firecracker, jailer }, command, env, report) {
  const image = requireImage(locateHome().cache);
  const work = mkdtempSync(join(tmpdir(), 'outkey-kvm-'));
  const machines = new Machines(
    new Qemu(image.parts.tools),
    await Cgroups.open(),
    join(work, 'machines'),
    new Drafts(work),
  );
  const interrupted = new AbortController();
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => interrupted.abort());
  try {
    report('Preparing the emulated host');
    const upper = join(work, 'tree/upper');
    mkdirSync(upper, { recursive: true });
    await debootstrap({ scratch: work, env: process.env, report, signal: interrupted.signal }, join(work, 'packages'), [
      '--variant=extract',
      `--include=${PACKAGES}`,
    ]);
    const place = (from, to) => {
      mkdirSync(dirname(join(upper, to)), { recursive: true });
      execFileSync('cp', ['-aT', from, join(upper, to)]);
    };
    for (const path of ['usr', 'etc/containers']) place(join(work, 'packages', path), path);
    place(join(image.parts.tools, 'usr/lib/modules'), 'usr/lib/modules');
    for (const part of Object.values(image.parts)) place(`${part}/.`, join('var/cache/outkey', basename(part)));
    place(firecracker, 'var/cache/outkey/firecracker/firecracker');
    place(jailer, 'var/cache/outkey/firecracker/jailer');
    place(CHECKOUT, 'outkey');
    writeFileSync(
      join(upper, 'prepare'),
      `depmod && modprobe -a kvm_amd loop tun nft_tproxy && cd /outkey && exec "$@"`,
    );

    const disk = join(work, 'disk');
    await createSparseFile(disk, RESOURCES.diskMiB * 2 ** 20);
    execFileSync('mkfs.ext4', [
      '-q',
      '-b4096',
      '-E',
      'lazy_itable_init=1,lazy_journal_init=1',
      '-d',
      dirname(upper),
      disk,
    ]);
    rmSync(dirname(upper), { recursive: true });

    report('Booting the emulated host');
    const host = new Machine(await machines.launch({ ...image, resources: RESOURCES }, { disk, consume: true }));
    try {
      await host.wake();
      const id = newId('p');
      await host.agent.start({ id, user: 'root', env, command: ['sh', '/prepare', ...command] });
      for await (const event of host.agent.output(id, 0, interrupted.signal)) {
        if (event.type === 'exit') return event.exitCode;
        if (event.data) process[event.type].write(event.data);
      }
    } finally {
      await host.destroy();
    }
  } finally {
    rmSync(work, { recursive: true, force: true });
  }
}
