// The fields of a query, a form or a JSON document, by a dotted name. Lists are looked through.
import { visit } from 'jsonc-parser';
import type { Found, Value } from './contents.ts';
import { foldText } from './glob.ts';

/** Something that a rule must read, and that servers could read in different ways. It finishes "…, so it must". */
export class Unreadable extends Error {}

export const NOTHING: Found = { values: [], isComplete: false };

export function findInForm(text: string | undefined, name: string): Found {
  if (!text) return NOTHING;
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
  const walk = (node: unknown, steps: readonly string[]): void => {
    const [step, ...rest] = steps;
    if (Array.isArray(node)) {
      isComplete &&= node.length > 0;
      for (const item of node) walk(item, steps);
    } else if (node === null || (step !== undefined && typeof node !== 'object')) {
      isComplete = false;
    } else if (step === undefined) {
      values.push(textOf(node));
    } else {
      isComplete &&= Object.hasOwn(node as object, step);
      const wanted = foldName(step);
      for (const [key, child] of Object.entries(node as object)) if (foldName(key) === wanted) walk(child, rest);
    }
  };
  walk(document, name.split('.'));
  return { values, isComplete };
}

/** `bytes` holds one byte a character. */
export function parseJson(bytes: string): unknown {
  const objects: Set<string>[] = [];
  try {
    const text = decodeText(bytes);
    const document: unknown = JSON.parse(text);
    visit(text, {
      onObjectBegin: () => void objects.push(new Set()),
      onObjectEnd: () => void objects.pop(),
      onObjectProperty(key) {
        const keys = objects.at(-1);
        if (keys?.has(key)) throw new Unreadable('have no duplicate JSON keys');
        keys?.add(key);
      },
    });
    return document;
  } catch (error) {
    throw error instanceof Unreadable ? error : new Unreadable('be plain JSON that is not deeply nested');
  }
}

export function decodeText(bytes: string): string {
  try {
    return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(Buffer.from(bytes, 'latin1'));
  } catch {
    throw new Unreadable('be UTF-8');
  }
}

/** The members of an object that a server might take for `name`. */
export function membersOf(node: unknown, name: string): unknown[] {
  if (typeof node !== 'object' || node === null) return [];
  return Object.entries(node).flatMap(([key, value]) =>
    foldText(key) === foldText(name) && value !== null ? [value] : [],
  );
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
  return foldText(name).replace(/[._ -]/g, '');
}
