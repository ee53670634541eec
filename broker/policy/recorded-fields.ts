// The values that rules ask the audit entry to keep.
import type { Contents } from './contents.ts';
import { findInForm, ifReadable, type Value } from './fields.ts';
import type { Rule } from './model.ts';

const MAX_FIELD_BYTES = 256;
/** Several rules can match one request. */
const MAX_FIELDS = 32;

export function namesToRecord(rules: readonly Rule[]): string[] {
  if (rules.every(({ record }) => record.length === 0)) return [];
  const names = [...new Set(rules.flatMap(({ record }) => record))];
  // Which ones are kept must not depend on which rule names them.
  return names.length > MAX_FIELDS ? names.sort().slice(0, MAX_FIELDS) : names;
}

/** Undefined if the request has none of the fields. */
export function recordedFields(
  names: readonly string[],
  contents: Contents,
  query: string | undefined,
): Record<string, string> | undefined {
  const entries = names.flatMap((name) => {
    const values = [...new Set(valuesOf(name, contents, query))].map((value) => value ?? '(not text)');
    return values.length > 0 ? [[name, truncate(values.join(', '))] as const] : [];
  });
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** The origin may take its value from a body that cannot be read here, so the query's must not stand alone. */
function valuesOf(name: string, contents: Contents, query: string | undefined): readonly Value[] {
  const inBody = ifReadable(() => contents.find({ part: 'body', name }, undefined).values);
  return inBody ?? ['(unreadable body)', ...(ifReadable(() => findInForm(query, name).values) ?? [])];
}

/** `encodeInto` stops before a character that does not fit whole. */
function truncate(text: string): string {
  return text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(MAX_FIELD_BYTES)).read);
}
