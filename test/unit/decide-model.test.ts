// `decide` against a judge that has no index, tries every rule in turn, and reads the rules as they were written.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { decide } from '../../broker/policy/decide.ts';
import { targetOf } from '../../broker/policy/pattern.ts';
import { loosely, variantsOf } from '../support/path-model.ts';
import { parts, request, ruleOf, tryCompile } from '../support/random-policies.ts';

const UNREADABLE = Symbol('unreadable');
const split = (path) => path.split('/').slice(1);
const fits = (glob, text) => new RegExp(`^${glob.replaceAll('*', '.*')}$`).test(text);

const hostFits = (pattern, host) =>
  new RegExp(`^${pattern.replace(/\*\*|[*.]/g, (mark) => ({ '**': '.+', '*': '[^.]*', '.': '\\.' })[mark])}$`).test(
    host,
  );

function pathFits(wanted, isSubtree, segments) {
  const isLongEnough = isSubtree ? segments.length >= wanted.length : segments.length === wanted.length;
  return isLongEnough && wanted.every((each, at) => (each === '*' ? segments[at] !== '' : fits(each, segments[at])));
}

function placeOf({ path, verdict, effects }) {
  const [stem, isSubtree] = [path.replace(/\/\*\*$/, ''), path.endsWith('/**')];
  const spellings = variantsOf(stem);
  const cased = (segments) =>
    segments.map((each) => (effects.ignoreCase && verdict !== 'deny' ? each.toLowerCase() : each));
  return {
    exactly: (reading) => pathFits(cased(split(stem)), isSubtree, cased(reading)),
    somehow: (reading) => spellings.some((each) => pathFits(cased(each), isSubtree, cased(reading))),
    folded: (reading) => spellings.some((each) => pathFits(loosely(each), isSubtree, loosely(reading))),
  };
}

function jsonOf({ body }) {
  if (body === '{') throw UNREADABLE;
  return JSON.parse(body ?? '{}');
}

function meets(wanted, value, isLoose) {
  const text = isLoose ? value.toLowerCase() : value;
  if (typeof wanted === 'string' || Array.isArray(wanted)) return [wanted].flat().includes(text);
  if (wanted.equals) return wanted.equals === text;
  if (wanted.glob) return fits(wanted.glob, text);
  if (wanted.not) return !meets(wanted.not, value, !isLoose);
  if (wanted.present) return true;
  return Number.isNaN(+value) ? isLoose : +value >= (wanted.min ?? 0) && +value <= wanted.max;
}

function conditionsHold({ conditions }, sent, isLoose) {
  return Object.entries(conditions).every(([part, { f: wanted }]) => {
    const inQuery = sent.query?.slice('f='.length);
    const own = {
      query: () => inQuery,
      headers: () => sent.headers.find(({ name }) => name === 'f')?.value,
      body: () => jsonOf(sent).f,
    }[part]();
    const values = [own, part === 'body' ? inQuery : undefined].filter((each) => each !== undefined);
    if (wanted.present === false) return isLoose ? own === undefined : values.length === 0;
    if (own === undefined && isLoose === Boolean(wanted.optional)) return isLoose;
    return values[isLoose ? 'some' : 'every']((value) => meets(wanted, value, isLoose));
  });
}

