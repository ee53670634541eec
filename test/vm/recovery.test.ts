import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { cpSync, readFileSync, renameSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { killProcess } from '../../core/processes.ts';
import { Monitor } from '../../orchestrator/runtime/qemu/monitor.ts';
import { eventually } from '../support/eventually.ts';
import { finish } from '../support/home.ts';
import { assertNoLeaks } from '../support/leaks.ts';
import { useWorld } from '../support/use-world.ts';
import { VMM } from '../support/world.ts';

const isGVisor = VMM === 'gvisor';
// One test asks QEMU's monitor for a guest's state.
const world = useWorld({ vmm: isGVisor ? VMM : 'qemu' });
const SHUT_DOWN = isGVisor ? 'sudo kill -9 1; sleep 1000' : 'echo b | sudo tee /proc/sysrq-trigger';
const CALL = 'curl -sS https://api.example.test/v1/me';

async function killVmm(id) {
  const { pid, machine } = await world.vmmOf(id);
  await killProcess(pid, machine);
  return machine;
}

async function statusOf(machine) {
  const monitor = new Monitor(connect(join(world.home.root, 'machines', machine, 'monitor')));
  try {
    await monitor.execute('qmp_capabilities');
    return (await monitor.execute('query-status')).status;
  } finally {
    monitor.close();
  }
}

test('two removals at once both succeed, and the log has one', async () => {
  const id = await world.create();
  await Promise.all([1, 2].map(() => world.api.call('DELETE', `/v1/sandboxes/${id}`)));
  const entries = await world.home.auditEntries('--sandbox', id, '--all');
  expect(entries.filter(({ action }) => action === 'sandbox.remove')).toHaveLength(1);
});

test('a branch whose caller leaves is undone without an error', async () => {
  const id = await world.create();
  const logged = readFileSync(world.home.daemonLog, 'utf8').length;
  const branching = world.home.spawn(['branch', id, '-n', '2']);
  await eventually(async () => expect(await world.list()).toHaveLength(3));
  branching.kill('SIGINT');
  await once(branching, 'close');
  await eventually(() => assertNoLeaks(world).then(async () => expect(await world.list()).toHaveLength(1)));
  expect(readFileSync(world.home.daemonLog, 'utf8').slice(logged)).not.toMatch(/"level":50/);
});

test('a policy and a secret that the daemon has acknowledged outlast its kill -9', async () => {
  for (const version of [1, 2]) {
    const text = `{ name: lasting, rules: [{ allow: "https://a.test/${version}" }] }`;
    await world.api.call('POST', '/v1/policies', { json: { text } });
    await world.api.call('PUT', '/v1/secrets/lasting', { json: { value: `the-value-${version}` } });
    await world.killDaemon();
    await world.cli(['ls']);
    expect(await world.api.call('GET', '/v1/policies/lasting')).toMatchObject({ text });
    const { secrets } = await world.api.call('GET', '/v1/secrets');
    expect(secrets).toContainEqual(expect.objectContaining({ name: 'lasting', version }));
  }
});

describe('S7', () => {
  test.for(['down', 'kill -9'])(
    'after %s, the next daemon adopts the same VM, with its network and its commands',
    async (how) => {
      const id = await world.create();
      const vmm = await world.vmmOf(id);
      const attached = world.home.spawn([
        'exec',
        id,
        '--',
        'sh',
        '-c',
        'echo before; until [ -e go ]; do sleep 0.1; done; echo after',
      ]);
      const run = world.home.spawn(['run', '--', 'sh', '-c', 'echo ready; sleep 1000']);
      await Promise.all([once(attached.stdout, 'data'), once(run.stdout, 'data')]);
      const seen = world.machines();
      const endings = Promise.all([finish(attached), finish(run)]);
      await (how === 'down' ? world.cli(['down']) : world.killDaemon());
      const [{ code, stderr }] = await endings;
      expect(code).toBe(125);

      expect(await world.cli(['exec', id, '--', 'sh', '-c', `${CALL}; touch go`])).toBe('ok');
      expect(await world.cli(stderr.match(/`outkey (attach .*)`/)[1].split(' '))).toBe('after');
      expect(world.vmms()).toEqual([vmm]);
      await world.post(id, 'pause');
      await assertNoLeaks(world, seen);
    },
  );

  test('a sandbox whose VMM is killed comes back with its newest files, and says that its processes were lost', async () => {
    const id = await world.create();
    await world.remember(id, 'paused once');
    await world.sh(id, 'echo old >note');
    await world.post(id, 'pause');
    await world.sh(id, 'echo new >note; sync');
    const dead = await killVmm(id);

    await eventually(async () =>
      expect(await world.get(id)).toMatchObject({
        state: 'running',
        notice: expect.stringContaining('Its processes were lost'),
      }),
    );
    expect(await world.home.run(['exec', id, '--', 'cat', 'note'])).toMatchObject({
      stdout: 'new\n',
      stderr: expect.stringContaining('its VMM ended'),
    });
    expect((await world.home.run(['ls'])).stderr).toContain('booted from its disk');
    await assertNoLeaks(world, [dead]);

    await world.cli(['rollback', id, (await world.get(id)).notice.match(/cp-\w+/)[0]]);
    expect([await world.recall(id), await world.sh(id, `cat note; ${CALL}`)]).toEqual(['paused once', 'old\nok']);
  });

  test('one whose files have not changed since its checkpoint comes back with its processes', async ({ skip }) => {
    skip(isGVisor, 'the host changes the disk when it unmounts it, so the guest always boots');
    const id = await world.create();
    await world.remember(id, 'checkpointed');
    await world.sh(id, 'sync');
    await world.cli(['checkpoint', id]);
    const dead = await killVmm(id);
    await eventually(async () => expect((await world.get(id)).notice).toContain('had not changed'));
    expect(await world.recall(id)).toBe('checkpointed');
    await assertNoLeaks(world, [dead]);
  });

  test('one whose disk is missing is an error, until the disk is back or its user rolls back', async () => {
    const [id, other] = [await world.create(), await world.create()];
    await world.sh(other, 'echo older >note');
    await world.post(other, 'pause');
    for (const each of [id, other]) await world.sh(each, 'echo newest >note; sync');
    const vmms = [await world.vmmOf(id), await world.vmmOf(other)];
    const [disk, lost] = vmms.map(({ machine }) => join(world.home.root, 'machines', machine, 'disk'));
    await world.cli(['down']);
    for (const { pid, machine } of vmms) await killProcess(pid, machine);
    renameSync(disk, join(world.home.root, 'elsewhere'));
    truncateSync(lost, 4096);

    expect(await world.home.run(['exec', id, '--', 'true'])).toMatchObject({
      code: 125,
      stderr: expect.stringContaining(`${disk}, is missing`),
    });
    expect(await world.get(id)).toMatchObject({ state: 'crashed', notice: expect.stringContaining('is missing') });
    renameSync(join(world.home.root, 'elsewhere'), disk);
    expect(await world.sh(id, 'cat note')).toBe('newest');

    const { stderr } = await world.home.run(['resume', other]);
    await world.cli(stderr.match(/cut short.*`outkey (rollback .*?)`/s)[1].split(' '));
    expect(await world.sh(other, 'cat note')).toBe('older');
    await assertNoLeaks(
      world,
      vmms.map(({ machine }) => machine),
    );
  });

  test('a VM that cannot be adopted is left running, and is adopted once the cause has passed', async () => {
    const id = await world.create();
    await world.remember(id, 'never lost');
    const vmm = await world.vmmOf(id);
    const socket = join(world.home.root, 'machines', vmm.machine, isGVisor ? 'guest.json' : 'monitor');
    await world.cli(['down']);
    renameSync(socket, `${socket}.away`);

    for (const command of ['pause', 'checkpoint'])
      expect(await world.home.run([command, id])).toMatchObject({
        code: 1,
        stderr: expect.stringContaining('is untouched'),
      });
    expect([world.vmms(), (await world.get(id)).notice]).toEqual([[vmm], expect.stringContaining('--from-disk')]);
    renameSync(`${socket}.away`, socket);
    await eventually(async () => expect((await world.get(id)).notice).toBe(null));
    expect([await world.recall(id), await world.sh(id, CALL), world.vmms()]).toEqual(['never lost', 'ok', [vmm]]);
  });

  test('a guest that shut down while no daemon ran is booted from its disk', async () => {
    const id = await world.create();
    // The guest shuts down once its calls go unanswered. The second call shows that it has begun to watch for that.
    const trigger =
      'curl -sf https://api.example.test/v1/first; while curl -sf -m 10 https://api.example.test/v1/up; do :; done';
    await world.sh(id, `echo kept >note; sync; (${trigger}; ${SHUT_DOWN}) >/dev/null 2>&1 &`);
    await eventually(() => expect(world.origin.requests.at(-1)?.url).toBe('/v1/up'));
    const { machine } = await world.vmmOf(id);
    await world.cli(['down']);
    await eventually(async () =>
      expect(isGVisor ? world.vmms().length === 0 : (await statusOf(machine)) === 'shutdown').toBe(true),
    );
    expect(await world.cli(['exec', id, '--', 'cat', 'note'])).toBe('kept');
    expect((await world.get(id)).notice).toContain(isGVisor ? 'found dead' : 'its guest was found shut down');
  });

  test('after a reboot of the host, one that was paused resumes, and one with no checkpoint boots from its disk', async () => {
    const [paused, running] = [await world.create(), await world.create()];
    await world.remember(paused, 'asleep');
    await world.post(paused, 'pause');
    await world.sh(running, 'echo kept >note; sync');
    const { pid, machine } = await world.vmmOf(running);
    await world.killDaemon();
    await killProcess(pid, machine);

    expect(await world.home.run(['exec', running, '--', 'cat', 'note'])).toMatchObject({
      stdout: 'kept\n',
      stderr: expect.stringContaining('booted from its disk'),
    });
    expect(await world.recall(paused)).toBe('asleep');
    // A guest that booted is saved as well as one that was restored.
    await world.remember(running, 'rebooted');
    await world.post(running, 'pause');
    expect(await world.recall(running)).toBe('rebooted');
    await assertNoLeaks(world, [machine]);
  });

  test('one that never had a checkpoint keeps its newest files through a second crash too', async () => {
    const id = await world.create();
    for (const note of ['first', 'second']) {
      await world.sh(id, `echo ${note} >note; sync`);
      const dead = await killVmm(id);
      await eventually(async () => expect((await world.get(id)).machine).not.toBe(dead));
      expect(await world.sh(id, 'cat note')).toBe(note);
      expect((await world.get(id)).notice).toContain('booted from its disk');
    }
  });

  test('a guest that keeps dying is left paused', async () => {
    const id = await world.create();
    await world.cli(['checkpoint', id]);
    for (let death = 0; death < 3; death++) {
      await eventually(async () => expect(await world.sh(id, 'echo alive')).toBe('alive'));
      await expect(world.sh(id, SHUT_DOWN)).rejects.toThrow(isGVisor ? /VM stopped|did not answer/ : /guest shut down/);
    }
    await eventually(() => assertNoLeaks(world));
    expect((await world.get(id)).state).toBe('paused');
  });
});

test('a damaged snapshot is refused by name and kept, and its disk can be booted when only the memory is lost', async () => {
  const id = await world.create();
  await world.sh(id, 'echo kept >note; sync');
  const { snapshot } = await world.post(id, 'pause');
  const file = (name) => join(world.home.root, 'snapshots/default', snapshot, name);

  const disk = readFileSync(file('disk'));
  truncateSync(file('disk'), 100);
  const refused = await world.home.run(['resume', id]);
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringMatching(`${snapshot} cannot be used.*truncated`) });
  expect(refused.stderr).not.toContain('--from-disk');
  writeFileSync(file('disk'), disk);

  const key = world.home.masterKey;
  cpSync(key, `${key}.right`);
  writeFileSync(key, readFileSync(key, 'utf8').replace(/[\w+/]{43}=/, randomBytes(32).toString('base64')));
  await world.cli(['down']);
  expect(await world.home.run(['resume', id])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('master.key'),
  });
  cpSync(`${key}.right`, key);

  rmSync(file('devices'));
  expect(await world.home.run(['exec', id, '--', 'true'])).toMatchObject({
    code: 125,
    stderr: expect.stringMatching(/memory of snapshot.*--from-disk/s),
  });
  expect(await world.get(id)).toMatchObject({ state: 'paused', snapshot });
  await world.cli(['resume', id, '--from-disk']);
  expect(await world.sh(id, `cat note; ${CALL}`)).toBe('kept\nok');
  expect(await world.checkpoints(id)).toMatchObject([{ kind: 'rescue', snapshot }]);
  await assertNoLeaks(world);
});
