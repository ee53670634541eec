import { expect, test } from 'vitest';
import { systemActor } from '../../core/actor.ts';
import { ceilingOf, hostsLeft } from '../../orchestrator/frontends/e2b/network.ts';
import { withNarrowing } from '../../orchestrator/sandbox/policies.ts';

test.each([
  [null, null, null, 0],
  [null, [], [], 1],
  [['a.test'], null, ['a.test'], 1],
  [['a.test'], ['a.test'], ['a.test'], 1],
  [['a.test'], ['a.test', 'b.test'], ['a.test'], 2],
  [['a.test', 'b.test'], ['b.test', 'c.test'], ['b.test'], 2],
  [['*.a.test'], ['x.a.test'], ['x.a.test'], 2],
  [['x.a.test', 'b.test'], ['*.a.test'], ['x.a.test'], 2],
])('within %j, asking for %j leaves %j', (before, asked, left, layers) => {
  const ceilings = [before, asked].map((hosts) => ceilingOf(systemActor('default'), hosts));
  const narrowing = ceilings.reduce(withNarrowing, '[]');
  expect([hostsLeft({ narrowing }), JSON.parse(narrowing).length]).toEqual([left, layers]);
});
