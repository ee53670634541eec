import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { cgroupsOf } from '../support/leaks.ts';
import { useWorld } from '../support/use-world.ts';
import { VMM } from '../support/world.ts';

const world = useWorld({
  pool: { size: 1 },
  capacity: { sandboxes: 3, memoryMiB: 2048, kept: 20 },
  sandbox: { memoryMiB: 256, diskMiB: 256 },
});
const warm = () => eventually(async () => expect((await world.api.call('GET', '/healthz')).warm).toBe(1));

describe('the warm pool', () => {
  test('has a machine ready, is refilled, and never takes one back', async () => {
    await world.cli(['run', '--', 'true']);
    await warm();
    const [waiting] = world.machines();
    const first = await world.create();
    expect((await world.get(first)).machine).toBe(waiting);
    expect(await world.cli(['ps', first, '--json'])).toBe('');
    await world.sh(first, 'touch used');
    await world.cli(['rm', first]);

    await warm();
    expect(world.machines()).not.toContain(waiting);
    const second = await world.create();
    expect(await world.sh(second, 'ls; curl -sS https://api.example.test/v1/me')).toBe('ok');
  });

  test('goes with the daemon, and forgets a machine that dies', async () => {
    await warm();
    await world.cli(['down']);
    expect([world.machines(), world.vmms()]).toEqual([[], []]);
    await world.cli(['ls']);
    await warm();
    process.kill(world.vmms()[0].pid, 'SIGKILL');
    await eventually(() => expect(world.machines()).toEqual([]));
    expect(await world.sh(await world.create(), 'echo alive')).toBe('alive');
  });
});

test('past capacity, a create, a branch and a resume are refused with no VM started', async () => {
  const results = await Promise.allSettled(Array.from({ length: 5 }, () => world.create()));
  expect(results.map(({ reason }) => reason?.code).toSorted()).toEqual([
    'at_capacity',
    'at_capacity',
    undefined,
    undefined,
    undefined,
  ]);
  const [first, second] = (await world.list()).map(({ id }) => id);
  await world.post(first, 'pause');
  await expect(world.branch(second, 2)).rejects.toThrow(/2 of 3 sandboxes run/);
  expect((await world.get(second)).snapshot).toBeNull();
  await expect(world.create({ memoryMiB: 2048 })).rejects.toThrow(/512 of 2048 MiB/);
  const [child] = await world.branch(second);
  await expect(world.post(first, 'resume')).rejects.toMatchObject({ code: 'at_capacity' });
  await world.cli(['rm', child]);
  expect(await world.sh(first, 'echo back')).toBe('back');
});

test('paused branches count against what a host may keep', async () => {
  const id = await world.create();
  await world.post(id, 'branch', { count: 19, paused: true });
  for (const more of [() => world.post(id, 'branch', { paused: true }), () => world.create()])
    await expect(more()).rejects.toThrow(/may keep 20 sandboxes/);
  expect(await world.list()).toHaveLength(20);
});

test('a guest that uses up its disk, memory and processes harms only its own commands', async () => {
  const id = await world.cli(['create', '--max-processes', '30']);
  expect((await world.exec(id, ['sh', '-c', 'fallocate -l 300M big; rm big'])).stderr).toContain('No space left');
  // gVisor's kernel takes none of the guest's memory, and the agent needs a moment to notice a shortage.
  const hog = VMM === 'gvisor' ? ['bs=300M', 'count=1000'] : ['bs=215M', 'count=1'];
  expect((await world.exec(id, ['dd', 'if=/dev/zero', 'of=/dev/null', ...hog])).exitCode).not.toBe(0);
  const bomb = await world.exec(id, ['sh', '-c', 'while :; do sleep 1000 & done']);
  expect(bomb.stderr).toContain('fork');
  // gVisor does not count the shell, which began as root's.
  expect(Number(await world.sh(id, 'pgrep -c sleep', { user: 'root' }))).toBe(VMM === 'gvisor' ? 30 : 29);
  expect((await world.get(id)).notice).toBeNull();
});

test("a VMM is in control groups of its own, with its sandbox's limits", async () => {
  const id = await world.cli(['create', '--cpus', '2', '--memory', '320M']);
  expect(await world.sh(id, 'nproc')).toBe('2');
  const { pid, machine } = await world.vmmOf(id);
  const read = (...names) =>
    cgroupsOf(machine).flatMap((group) =>
      names.flatMap((name) => {
        try {
          return readFileSync(join(group, name), 'utf8').split(/\s/, 1);
        } catch {
          return [];
        }
      }),
    )[0];
  expect(read('cpu.max', 'cpu.cfs_quota_us')).toBe('225000');
  expect(read('memory.max', 'memory.limit_in_bytes')).toBe(String((320 + 384 + (VMM === 'gvisor' ? 40 : 5)) * 2 ** 20));
  expect(read('pids.max')).toBe(VMM === 'gvisor' ? '2560' : '130');
  for (const group of cgroupsOf(machine))
    expect(readFileSync(join(group, 'cgroup.procs'), 'utf8').split('\n')).toContain(String(pid));
});

// A guest's kernel has version 2 whatever the host's has, so the built module runs in there.
test('the limits bind under cgroup v2', async ({ skip }) => {
  skip(VMM === 'gvisor', "it needs a guest with Linux's control groups");
  const id = await world.create();
  await world.sh(id, 'mkdir outkey; echo \'{"type":"module"}\' >outkey/package.json');
  await world.cli(['cp', join(import.meta.dirname, '../../dist/core'), `${id}:outkey/core`]);
  const script = `
    import { spawnSync } from 'node:child_process';
    import { existsSync, readFileSync } from 'node:fs';
    import { Cgroups } from '/home/user/outkey/core/cgroups.js';
    const groups = await Cgroups.open();
    await groups.create('vm', { cores: 0.5, memoryBytes: 16 << 20, threads: 4 });
    const inside = (command) => spawnSync('sh', ['-c', 'echo 0 >' + groups.procsFiles('vm') + '; ' + command], { stdio: 'ignore' });
    const memory = inside('exec dd if=/dev/zero of=/dev/null bs=32M count=1').signal;
    inside('while :; do sleep 1000 & done');
    const read = (name) => readFileSync('/sys/fs/cgroup/outkey/vm/' + name, 'utf8').trim();
    const found = { version: groups.version, memory, left: read('pids.current'), cpu: read('cpu.max') };
    await groups.killAll('vm');
    await groups.remove('vm');
    console.log(JSON.stringify({ ...found, removed: !existsSync('/sys/fs/cgroup/outkey/vm') }));`;
  const { stdout, stderr } = await world.exec(id, ['node', '--input-type=module', '-e', script], { user: 'root' });
  expect(stderr).toBe('');
  expect(JSON.parse(stdout)).toEqual({ version: 2, memory: 'SIGKILL', left: '3', cpu: '50000 100000', removed: true });
});
