// The slots in a request's body: a JSON member and a form field.
import { type Node, parseTree } from 'jsonc-parser';
import { hasFormBody, mediaTypeOf, type RequestHead } from '../http/message.ts';
import type { Injector } from './injector.ts';
import { queryInjector } from './url.ts';

export interface JsonInjection {
  readonly kind: 'json';
  /** The name of a member of the top-level object. */
  readonly name: string;
}

/** The text is edited in place, since parsing and writing it again would change numbers and spacing. */
export function jsonInjector({ name }: JsonInjection): Injector {
  const readsBody = (head: RequestHead): boolean => /^application\/([\w.-]+\+)?json$/.test(mediaTypeOf(head));
  const objectIn = (head: RequestHead): Node | undefined => {
    const tree = readsBody(head) && head.body ? parseStrictly(head.body) : undefined;
    return tree?.type === 'object' ? tree : undefined;
  };
  // Servers differ on which of two equal names counts, and Go servers ignore letter case.
  const slotsIn = (object: Node | undefined): Node[] =>
    (object?.children ?? []).flatMap(({ children: [key, value] = [] }) =>
      value && foldName(String(key?.value)) === foldName(name) ? value : [],
    );
  const onWire = (value: string): string => JSON.stringify(value).slice(1, -1);
  return {
    slot: `the JSON field "${name}"`,
    readsBody,
    presented: (head) =>
      slotsIn(objectIn(head)).map(({ type, value }) =>
        type === 'null' ? '' : String(type === 'string' ? value : type),
      ),
    isUsed: (head) => slotsIn(objectIn(head)).length > 0,
    fill(head, value) {
      const object = objectIn(head);
      if (!object || head.body === undefined) return head;
      const literal = `"${Buffer.from(onWire(value)).toString('latin1')}"`;
      const member = `"${name}":${literal}${object.children?.length ? ',' : ''}`;
      const slots = slotsIn(object);
      const edits =
        slots.length > 0
          ? slots.map((slot) => ({ ...slot, text: literal }))
          : [{ offset: object.offset + 1, length: 0, text: member }];
      let [body, from] = ['', 0];
      for (const { offset, length, text } of edits) {
        body += head.body.slice(from, offset) + text;
        from = offset + length;
      }
      return { ...head, body: body + head.body.slice(from) };
    },
    onWire,
  };
}

/** Throws a SyntaxError for anything but plain JSON, where a lenient server might find a key that we cannot. */
function parseStrictly(text: string): Node | undefined {
  JSON.parse(text);
  try {
    return parseTree(text);
  } catch (cause) {
    throw new SyntaxError('The JSON is nested too deeply.', { cause });
  }
}

/** A name holds one byte a character where it was written out, and Unicode text where it was escaped. */
function foldName(name: string): string {
  return Buffer.from(name, /[^\0-\xff]/.test(name) ? 'utf8' : 'latin1')
    .toString()
    .toUpperCase()
    .toLowerCase();
}

export interface FormInjection {
  readonly kind: 'form';
  readonly name: string;
}

/** A form is written as a query is. The other fields keep their bytes and their order. */
export function formInjector({ name }: FormInjection): Injector {
  const query = queryInjector({ kind: 'query', name });
  const asQuery = (head: RequestHead): RequestHead => ({ ...head, query: hasFormBody(head) ? head.body : undefined });
  return {
    slot: `the form field "${name}"`,
    readsBody: hasFormBody,
    presented: (head) => query.presented(asQuery(head)),
    isUsed: (head) => query.isUsed(asQuery(head)),
    fill: (head, value) => (hasFormBody(head) ? { ...head, body: query.fill(asQuery(head), value).query } : head),
    onWire: query.onWire,
  };
}
