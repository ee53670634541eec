// The daemon is killed at the end of each step of each operation, in turn, until the operation gets through.
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { assertNoLeaks } from '../support/leaks.ts';
import { useWorld } from '../support/use-world.ts';

const world = useWorld({ broker: { workers: 1 } }, ({ env, root }) => {
  env.NODE_OPTIONS = `--import ${join(import.meta.dirname, '../support/crash-points.js')}`;
  env.CRASH_FILE = join(root, 'crash');
});

/** Returns the names of the steps. `check` is told whether the operation was acknowledged. */
async function killAtEachStep({ prepare, operation, check }) {
  const file = world.home.env.CRASH_FILE;
  const steps = [];
  for (;;) {
    await prepare();
    const seen = world.machines();
    writeFileSync(file, String(steps.length + 1));
    const acknowledged = await operation().then(
      () => true,
      (error) => {
        if (existsSync(file)) throw error;
        return false;
      },
    );
    rmSync(file, { force: true });
    if (!acknowledged) steps.push(readFileSync(`${file}.step`, 'utf8'));
    seen.push(...world.machines());

    await world.cli(['ls']);
    try {
      await assertNoLeaks(world, seen);
      await check(acknowledged);
    } catch (error) {
      throw new Error(`after step ${steps.length}, ${steps.at(-1)}: ${error.message}`, { cause: error });
    }
    if (acknowledged) return steps;
  }
}

/** A sandbox with something in its memory that each check adds to, so that going back in time would show. */
async function witness() {
  const id = await world.create();
  let count = 0;
  const expectIntact = async (who = id) =>
    expect(await world.exec(who, ['sh', '-c', 'cat /dev/shm/tally'])).toMatchObject({ stdout: 'x'.repeat(count) });
  const advance = async () => {
    await expectIntact();
    await world.exec(id, ['sh', '-c', 'printf x >>/dev/shm/tally']);
    count++;
  };
  await advance();
  return { id, advance, expectIntact };
}

async function actionsOf(id) {
  return (await world.home.auditEntries('--sandbox', id, '--all')).map(({ action }) => action);
}

const LONG = { timeout: 400_000 };

test('create', LONG, async () => {
  await world.create();
  const steps = await killAtEachStep({
    prepare: () => world.removeAll(),
    operation: () => world.create(),
    async check(acknowledged) {
      const all = await world.list();
      expect(all.length).toBeGreaterThanOrEqual(Number(acknowledged));
      for (const { id } of all) {
        expect(await world.sh(id, 'echo alive')).toBe('alive');
        expect(await actionsOf(id)).toContain('sandbox.create');
      }
    },
  });
  expect(steps).toEqual(expect.arrayContaining(['store.insert', 'machine.start', 'broker.attach', 'store.update']));
});

test('pause', LONG, async () => {
  const { id, advance, expectIntact } = await witness();
  const steps = await killAtEachStep({
    prepare: advance,
    operation: () => world.post(id, 'pause'),
    async check(acknowledged) {
      expect(await world.get(id)).toMatchObject({ notice: null, ...(acknowledged && { state: 'paused' }) });
    },
  });
  await expectIntact();
  expect(steps).toEqual(
    expect.arrayContaining(['machine.freeze', 'machine.capture', 'snapshot.write', 'snapshot.save', 'machine.kill']),
  );
});

test('resume', LONG, async () => {
  const { id, advance } = await witness();
  const steps = await killAtEachStep({
    prepare: () => world.post(id, 'pause'),
    operation: () => world.post(id, 'resume'),
    async check(acknowledged) {
      expect(await world.get(id)).toMatchObject({ notice: null, ...(acknowledged && { state: 'running' }) });
      await advance();
    },
  });
  expect(steps).toEqual(expect.arrayContaining(['snapshot.unpack', 'machine.start', 'machine.thaw']));
});

test('branch', LONG, async () => {
  const { id, advance, expectIntact } = await witness();
  const { machine } = await world.get(id);
  const steps = await killAtEachStep({
    prepare: advance,
    operation: () => world.branch(id, 2),
    async check(acknowledged) {
      const [parent, ...children] = await world.list();
      expect(parent).toMatchObject({ id, machine, state: 'running' });
      expect(children.length).toBeOneOf(acknowledged ? [2] : [0, 2]);
      for (const child of children) {
        await expectIntact(child.id);
        expect(await actionsOf(child.id)).toContain('sandbox.branch');
        await world.api.call('DELETE', `/v1/sandboxes/${child.id}`);
      }
    },
  });
  expect(steps).toEqual(expect.arrayContaining(['machine.freeze', 'snapshot.save', 'store.insert', 'machine.start']));
});

test('delete', LONG, async () => {
  let id;
  const steps = await killAtEachStep({
    async prepare() {
      id = await world.create();
      await world.post(id, 'checkpoints');
    },
    operation: () => world.api.call('DELETE', `/v1/sandboxes/${id}`),
    // Its first step stores the intent, so it is finished wherever it stopped.
    async check() {
      expect(await world.list()).toEqual([]);
      const removals = (await world.home.auditEntries('--sandbox', id, '--all')).filter(
        ({ action }) => action === 'sandbox.remove',
      );
      expect(removals.map(({ actor, outcome }) => [actor.split(':')[0], outcome])).toEqual([['local', undefined]]);
    },
  });
  expect(steps).toEqual(expect.arrayContaining(['machine.kill', 'store.delete', 'store.collect']));
});
