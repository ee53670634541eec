import { expect, onTestFinished, test, vi } from 'vitest';
import { TAINT_POLL_MS } from '../../broker/access/taint-store.ts';
import { TaintGate } from '../../broker/proxy/admit/taint-gate.ts';
import { PolicyInForce } from '../../broker/proxy/policy-in-force.ts';
import { compile } from '../support/random-policies.ts';

test("a workload's open request ends if the store does not say in time whether another broker has tainted it", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const rules = [
    { allow: 'https://a.test/**', taint: 'private' },
    { deny: 'https://b.test/**', whenTainted: 'private' },
  ];
  let answer = Promise.resolve();
  const failures = [];
  const gate = new TaintGate(new PolicyInForce(compile(rules)), { isShared: true, add: () => answer });
  onTestFinished(await gate.follow(({ error }) => failures.push(error)));
  await vi.advanceTimersByTimeAsync(5 * TAINT_POLL_MS);
  expect(failures).toEqual([]);
  answer = new Promise(() => {});
  await vi.advanceTimersByTimeAsync(2 * TAINT_POLL_MS);
  expect(failures).toEqual(['unavailable']);
});
