// A root guest that misbehaves, beside one that does not. hostile-agent.test.ts covers the agent's frames.
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { assertNoLeaks } from '../support/leaks.ts';
import { useWorld } from '../support/use-world.ts';

const world = useWorld();
const CALL = 'curl -sS https://api.example.test/v1/me';

test('a silent guest can still be checkpointed and removed, and its neighbour works', async () => {
  const [hostile, neighbour] = [await world.create(), await world.create()];
  const { machine } = await world.get(hostile);
  const { pid, keeper = pid } = await world.vmmOf(hostile);
  const sent = async () => readFileSync(`/proc/${keeper}/net/dev`, 'utf8').match(/tap0: *(\d+)/)[1];
  const silenced = world.sh(hostile, `${CALL}; ip address flush dev eth0`, { user: 'root' }).catch((error) => error);
  await eventually(async () =>
    expect(await world.home.auditEntries('--sandbox', hostile)).toMatchObject([{ status: 200 }]),
  );
  await eventually(async () => {
    const before = await sent();
    await expect(
      world.api.call('GET', `/v1/sandboxes/${hostile}/processes`, { signal: AbortSignal.timeout(1000) }),
    ).rejects.toThrow(/abort/);
    expect(await sent()).toBe(before);
  });

  expect(await world.sh(neighbour, CALL)).toBe('ok');
  await world.cli(['checkpoint', hostile]);
  await world.cli(['rm', hostile]);
  expect((await silenced).message).toContain('removed meanwhile');
  await assertNoLeaks(world, [machine]);
});

test('endless output waits in the guest for a reader that has stalled, not in the daemon', async () => {
  const [hostile, neighbour] = [await world.create(), await world.create()];
  const { id } = await world.post(hostile, 'processes', { command: ['cat', '/dev/zero'] });
  const stalled = await world.api.open('GET', `/v1/sandboxes/${hostile}/processes/${id}/output`);
  const written = async () =>
    (await world.api.call('GET', `/v1/sandboxes/${hostile}/processes`)).processes[0].outputBytes;

  await eventually(async () => {
    const before = await written();
    expect(await world.sh(neighbour, CALL)).toBe('ok');
    expect([before > 4 * 2 ** 20, await written()]).toEqual([true, before]);
  });
  expect(await written()).toBeLessThan(8 * 2 ** 20);
  stalled.destroy();
});
