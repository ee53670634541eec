// The fields of a query, a form or a JSON document, by a dotted name. A name applies to every item of a list.
import { isAscii, isUtf8, transcode } from 'node:buffer';
import { groupBy } from '../../core/group.ts';
import { foldText } from './fold-text.ts';

/** Undefined stands for a value that is not text, a number or a boolean. */
export type Value = string | undefined;

export interface Found {
  /** Every value that some server might take for the field. */
  readonly values: readonly Value[];
  /** Whether the field is there under its exact name, in each item of every list on the way. */
  readonly isComplete: boolean;
}

/**
 * Something that a rule must read, and that servers could read in different ways. The message completes the sentence
 * "…, so it must".
 */
export class Unreadable extends Error {}

const MAX_FORM_FIELDS = 10_000;
const MAX_FIELD_VALUES = 10_000;
const MAX_NAME_CHARACTERS = 1024;

/** An object with more keys than this gets an index, since a rule may look through it for many fields. */
const MAX_SCANNED_KEYS = 16;

/** Each large object's keys, by their folded names. */
const keyIndexes = new WeakMap<object, Map<string, string[]>>();
/** Each document's names, folded. A chat repeats a few of them thousands of times. */
const foldedNames = new WeakMap<object, Map<string, string>>();

export const NOTHING: Found = { values: [], isComplete: false };

/** Gives undefined where `read` meets something unreadable, or nested too deeply. */
export function ifReadable<Result>(read: () => Result): Result | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof Unreadable || error instanceof RangeError) return undefined;
    throw error;
  }
}

export function findInForm(text: string | undefined, name: string): Found {
  if (!text) return NOTHING;
  if (text.split(/[&;]/, MAX_FORM_FIELDS + 1).length > MAX_FORM_FIELDS)
    throw new Unreadable(`have at most ${MAX_FORM_FIELDS} fields`);
  const pairs = [...new URLSearchParams(`&${text}`)];
  // Older servers also split on ";".
  const hidden = text.includes(';')
    ? text.split('&').flatMap((pair) => [...new URLSearchParams(pair.split(';').slice(1).join('&'))])
    : [];
  const wanted = foldName(name);
  const values = [...pairs, ...hidden].flatMap(([key, value]): Value[] => {
    const found = dotted(key);
    if (foldName(found) === wanted) return [value];
    // A field below this one makes it a mapping.
    return found[name.length] === '.' && foldName(found.slice(0, name.length)) === wanted ? [undefined] : [];
  });
  return { values, isComplete: pairs.some(([key]) => `${dotted(key)}.`.startsWith(`${name}.`)) };
}

export function findInJson(document: unknown, name: string): Found {
  const values: Value[] = [];
  let isComplete = true;
  const steps = name.split('.');
  const wanted = steps.map(foldName);
  const fold = cachedFold(document);
  const walk = (node: unknown, depth: number): void => {
    const step = steps[depth];
    if (Array.isArray(node)) {
      isComplete &&= node.length > 0;
      for (const item of node) walk(item, depth);
    } else if (node === null || (step !== undefined && typeof node !== 'object')) {
      isComplete = false;
    } else if (step === undefined) {
      if (values.push(textOf(node)) > MAX_FIELD_VALUES)
        throw new Unreadable(`have at most ${MAX_FIELD_VALUES} values for "${name}"`);
    } else {
      const members = node as Record<string, unknown>;
      isComplete &&= Object.hasOwn(members, step);
      const keys = keyIndexes.has(members) ? undefined : Object.keys(members);
      if (!keys || keys.length > MAX_SCANNED_KEYS)
        for (const key of keysOf(members).get(wanted[depth] as string) ?? []) walk(members[key], depth + 1);
      else for (const key of keys) if (fold(key) === wanted[depth]) walk(members[key], depth + 1);
    }
  };
  walk(document, 0);
  return { values, isComplete };
}

function cachedFold(document: unknown): (name: string) => string {
  if (typeof document !== 'object' || document === null) return foldName;
  const known = foldedNames.get(document) ?? new Map<string, string>();
  foldedNames.set(document, known);
  return (name) => {
    let folded = known.get(name);
    if (folded === undefined) known.set(name, (folded = foldName(name)));
    return folded;
  };
}

/** `bytes` holds one byte a character. */
export function decodeText(bytes: string): string {
  const buffer = Buffer.from(bytes, 'latin1');
  if (isAscii(buffer)) return bytes;
  // On Node 20, this way is a third faster than decoding directly.
  if (isUtf8(buffer)) return transcode(buffer, 'utf8', 'utf16le').toString('utf16le');
  throw new Unreadable('be UTF-8');
}

/** The members of an object that a server might take for `name`. */
export function membersOf(node: unknown, name: string): unknown[] {
  if (typeof node !== 'object' || node === null) return [];
  const members = node as Record<string, unknown>;
  return (keysOf(members).get(foldName(name)) ?? [])
    .filter((key) => foldText(key) === foldText(name) && members[key] !== null)
    .map((key) => members[key]);
}

function keysOf(node: object): Map<string, string[]> {
  const index = keyIndexes.get(node) ?? groupBy(Object.keys(node), foldName);
  keyIndexes.set(node, index);
  return index;
}

function textOf(node: unknown): Value {
  // Beyond this, a number that we read is not the one that the server reads.
  if (typeof node === 'number' && Math.abs(node) > Number.MAX_SAFE_INTEGER) return undefined;
  return typeof node === 'object' ? undefined : String(node);
}

/** items[0][price] and items[][price] are items.price. */
function dotted(key: string): string {
  return key.replace(/\[\d*\]/g, '').replace(/\[([^[\]]*)\]/g, '.$1');
}

/** Go ignores the case of a key, protobuf takes both snake_case and camelCase, and PHP reads a.b as a_b. */
function foldName(name: string): string {
  if (name.length > MAX_NAME_CHARACTERS)
    throw new Unreadable(`name its fields in at most ${MAX_NAME_CHARACTERS} characters`);
  return foldText(name).replace(/[._ -]/g, '');
}
