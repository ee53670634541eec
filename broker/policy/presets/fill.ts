// Puts parameters into a preset's parsed values, so that no parameter can change its structure.
import { OutkeyError } from '../../../core/errors.ts';

const GAP = /\$\{(\w+)\}/;
const MAX_COPIES = 10_000;

export type Values = Readonly<Record<string, unknown>>;

/** A rule whose URL names a list comes once for each item. Any other gap in it must be set, or a condition would vanish. */
export function fillRules(rules: readonly unknown[], values: Values): unknown[] {
  return rules.flatMap((rule) => {
    if (!isMapping(rule)) return [rule];
    if (!applies(rule, values)) return [];
    return bindings(String(rule.allow ?? rule.ask ?? rule.deny), values).map((bound) => fill(rule, bound, 'refuse'));
  });
}

/** A key whose gap is not set is left out. */
export function fillCredentials(credentials: unknown, values: Values): unknown {
  return fill(credentials, values, 'omit');
}

function fill(node: unknown, values: Values, unset: 'refuse' | 'omit'): unknown {
  if (typeof node === 'string') return fillText(node, values, unset);
  if (Array.isArray(node)) {
    // An item that names a list comes once for each of that list's.
    const copies = (item: unknown): unknown[] =>
      (typeof item === 'string' ? bindings(item, values) : [values]).map((bound) => fill(item, bound, unset));
    return node.flatMap(copies).filter((item) => item !== undefined);
  }
  if (!isMapping(node)) return node;
  if (!applies(node, values)) return undefined;
  const entries = Object.entries(node).filter(([key]) => key !== 'if' && key !== 'unless');
  return Object.fromEntries(
    entries.map(([key, value]) => [key, fill(value, values, unset)]).filter(([, value]) => value !== undefined),
  );
}

function fillText(text: string, values: Values, unset: 'refuse' | 'omit'): unknown {
  const names = gapsIn(text);
  const missing = names.find((name) => valueOf(name, values) === undefined);
  if (missing !== undefined && unset === 'omit') return undefined;
  if (missing !== undefined)
    throw invalid(`A rule uses "${missing}", which is not set.`, `Add "if: ${missing}" to that rule.`);
  const [first = ''] = names;
  if (text === `\${${first}}`) return values[first];
  const list = names.find((name) => Array.isArray(values[name]));
  if (list !== undefined)
    throw invalid(`The list "${list}" is used inside other text.`, 'Put that text in a list, to have it repeated.');
  return text.replace(new RegExp(GAP, 'g'), (_, name: string) => String(values[name]));
}

/** `values` with each list that `text` names narrowed to one item, in every combination. None if one is not set. */
function bindings(text: string, values: Values): Values[] {
  return gapsIn(text).reduce(
    (all: Values[], name) => {
      const items: unknown[] = [valueOf(name, values) ?? []].flat();
      if (all.length * items.length > MAX_COPIES)
        throw invalid(`The lists make more than ${MAX_COPIES} rules.`, 'Shorten them.');
      return all.flatMap((bound) => items.map((item) => ({ ...bound, [name]: item })));
    },
    [values],
  );
}

/** `if` and `unless` name parameters, or `name=value` for one that is or holds that value. */
function applies(node: Values, values: Values): boolean {
  const holds = (test: unknown): boolean => {
    const [name = '', wanted] = String(test).split('=');
    const value = valueOf(name, values);
    return wanted === undefined ? value !== undefined && value !== false : [value].flat().includes(wanted);
  };
  return [node.if ?? []].flat().every(holds) && ![node.unless ?? []].flat().some(holds);
}

function gapsIn(text: string): string[] {
  return [...new Set([...text.matchAll(new RegExp(GAP, 'g'))].map(([, name = '']) => name))];
}

function valueOf(name: string, values: Values): unknown {
  if (Object.hasOwn(values, name)) return values[name];
  throw invalid(`"${name}" is not a parameter.`, 'Declare it under "parameters".');
}

function isMapping(node: unknown): node is Values {
  return typeof node === 'object' && node !== null && !Array.isArray(node);
}

function invalid(message: string, fix: string): OutkeyError {
  return new OutkeyError('invalid_policy', message, fix);
}