function operationOf(protocol, sent) {
  if (sent.isWebSocket) throw UNREADABLE;
  const { query, params } = jsonOf(sent);
  if (protocol === 'mcp' && params) return { protocol, text: params.name };
  if (protocol === 'mcp' || !query) throw UNREADABLE;
  return { protocol, text: query.replace(/^\{/, 'query {').replace(/\{ | \}/g, '') };
}

function holds(rule, sent, operation, isLoose) {
  const [protocol, items] = Object.entries(rule.operations)[0] ?? [];
  const isNamed = (item) => fits(item === 'query' ? 'query *' : item, operation.text);
  if (protocol && !(protocol === operation?.protocol && items.some(isNamed))) return false;
  return conditionsHold(rule, sent, isLoose);
}

function slowly(rules, sent) {
  const readings = variantsOf(sent.path);
  const restrains = (rule) => rule.verdict !== 'allow' || rule.effects.rate;
  const inPlay = rules.filter(
    (rule) =>
      (rule.methods === '' ||
        rule.methods.includes(sent.method) ||
        (sent.isWebSocket && rule.verdict !== 'allow' && rule.methods === 'POST')) &&
      hostFits(rule.host, sent.host) &&
      readings.some((each) => placeOf(rule).somehow(each) || (restrains(rule) && placeOf(rule).folded(each))),
  );
  const protocols = [...new Set(inPlay.flatMap((rule) => Object.keys(rule.operations)))];
  const operations = protocols.length > 0 ? protocols.map((each) => operationOf(each, sent)) : [undefined];
  const restraining = inPlay.filter((rule) => restrains(rule) && operations.some((op) => holds(rule, sent, op, true)));
  if (restraining.some(({ verdict }) => verdict === 'deny')) return { verdict: 'deny' };

  const backers = (operation, reading, at) =>
    inPlay.filter((rule) => {
      const isUnlimited = rule.methods === '' && !rule.conditions.body;
      if (sent.isWebSocket && !(rule.effects.websocket ?? isUnlimited)) return false;
      if (rule.verdict !== 'allow') return rule.verdict === 'ask' && holds(rule, sent, operation, true);
      return holds(rule, sent, operation, false) && placeOf(rule)[at === 0 ? 'exactly' : 'somehow'](reading);
    });
  const all = operations.flatMap((operation) => readings.map((reading, at) => backers(operation, reading, at)));
  const asWritten = operations.flatMap((operation) => backers(operation, readings[0], 0));
  const [credential, rival] = new Set(asWritten.flatMap(({ effects }) => effects.credential ?? []));
  const isBacked = (group) => group.some(({ effects }) => !credential || effects.credential === credential);
  if (rival || !all.every(isBacked)) return { verdict: 'deny' };
  return {
    verdict: restraining.some(({ verdict }) => verdict === 'ask') ? 'ask' : 'allow',
    credential,
    isPermitted: all.every((group) => group.some(({ effects }) => effects.permit)),
    tightestRate: Math.min(...restraining.flatMap(({ effects }) => (effects.rate ? parseInt(effects.rate) : []))),
  };
}

function expected(rules, sent) {
  try {
    return slowly(rules, sent);
  } catch (error) {
    if (error !== UNREADABLE) throw error;
    return { verdict: 'deny' };
  }
}

function found(policy, sent) {
  const { verdict, credential, permits, limits } = decide(policy, sent);
  if (verdict === 'deny') return { verdict };
  const tightestRate = Math.min(...limits.map(({ count }) => count));
  return { verdict, credential: credential?.name, isPermitted: permits.length > 0, tightestRate };
}

test('the compiled matcher agrees with a slow and plain one', () => {
  const requests = fc.sample(request, { seed: 1, numRuns: 100 });
  const seen = { allow: 0, ask: 0, deny: 0 };
  const property = fc.property(fc.array(parts, { minLength: 1, maxLength: 6 }), (rules) => {
    const policy = tryCompile(rules.map(ruleOf));
    fc.pre(policy !== undefined);
    const verdicts = requests.map((sent) => found(policy, sent));
    expect(verdicts).toEqual(requests.map((sent) => expected(rules, sent)));
    for (const { verdict } of verdicts) seen[verdict]++;
  });
  fc.assert(property, { seed: 1, numRuns: Number(process.env.RUNS ?? 150) });
  expect(Math.min(...Object.values(seen))).toBeGreaterThan(200);
});

test('it also agrees on paths that servers read differently', () => {
  const piece = fc.constantFrom(
    ...['/a', '/a', '/b', '/A', '/', '/.', '/..', '.', ';x', '\\b', '\\..'],
    // The last is a full-width "a".
    ...['/%61', '/%2561', '%2f', '%2F..', '/%2e%2E', '%5c', '%3b', '%00', '%3F', '%23', '%', '/%EF%BD%81'],
  );
  const path = fc.array(piece, { maxLength: 4 }).map((pieces) => `/a${pieces.join('')}`);
  const requests = fc.sample(path, { seed: 1, numRuns: 400 }).map((each) => targetOf('GET', `https://a.test${each}`));
  const plain = { methods: '', host: 'a.test', conditions: {}, operations: {}, effects: {} };
  const seen = { allow: 0, deny: 0 };
  for (const [allowed, denied] of [
    ['/a/**'],
    ['/a/*'],
    ['/*'],
    ['/**', '/a'],
    ['/**', '/b/**'],
    ['/**', '/a/a'],
    ['/**', '/a/b'],
  ]) {
    const rules = [{ ...plain, verdict: 'allow', path: allowed }];
    if (denied) rules.push({ ...plain, verdict: 'deny', path: denied });
    const policy = tryCompile(rules.map(ruleOf));
    for (const sent of requests) {
      const { verdict } = found(policy, sent);
      expect([allowed, denied, sent.path, verdict]).toEqual([
        allowed,
        denied,
        sent.path,
        expected(rules, sent).verdict,
      ]);
      seen[verdict]++;
    }
  }
  expect(Math.min(seen.allow, seen.deny)).toBeGreaterThan(500);
});

test.each([
  ['1/minute', '2/minute'],
  ['10/second', '100/hour'],
])('two rules for one URL, with the rates %s and %s, both count', (...rates) => {
  const [sent] = fc.sample(request, { seed: 1, numRuns: 1 });
  const { limits } = decide(tryCompile(rates.map((rate) => ({ allow: 'https://*.test/**', rate }))), sent);
  expect(limits.map(({ label }) => label)).toContainEqual(expect.stringContaining(rates[0]));
  expect(new Set(limits.map(({ periodMs }) => periodMs)).size).toBe(
    new Set(rates.map((each) => each.split('/')[1])).size,
  );
});
