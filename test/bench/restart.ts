// What a guest that calls ten times a second sees of planned restarts.
import { progress } from '../../clients/cli/output.ts';
import { startSteadyCaller } from '../support/steady-caller.ts';
import { World } from '../support/world.ts';
import { median, time } from './measure.ts';

const RESTARTS = 3;

export async function* restart() {
  const world = await new World().open();
  try {
    const id = await world.create();
    const [calls, restarts] = [[], []];
    // An emulated guest is slow to work off its backlog, so each round has a caller of its own.
    for (let round = 0; round < RESTARTS; round++) {
      const caller = await startSteadyCaller(world, id);
      await caller.more(30);
      restarts.push(await time(() => world.cli(['down']).then(() => world.cli(['ls']))));
      await caller.more(30);
      calls.push(...(await caller.stop()));
    }
    const failed = calls.filter(({ outcome }) => outcome !== 'ok');
    for (const { outcome, ms } of failed) progress(`  a call failed after ${Math.round(ms)} ms: ${outcome}`);
    const times = calls.map(({ ms }) => ms);
    const measure = `failed calls of ${calls.length}, at ten a second through ${RESTARTS} planned restarts`;
    yield { measure, value: failed.length, unit: 'calls', maxValue: 0 };
    yield {
      measure: 'the slowest of those calls',
      value: Math.max(...times),
      unit: 'ms',
      beside: 'their median',
      baseline: median(times),
    };
    yield { measure: '`outkey down` and the next command, meanwhile', value: median(restarts), unit: 'ms' };
  } finally {
    await world.close();
  }
}
