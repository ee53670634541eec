// A home with 100 running and 2,000 paused sandboxes, beside one with 10 running.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../support/eventually.ts';
import { World } from '../support/world.ts';
import { interleave, time } from './measure.ts';
import { usageOf } from './usage.ts';

const IDLE_MS = 30_000;
const LISTS = 100;
/** The default would stop at four times the host's memory. */
const CONFIG = { pool: { size: 1 }, capacity: { memoryMiB: 200 * 512 } };

export async function* density() {
  const [full, sparse] = [await new World().open(CONFIG), await new World().open(CONFIG)];
  try {
    const createMany = (world, count) =>
      Promise.all(
        [0, 1].map(async () => {
          for (let made = 0; made < count / 2; made++) await world.create();
        }),
      );
    await createMany(sparse, 10);
    await createMany(full, 100);
    // Paused branches: each has its record, and a hundred share a snapshot.
    for (const { id } of (await full.list()).slice(0, 20)) await full.post(id, 'branch', { count: 100, paused: true });
    assert.equal((await full.list()).length, 2100);

    const side = (world) => async () => {
      const refilled = () => eventually(async () => assert.equal((await world.api.call('GET', '/healthz')).warm, 1));
      await refilled();
      const lists = await time(async () => {
        for (let call = 0; call < LISTS; call++) await world.api.call('GET', '/v1/sandboxes?limit=10');
      });
      let id;
      const create = await time(async () => (id = await world.create()));
      await world.api.call('DELETE', `/v1/sandboxes/${id}`);
      await refilled();
      return { create, list: lists / LISTS };
    };
    const { many, few } = await interleave(15, { many: side(full), few: side(sparse) });
    for (const [name, measure] of [
      ['create', 'create from the pool'],
      ['list', 'list a page of 10'],
    ])
      yield {
        measure: `${measure}, among 2,100`,
        value: many[name],
        unit: 'ms',
        beside: 'among 10',
        baseline: few[name],
        maxRatio: 1.5,
      };

    await sleep(IDLE_MS);
    const before = await usageOf(full);
    const elapsed = await time(() => sleep(IDLE_MS));
    const value = (100 * ((await usageOf(full)).cpuMs - before.cpuMs)) / elapsed;
    yield { measure: 'the idle daemon and its workers, with 2,100', value, unit: '% of a core', maxValue: 1 };
  } finally {
    await Promise.all([full.close(), sparse.close()]);
  }
}
