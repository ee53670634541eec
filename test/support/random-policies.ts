// Small policies and requests over few names, so that they meet often.
import fc from 'fast-check';
import { requestsOf } from '../../broker/policy/examples.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';

const CREDENTIALS = {
  one: { secret: 'one', inject: 'bearer' },
  twin: { secret: 'one', inject: 'bearer' },
  two: { secret: 'two', inject: { header: 'x-key' } },
};

export const compile = (rules, rest = {}) =>
  parsePolicy(JSON.stringify({ credentials: CREDENTIALS, rules, ...rest }), 'test.json');

/** Undefined for one that does not load, as with rival credentials. */
export function tryCompile(rules, rest) {
  try {
    return compile(rules, rest);
  } catch (error) {
    if (error.code !== 'invalid_policy') throw error;
    return undefined;
  }
}

const pick = (...values) => fc.constantFrom(...values);
const rarely = (...values) => pick(...values.flatMap(() => [{}, {}]), ...values);
const pathOf = (...segments) => fc.array(pick(...segments), { maxLength: 2 }).map((parts) => `/${parts.join('/')}`);

const condition = pick(
  'x',
  ['x', 'y'],
  { max: 5 },
  { min: 5, max: 9 },
  { glob: 'x*' },
  { not: 'x' },
  { equals: 'x', optional: true },
  { present: true },
  { present: false },
);

/** The parts of a rule. To change one part is to make a likely edit. */
export const PARTS = {
  verdict: pick('allow', 'allow', 'allow', 'ask', 'deny'),
  methods: pick('', '', 'POST', 'GET,POST', 'GET'),
  host: pick(...Array(5).fill('a.test'), '*.test', 'b.test', '**.test', 'a*.test', '**.a.test'),
  path: fc.oneof(
    pick('/**', '/a/**', '/a'),
    fc
      .tuple(pathOf('a', 'b', 'A', '*', '%61', 'a*', '*b'), pick('', '/**'))
      .map((parts) => parts.join('').replace('//', '/')),
  ),
  conditions: fc.oneof(
    { weight: 2, arbitrary: pick({}) },
    fc.tuple(pick('query', 'headers', 'body'), condition).map(([part, test]) => ({ [part]: { f: test } })),
  ),
  operations: rarely({ graphql: ['query'] }, { graphql: ['query a', 'mutation a*'] }, { mcp: ['a'] }, { mcp: ['*'] }),
  effects: fc.oneof(
    rarely({ credential: 'one' }, { credential: 'twin' }, { credential: 'two' }),
    rarely({ permit: 'cookies' }, { rate: '1/minute' }, { rate: '2/minute' }),
    rarely({ websocket: true }, { websocket: false }),
    rarely({ ignoreCase: true }),
  ),
};

export const parts = fc.record(PARTS);

export function ruleOf({ verdict, methods, host, path, conditions, operations, effects }) {
  const text = `${methods} https://${host}${path}`.trim();
  return { [verdict]: text, ...conditions, ...operations, ...(verdict !== 'deny' && effects) };
}

const value = pick(undefined, 'x', 'X', 'y', 'xy', '3', '7');
const call = (name) => ({ jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name } });

export const request = fc
  .record({
    method: pick('POST', 'POST', 'GET', 'PUT', 'WebSocket'),
    host: pick(...Array(5).fill('a.test'), 'b.test', 'c.test', 'ab.test', 'b.a.test'),
    path: fc.oneof(pathOf('a', 'b'), pathOf('a', 'b', 'A', 'ab', 'aB', '%61', '', '...', 'a/../b', 'b/../a', 'a;b')),
    query: value,
    header: value,
    field: value,
    body: pick({}, {}, { query: '{ a }' }, { query: '{ b }' }, { query: 'mutation { ab }' }, call('a'), call('b'), '{'),
  })
  .map(({ method, host, path, query, header, field, body }) => {
    const url = `https://${host}${path}${query ? `?f=${query}` : ''}`;
    if (method === 'WebSocket')
      return requestsOf({ text: `GET ${url}`, headers: header && { f: header }, websocket: true })[0];
    const text = `${method} ${url}`;
    return requestsOf({ text, headers: header && { f: header }, body: body === '{' ? body : { ...body, f: field } })[0];
  });
