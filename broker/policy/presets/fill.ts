// Puts parameters into a preset's parsed values, so that no parameter can change its structure.
import { invalidPolicy } from '../../../core/errors.ts';
import { isMapping } from '../../../core/yaml-schema.ts';

const PARAMETER_REFERENCE = /\$\{(\w+)(:escaped)?\}/g;
const MAX_COPIES = 10_000;

export type Values = Readonly<Record<string, unknown>>;

type WhenUnset = 'refuse' | 'omit';

/**
 * A rule is repeated for each item of a list that its URL names, its own `each` included. Any other parameter in the
 * rule must be set, or a condition would vanish.
 */
export function fillRule({ each, ...rule }: Values, values: Values): Values[] {
  if (!applies(rule, values)) return [];
  const all = each === undefined ? values : { ...values, each: fill([each].flat(), values, 'refuse') };
  return bindings(urlIn(rule), all).map((bound) => fill(rule, bound, 'refuse') as Values);
}

/** A key whose parameter is not set is left out. Returns undefined if the whole credential is left out. */
export function fillCredential(credential: Values, values: Values): Values | undefined {
  return fill(credential, values, 'omit') as Values | undefined;
}

/** The parameters that can reach a rule's URL. */
export function parametersInUrl(rule: Values): string[] {
  return parametersIn(urlIn(rule) + JSON.stringify(rule.each ?? ''));
}

function fill(node: unknown, values: Values, unset: WhenUnset): unknown {
  if (typeof node === 'string') return fillText(node, values, unset);
  if (Array.isArray(node)) {
    // An item that names a list is repeated for each item of that list.
    const copies = (item: unknown): unknown[] =>
      (typeof item === 'string' ? bindings(item, values) : [values]).flatMap((bound) => fill(item, bound, unset));
    return node.flatMap(copies).filter((item) => item !== undefined);
  }
  if (!isMapping(node)) return node;
  if (!applies(node, values)) return undefined;
  const entries = Object.entries(node).filter(([key]) => key !== 'if' && key !== 'unless');
  // Only a mapping can hold an `if`, so `then` lets text or a list have one.
  const isWrapper = entries.length === 1 && entries[0]?.[0] === 'then' && Object.keys(node).length > 1;
  if (isWrapper) return fill(node.then, values, unset);
  return Object.fromEntries(
    entries.map(([key, value]) => [key, fill(value, values, unset)]).filter(([, value]) => value !== undefined),
  );
}

function fillText(text: string, values: Values, unset: WhenUnset): unknown {
  const names = parametersIn(text);
  const missing = names.find((name) => valueOf(name, values) === undefined);
  if (missing !== undefined && unset === 'omit') return undefined;
  if (missing !== undefined)
    throw invalidPolicy(`A rule uses "${missing}", which is not set.`, `Add "if: ${missing}" to that rule.`);
  const whole = names.find((name) => text === `\${${name}}`);
  if (whole !== undefined) return values[whole];
  const list = names.find((name) => Array.isArray(values[name]));
  if (list !== undefined)
    throw invalidPolicy(
      `The list "${list}" is used inside other text.`,
      'Put that text in a list, to have it repeated.',
    );
  return text.replace(PARAMETER_REFERENCE, (_, name: string, isEscaped: unknown) =>
    isEscaped ? encodeURIComponent(String(values[name])) : String(values[name]),
  );
}

/**
 * Returns copies of `values` in which each list that `text` names is narrowed to one item, in every combination.
 * Returns none if a list is not set.
 */
function bindings(text: string, values: Values): Values[] {
  return parametersIn(text).reduce(
    (all: Values[], name) => {
      const items: unknown[] = [valueOf(name, values) ?? []].flat();
      if (all.length * items.length > MAX_COPIES)
        throw invalidPolicy(`The lists make more than ${MAX_COPIES} rules.`, 'Shorten them.');
      return all.flatMap((bound) => items.map((item) => ({ ...bound, [name]: item })));
    },
    [values],
  );
}

/** `if` and `unless` name a parameter that is set, or `name=value` for one that is or holds that value. `|` is "or". */
function applies(node: Values, values: Values): boolean {
  const isMet = (test: string): boolean => {
    const [name = '', wanted] = test.trim().split(/=(.*)/s);
    const value = valueOf(name, values);
    if (value === undefined) return false;
    return wanted === undefined ? value !== false : [value].flat().map(String).includes(wanted);
  };
  const results = (tests: unknown): boolean[] =>
    [tests ?? []].flat().map((test) => String(test).split('|').map(isMet).includes(true));
  const [required, excluded] = [results(node.if), results(node.unless)];
  return !required.includes(false) && !excluded.includes(true);
}

function urlIn(rule: Values): string {
  return String(rule.allow ?? rule.ask ?? rule.deny);
}

function parametersIn(text: string): string[] {
  return [...new Set([...text.matchAll(PARAMETER_REFERENCE)].map(([, name = '']) => name))];
}

function valueOf(name: string, values: Values): unknown {
  if (Object.hasOwn(values, name)) return values[name];
  throw invalidPolicy(`"${name}" is not a parameter.`, 'Declare it under "parameters".');
}
