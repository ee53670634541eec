import { expect, test } from 'vitest';
import { likelyMeant } from '../../core/nearest.ts';

test.each([
  ['aks', 'ask'],
  ['alow', 'allow'],
  ['dney', 'deny'],
  ['body', undefined],
])('%s is taken for %s', (word, meant) => {
  expect(likelyMeant(word, ['allow', 'ask', 'deny'])).toBe(meant);
});
