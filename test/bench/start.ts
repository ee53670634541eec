import { join } from 'node:path';
import { openBareHost, sh } from '../support/machines.ts';
import { World } from '../support/world.ts';
import { interleave, time } from './measure.ts';

/** `outkey run -- true`, from the shell's point of view, beside booting the same guest and running the same command. */
export async function* start() {
  const world = await new World().open();
  try {
    const { machines, template } = await openBareHost(join(world.home.root, 'bare'));
    const hardware = await template();
    await world.cli(['run', '--', 'true']);
    const { run, boot } = await interleave(9, {
      run: () => time(() => world.cli(['run', '--', 'true'])),
      async boot() {
        let machine;
        const elapsed = await time(async () => {
          machine = await machines.boot(hardware, hardware.disk);
          await machine.wake();
          await sh(machine, 'true');
        });
        await machine.destroy();
        return elapsed;
      },
    });
    yield {
      measure: 'outkey run -- true',
      value: run,
      unit: 'ms',
      beside: 'a cold boot',
      baseline: boot,
      maxRatio: 0.25,
    };
  } finally {
    await world.close();
  }
}
