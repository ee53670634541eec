// Requests that a rule matches, alone and where it meets its neighbours. The likeliest come first.
import { commonMatch, globMatches } from '../../core/glob.ts';
import { groupBy } from '../../core/group.ts';
import { FORM_TYPE } from '../http/message.ts';
import { authorityOf, stretchHost } from '../net/host.ts';
import { WILDCARD } from '../policy/match.ts';
import type { Pattern, Rule } from '../policy/model.ts';
import type { Operation } from '../policy/operations/operation.ts';
import { FILLER, meetsAll, type Sample, sampleOf, type Setting, valuesToTry } from './sample-contents.ts';

const METHODS = ['GET', 'PUT', 'POST', 'DELETE', 'PATCH', 'HEAD', 'OPTIONS'];

export function* plainSamples(rule: Rule, neighbours: readonly Rule[]): Generator<Sample> {
  const sources = [rule, ...neighbours].map((other) => samplesWith(rule, other));
  // The neighbours take turns, so that a search which is cut short has tried every neighbour.
  for (let live = sources; live.length > 0;) {
    const steps = live.map((source) => source.next());
    for (const step of steps) if (!step.done) yield step.value;
    live = live.filter((_, at) => !steps[at]?.done);
  }
}

/** What only a careless or hostile client sends: WebSockets, other spellings, unreadable bodies, detours to an ask rule's path. */
export function* oddSamples(rule: Rule, neighbours: readonly Rule[], asks: readonly Rule[]): Generator<Sample> {
  for (const other of [rule, ...neighbours]) {
    const [sample] = samplesWith(rule, other);
    if (!sample) continue;
    const respelt = (change: (path: string) => string): Sample => ({
      ...sample,
      text: sample.text.replace(/(?<=\/\/[^/]+)\/[^?]*/, change),
    });
    yield {
      text: sample.text.replace(/^\S+/, 'GET'),
      ...(sample.headers && { headers: sample.headers }),
      websocket: true,
    };
    yield { ...sample, body: '{' };
    yield { ...sample, body: '{', headers: { ...sample.headers, 'content-type': FORM_TYPE } };
    yield respelt((path) => `${path}/`);
    yield respelt((path) => path.toUpperCase());
  }
  const [path = ''] = pathsOf(rule.pattern, rule.pattern);
  const detour = `${path}%3F${'/..'.repeat(path.split('/').length - 1)}`;
  for (const ask of asks) {
    const [sample] = samplesWith(ask, { ...ask, pattern: { ...rule.pattern, path: ask.pattern.path } });
    if (sample) yield { ...sample, text: sample.text.replace(/\/\/[^/]+/, (origin) => origin + detour) };
  }
}

function* samplesWith(rule: Rule, other: Rule): Generator<Sample> {
  const { pattern } = rule;
  const origins = hostsOf(pattern, other.pattern).map(
    (host) => `${pattern.scheme}://${authorityOf({ ...pattern, host })}`,
  );
  const urls = origins.flatMap((origin) => pathsOf(pattern, other.pattern).map((path) => origin + path));
  const hasBody =
    [rule, other].some(({ conditions }) => conditions.some(({ part }) => part === 'body')) ||
    ['graphql', 'mcp'].includes((rule.operations ?? other.operations)?.protocol ?? '');
  const methods = pattern.methods ?? other.pattern.methods ?? (hasBody ? new Set(['POST', ...METHODS]) : METHODS);
  for (const settings of settingsFor(rule, other)) {
    for (const operation of operationsFor(rule, other)) {
      for (const url of urls) {
        for (const method of pattern.scheme === 'postgres' ? [''] : methods)
          yield sampleOf(method, url, settings, operation);
      }
    }
  }
}

/** A host that starts with `**` is also tried with one label more. */
function hostsOf({ host: own }: Pattern, { host: other }: Pattern): string[] {
  const count = Math.max(own.split('.').length, other.split('.').length);
  const hosts = [count, count + 1].map((length) => {
    const [labels, theirs] = [stretchHost(own, length), stretchHost(other, length)];
    return labels.map((label, at) => textFor(label, theirs.at(at - labels.length), '*')).join('.');
  });
  return [...new Set(hosts)];
}

function pathsOf({ path: own }: Pattern, { path: other }: Pattern): string[] {
  const length = own.subtree ? Math.max(own.segments.length, other.segments.length) : own.segments.length;
  const segments = Array.from({ length }, (_, at) =>
    textFor(own.segments[at] ?? WILDCARD, other.segments[at], WILDCARD),
  );
  const path = segments.map((segment) => `/${segment}`).join('');
  return own.subtree ? [`${path}/${FILLER}`, path || '/', `${path}/${FILLER}/${FILLER}`] : [path];
}

/** Returns a text that the first glob matches, and the second too where that can be. */
function textFor(own: string, other: string | undefined, star: string): string {
  return commonMatch(own, other ?? star, FILLER, star) ?? own.replaceAll(star, FILLER);
}

function operationsFor(rule: Rule, other: Rule): (Operation | undefined)[] {
  const { protocol, globs = [] } = rule.operations ?? other.operations ?? {};
  if (!protocol) return [undefined];
  const texts = [...globs, ...(other.operations?.globs ?? [])].map((glob) => glob.replaceAll('*', FILLER));
  const fitting = texts.filter((text) => globs.some((glob) => globMatches(glob, text)));
  return [...new Set(fitting)].map((text) => ({ protocol, text }));
}

/**
 * Yields first the values that meet both rules. Then one field at a time takes values that meet only `rule`, and then
 * the rest.
 */
function* settingsFor(rule: Rule, other: Rule): Generator<Setting[]> {
  const byField = groupBy([...rule.conditions, ...other.conditions], ({ part, name }) => `${part} ${name}`);
  const fields = [...byField.values()].map((conditions) => {
    const own = conditions.filter((condition) => rule.conditions.includes(condition));
    const theirs = conditions.filter((condition) => !own.includes(condition));
    const values = valuesToTry(conditions).filter((value) => meetsAll(own, value));
    const byFit = groupBy(values, (value) => meetsAll(theirs, value));
    const [first, ...rest] = byFit.get(true) ?? [];
    const ordered = [...(byFit.has(true) ? [first] : []), ...(byFit.get(false) ?? []), ...rest];
    return ordered.map((value): Setting => ({ part: conditions[0].part, name: conditions[0].name, value }));
  });
  const usual = (): Setting[] => fields.flatMap((settings) => settings[0] ?? []);
  yield usual();
  for (let turn = 1; fields.some((settings) => settings.length > turn); turn++) {
    for (const settings of fields) {
      const changed = settings[turn];
      if (changed) yield usual().map((setting) => (setting === settings[0] ? changed : setting));
    }
  }
}
