import { expect, test, vi } from 'vitest';
import { describeOutcome } from '../../clients/console/approvals/wording.ts';

// This module needs a browser, and only links use it.
vi.mock('../../clients/console/lib/place.ts', () => ({}));

test('a denial is said to wait for a retry only until it expires', () => {
  const denial = (ms) => ({ state: 'denied', by: 'ada', expiresAt: new Date(Date.now() + ms).toISOString() });
  expect(describeOutcome(denial(3_600_000))).toContain('is told if the agent sends the same request again');
  expect(describeOutcome(denial(-1))).toContain('A retry asks anew');
});
