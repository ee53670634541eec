import assert from 'node:assert/strict';
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from './eventually.ts';

/** Pauses and resumes a sandbox, in a home that has restored one before. Throws unless its VM maps the spare. */
export async function resumeOverSpare(world, id) {
  await world.post(id, 'pause');
  await eventually(async () => {
    const { ino } = statSync(join(world.home.root, 'spare/memory'));
    await world.post(id, 'resume');
    const mapped = statSync(join(world.home.root, 'machines', (await world.get(id)).machine, 'base-memory')).ino;
    // The spare may have been half made.
    if (mapped !== ino) await world.post(id, 'pause');
    assert.equal(mapped, ino);
  });
}
