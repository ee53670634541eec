import assert from 'node:assert/strict';
import { decide } from '../../broker/policy/decide.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';
import { targetOf } from '../../broker/policy/pattern.ts';
import { interleave, time } from './measure.ts';

const DECISIONS = 5000;
const LAYOUTS = {
  'on one host': (n) => `https://api.example.test/v1/r${n}`,
  'a host each': (n) => `https://h${n}.example.test/v1/r`,
};

/** One decision among 10,000 rules beside one among 10. The requests are spread over all the rules. */
export async function* decisions() {
  for (const [layout, place] of Object.entries(LAYOUTS)) {
    const { many, few } = await interleave(31, { many: side(10_000, place), few: side(10, place) });
    const measure = `a decision among 10,000 rules, ${layout}`;
    yield { measure, value: many, unit: 'ns', beside: 'among 10', baseline: few, maxRatio: 2 };
  }
}

function side(size, place) {
  const kinds = [
    (url) => [{ allow: `GET ${url}/**`, credential: 'key' }, 'allow'],
    (url) => [{ allow: `GET ${url}/*`, query: { page: 1 } }, 'allow'],
    (url) => [{ ask: `${url}/*` }, 'ask'],
    (url) => [{ deny: `${url}/**` }, 'deny'],
    (url) => [{ allow: `PUT ${url}/item` }, 'deny'],
  ];
  const cases = Array.from({ length: size }, (_, n) => kinds[n % kinds.length](place(n)));
  const file = { credentials: { key: { secret: 'key', inject: 'bearer' } }, rules: cases.map(([rule]) => rule) };
  const policy = parsePolicy(JSON.stringify(file), 'bench.json');
  const requests = Array.from({ length: DECISIONS }, (_, turn) => {
    const n = (turn * 7919) % size;
    const request = targetOf('GET', `${place(n)}/item?page=1`);
    assert.equal(decide(policy, request).verdict, cases[n][1]);
    return request;
  });
  return async () => (1e6 / DECISIONS) * (await time(() => requests.forEach((request) => decide(policy, request))));
}
