// Whose counter a limit is, and how many of them are counted and pruned.
import { afterEach, beforeEach, expect, test } from 'vitest';
import { openBrokerStore } from '../../broker/store/tables.ts';
import { pruneUsage } from '../../broker/access/counters.ts';
import { reserve } from '../../broker/access/rate-limits.ts';
import { decide } from '../../broker/policy/decide.ts';
import { applyOverrides, parseLayer } from '../../broker/policy/layers.ts';
import { resolveLimits } from '../../broker/policy/limits.ts';
import { targetOf } from '../../broker/policy/pattern.ts';
import { openDatabase } from '../../core/database.ts';
import { createTestHome } from '../support/home.ts';
import { compile } from '../support/random-policies.ts';

const DAY_MS = 86_400_000;
const ALL = 'https://a.test/**';
let home, store;

beforeEach(async () => void (store = await openBrokerStore(openDatabase((home = createTestHome())))));
afterEach(() => store.destroy().then(home.remove));

const cap = (...rules) => parseLayer('narrowing', JSON.stringify({ name: 'cap', rules }), 'cap');
const narrowed = (name, ...layers) => applyOverrides(compile([{ allow: ALL }], { name }), { layers, grants: [] });
const limitsOf = (policy, path = '/') => decide(policy, targetOf('GET', `https://a.test${path}`)).limits;
const passes = async (limits, at = 0) => 'requests' in (await reserve(store, 't', limits, { at }));
const rows = () => store.selectFrom('usage').selectAll().execute();

test('narrowings of one name count apart under two policies, and together under one', async () => {
  const under = (name) => limitsOf(narrowed(name, cap({ allow: ALL, id: 'r', budget: '1/day' })));
  expect([await passes(under('a')), await passes(under('b')), await passes(under('a'))]).toEqual([true, true, false]);
});

test('what the first release counted stays spent, until its own period ends', async () => {
  const spent = { tenant: 't', key: 'narrowing cap budget 86400000 rule r', used: 2, since: 0 };
  await store.insertInto('usage').values(spent).execute();
  const limits = limitsOf(narrowed('a', cap({ allow: ALL, id: 'r', budget: '3/day' })));
  const outcomes = [await passes(limits, 5), await passes(limits, DAY_MS - 1), await passes(limits, DAY_MS)];
  expect(outcomes).toEqual([true, false, true]);
});

test('a later narrowing cannot refill the rate of an earlier one', async () => {
  const slow = cap({ allow: 'https://a.test/slow', id: 'r', rate: '2/day' }, { allow: ALL });
  const fast = cap({ allow: 'https://a.test/fast', id: 'r', rate: '999999999/day' }, { allow: ALL });
  const policy = narrowed('a', slow, fast);
  const outcomes = [];
  for (const [second, path] of ['/slow', '/slow', '/fast', '/slow'].entries())
    outcomes.push(await passes(limitsOf(policy, path), 1000 * second));
  expect(outcomes).toEqual([true, true, true, false]);
});

test("the daemon finds a decision's limits in its own policy, and takes no other numbers", () => {
  const credentials = { api: { secret: 'key', inject: 'bearer', rate: '5/minute' } };
  const own = compile([{ allow: ALL, credential: 'api', budget: '9/day' }], { credentials });
  const grants = [{ id: 'grant-1', rule: { allow: ALL, rate: '2/hour' }, expiresAt: '2999-01-01T00:00:00Z' }];
  const policy = applyOverrides(own, { layers: [cap({ allow: ALL, budget: '4/week' })], grants });
  const limits = limitsOf(policy);
  const forged = limits.map((limit) => ({ ...limit, periodMs: 1, label: 'forged' }));
  expect(resolveLimits(policy, [...forged, ...forged])).toMatchObject(limits);
  expect(limits).toHaveLength(4);
  for (const change of [{ count: 1000 }, { key: 'policy other' }, { cost: 0 }, { cost: -1 }, { cost: 1.5 }])
    expect(resolveLimits(policy, [{ ...limits[0], ...change }])).toBeUndefined();
});

test('many limits are counted together or not at all, and other work goes on meanwhile', async () => {
  const rules = Array.from({ length: 300 }, (_, n) => ({
    allow: ALL,
    id: `r${n}`,
    budget: n === 299 ? '1/day' : '9/day',
  }));
  const limits = limitsOf(narrowed('a', cap(...rules)));
  const order = [];
  setImmediate(() => order.push('other work'));
  order.push(await passes(limits), await passes(limits));
  expect(order).toEqual(['other work', true, false]);
  expect((await rows()).map(({ used }) => used)).toEqual(Array(300).fill(1));
});

test('pruning deletes the counters whose period is over, and no other', async () => {
  const rules = Array.from({ length: 150 }, (_, n) => ({ allow: ALL, id: `r${n}`, rate: '9/hour', budget: '1/week' }));
  const limits = limitsOf(narrowed('a', cap(...rules, { allow: ALL, id: 'é'.repeat(2000), budget: '1/week' })));
  await passes(limits);
  await pruneUsage(store, 7 * DAY_MS - 1);
  expect(await rows()).toHaveLength(151);
  for (const limit of limits) expect(await passes([limit], 7 * DAY_MS - 1)).toBe(limit.kind === 'rate');
  await pruneUsage(store, 9 * DAY_MS);
  // A key that is stored as a hash shows no period.
  expect(await rows()).toHaveLength(1);
});
