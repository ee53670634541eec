import { expect, test } from 'vitest';
import { BuildLog } from '../../orchestrator/frontends/e2b/builds/log.ts';

test('a flood of output is bounded, and its last lines and the failure are kept', () => {
  const log = new BuildLog();
  log.step('Step 7: RUN yes');
  for (let chunk = 0; chunk < 100; chunk++) log.output('y\n'.repeat(10_000));
  for (let chunk = 0; chunk < 100; chunk++) log.output('x'.repeat(10_000));
  log.output('\nStep 9: not a step\nthe ca');
  log.output('use');
  log.end('It failed.');
  expect(log.entries.length).toBeLessThan(20_000);
  expect(log.entries.slice(-4).map(({ message }) => message)).toEqual([
    'x'.repeat(4096),
    'Step 9: not a step',
    'the cause',
    'It failed.',
  ]);
  expect(log.current).toBe('7');
});
