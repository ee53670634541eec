// Random operations on real sandboxes, several at once, against a model of what each guest must remember.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { assertNoLeaks } from '../support/leaks.ts';
import { useWorld } from '../support/use-world.ts';

const world = useWorld();

const step = fc.record({
  action: fc.constantFrom(
    'write',
    'write',
    'write',
    'pause',
    'pause',
    'resume',
    'checkpoints',
    'branch',
    'rollback',
    'delete',
  ),
  target: fc.nat(3),
});
const batches = fc.array(fc.array(step, { minLength: 3, maxLength: 4 }), { minLength: 5, maxLength: 5 });

/** For each sandbox, the marks that its guest must have, and those that it may have. */
async function perform(model, { action, target }, nextMark) {
  const [id, marks] = [...model][target % model.size];
  const rolledBack = marks.rollbacks;
  if (action === 'write') {
    const mark = nextMark();
    marks.may.add(mark);
    await world.exec(id, ['sh', '-c', `echo ${mark} >>/dev/shm/marks`]);
    if (marks.rollbacks === rolledBack && marks.rolling === 0) marks.must.add(mark);
  } else if (action === 'branch') {
    const must = new Set(marks.must);
    const steady = marks.rolling === 0;
    const [child] = await world.branch(id);
    model.set(child, newMarks(steady && marks.rollbacks === rolledBack ? must : [], marks.may));
  } else if (action === 'rollback') {
    // To the checkpoint from before any mark. A branch has none, and is refused.
    marks.rolling++;
    try {
      await world.post(id, 'rollback', { checkpoint: 'start' });
      marks.rollbacks++;
      marks.must.clear();
    } finally {
      marks.rolling--;
    }
  } else if (action === 'delete') {
    if (model.size === 1) return;
    model.delete(id);
    await world.api.call('DELETE', `/v1/sandboxes/${id}`);
  } else {
    await world.post(id, action);
  }
}

const newMarks = (must = [], may = []) => ({ must: new Set(must), may: new Set(may), rollbacks: 0, rolling: 0 });

/** What a caller may hear when it loses a race. Anything else is a fault. */
const LOST_RACE = /no sandbox|no checkpoint start|removed meanwhile|rolled back meanwhile/;

test('nothing acknowledged is lost, repeated or shared, and nothing leaks', { timeout: 400_000 }, async () => {
  const property = fc.asyncProperty(batches, async (plan) => {
    await world.removeAll();
    const root = await world.create();
    await world.post(root, 'checkpoints', { name: 'start' });
    const model = new Map([[root, newMarks()]]);
    let count = 0;
    const seen = [];

    for (const batch of plan) {
      const pending = batch.map((each) => perform(model, each, () => `mark${count++}`));
      // A command that a pause caught waits for a resume, so keep offering one.
      const others = pending.filter((_, index) => batch[index].action !== 'write');
      const results = Promise.allSettled(pending);
      await Promise.allSettled(others);
      if (others.length < pending.length)
        await Promise.all([...model.keys()].map((id) => world.post(id, 'resume').catch(() => {})));
      expect((await results).filter(({ reason }) => reason && !LOST_RACE.test(reason.message))).toEqual([]);
      seen.push(...world.machines());
      expect((await world.list()).map(({ id }) => id).toSorted()).toEqual([...model.keys()].toSorted());
      await assertNoLeaks(world, seen);
    }

    for (const id of model.keys()) await world.post(id, 'pause');
    for (const [id, { must, may }] of model) {
      const found = (await world.exec(id, ['cat', '/dev/shm/marks'])).stdout.split('\n').filter(Boolean);
      expect(found).toEqual([...new Set(found)]);
      expect(found).toEqual(expect.arrayContaining([...must]));
      expect([...may]).toEqual(expect.arrayContaining(found));
      await world.post(id, 'pause');
    }
  });
  await fc.assert(property, { seed: 3, numRuns: 3, endOnFailure: true });
});
