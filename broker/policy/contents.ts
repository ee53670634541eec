// What rules can ask of a request beyond its method and URL. Each part is parsed when it is first asked for.
import { isUtf8 } from 'node:buffer';
import { hasFormBody } from '../http/message.ts';
import { type Document, readDocument } from './body.ts';
import { findInForm, findInJson, type Found, NOTHING } from './fields.ts';
import type { Field, Protocol, Request } from './model.ts';
import type { Operation } from './operations/operation.ts';
import { PROTOCOLS } from './operations/protocols.ts';

/** Both methods throw `Unreadable`. */
export interface Contents {
  find(field: Field, operation: Operation | undefined): Found;
  /** Returns none if the request is plainly not of this protocol. */
  operations(protocol: Protocol): readonly Operation[];
}

/** The contents of a request that is at hand, and so has a whole body to show. */
export interface OwnContents extends Contents {
  document(): Document;
}

export function contentsOf(request: Request): OwnContents {
  let parsed: Document | undefined;
  const document = (): Document => (parsed ??= readDocument(request));
  const fields = new Map<string, Found>();
  const operations = new Map<Protocol, Operation[]>();
  return {
    document,
    find({ part, name }, operation) {
      if (part === 'arguments') return findInJson(operation?.arguments ?? null, name);
      const found = fields.get(`${part} ${name}`) ?? FINDERS[part](request, name, document);
      fields.set(`${part} ${name}`, found);
      return found;
    },
    operations(protocol) {
      const found =
        operations.get(protocol) ?? PROTOCOLS[protocol].read(request, document).map((each) => ({ protocol, ...each }));
      operations.set(protocol, found);
      return found;
    },
  };
}

type Finder = (request: Request, name: string, document: () => Document) => Found;

/** Many frameworks merge the query with the body, so a value in the one is also a value in the other. */
const FINDERS: Record<Exclude<Field['part'], 'arguments'>, Finder> = {
  headers({ headers }, name) {
    const found = headers.filter((header) => header.name.replaceAll('_', '-') === name.replaceAll('_', '-'));
    return {
      values: found.map(({ value }) => headerText(value)),
      isComplete: found.some((header) => header.name === name),
    };
  },
  query: (request, name, document) =>
    merge(findInForm(request.query, name), hasFormBody(request) ? findInForm(document().form, name) : NOTHING),
  body(request, name, document) {
    const { json = null, form } = document();
    return merge(form === undefined ? findInJson(json, name) : findInForm(form, name), findInForm(request.query, name));
  },
};

/** Most clients send a header in UTF-8, and Python's in Latin-1. */
export function headerText(value: string): string {
  const bytes = Buffer.from(value, 'latin1');
  return isUtf8(bytes) ? bytes.toString() : value;
}

function merge(proper: Found, elsewhere: Found): Found {
  return { ...proper, values: [...proper.values, ...elsewhere.values] };
}
