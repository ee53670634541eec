// Rails, Laravel and Express take the method of a POST from a `_method` field of its body, which no rule would judge.
import { Readable } from 'node:stream';
import { contentCodingsOf, hasFormBody, mediaTypeOf, valuesOf } from '../../http/message.ts';
import type { CancelToken } from '../../net/cancel-token.ts';
import { Refusal } from '../../net/refusal.ts';
import { candidateRulesFor } from '../../policy/decide.ts';
import { closingQuote, isEscapedAt } from '../../policy/json.ts';
import type { Policy, Request } from '../../policy/model.ts';
import type { RequestBody } from './request-body.ts';

/** A body up to this size is checked before anything is sent. A longer one is checked as it passes. */
const READ_FIRST_BYTES = 64 * 1024;
const CONTEXT_CHARACTERS = 64;
const OTHER_METHODS = ['DELETE', 'PUT', 'PATCH', 'GET', 'HEAD', 'OPTIONS'];

/** Takes a body piece by piece, and says whether the field has come. */
type Finder = (piece: string) => boolean;

interface Syntax {
  /** What servers skip in a field's name. It is taken out first, so that no amount of it can hide one. */
  readonly filler: RegExp;
  readonly field: RegExp;
}

/** PHP reads a leading dot as an underscore, and Rack drops brackets. */
const FORM: Syntax = {
  filler: /[ +[\]]|%(20|5b|5d)/gi,
  field: /[&;]([_.]|%5f|%2e)(m|%[46]d)(e|%[46]5)(t|%[57]4)(h|%[46]8)(o|%[46]f)(d|%[46]4)(=|%00)/i,
};
const MULTIPART: Syntax = { filler: /[ \t"'\\[\]]/g, field: /[;:]\s*name(\*=[\w-]*|=)([_.]|%5f)method[;\r\n]/i };
const JSON_NAME = /^(_|\\u005[fF])(m|\\u006[dD])(e|\\u0065)(t|\\u0074)(h|\\u0068)(o|\\u006[fF])(d|\\u0064)$/;

/** Refuses a body that has the field. If it cannot tell yet, it returns a check that the body must be sent through. */
export async function screenMethodField(
  policy: Policy,
  request: Request,
  body: RequestBody,
  cancelToken: CancelToken,
): Promise<((stream: Readable) => Readable) | undefined> {
  const finders = request.method === 'POST' && body.exists ? findersFor(request) : [];
  if (finders.length === 0 || !dependsOnMethod(policy, request)) return undefined;
  if (hasFormBody(request) && contentCodingsOf(request.headers).length > 0) {
    const reason = 'A compressed form could change the method. Send it uncompressed, or with its true Content-Type.';
    throw new Refusal('unsupported_request', reason);
  }
  if (Number(valuesOf(request.headers, 'content-length')[0]) <= READ_FIRST_BYTES)
    await body.readWhole(READ_FIRST_BYTES);
  const hasField: Finder = (piece) => finders.some((finds) => finds(piece));
  if (body.whole !== undefined) {
    if (hasField(body.decoded ?? body.whole)) throw overriding();
    return undefined;
  }
  async function* checked(stream: Readable): AsyncGenerator<Buffer> {
    for await (const chunk of stream.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
      // The origin's connection is dropped, and it never gets the piece that completes the name.
      if (hasField(chunk.toString('latin1'))) cancelToken.cancel(overriding());
      cancelToken.throwIfCancelled();
      yield chunk;
    }
  }
  // Whatever fails the stream also cancels the request.
  return (stream) => Readable.from(checked(stream), { objectMode: false }).on('error', () => {});
}

/** Rack reads a POST without a type as a form. Servers differ on which of several types counts. */
function findersFor(request: Request): Finder[] {
  const types = valuesOf(request.headers, 'content-type').join();
  return [
    ...(mediaTypeOf(request) === '' || /x-www-form-urlencoded/i.test(types) ? [formFinder(FORM)] : []),
    ...(/multipart\//i.test(types) ? [formFinder(MULTIPART)] : []),
    ...(/[/+]json/i.test(types) ? [jsonFinder()] : []),
  ];
}

/** Where the same rules cover every method, the field gains the guest nothing, and a web application may need it. */
function dependsOnMethod(policy: Policy, request: Request): boolean {
  const namesMethods = (method: string): boolean =>
    candidateRulesFor(policy, { ...request, method }).candidates.some((rules) =>
      rules.some(({ pattern }) => pattern.methods),
    );
  return namesMethods('POST') || OTHER_METHODS.some(namesMethods);
}

function formFinder({ filler, field }: Syntax): Finder {
  let context = '&';
  return (piece) => {
    const text = (context + piece).replace(filler, '');
    context = text.slice(-CONTEXT_CHARACTERS);
    return field.test(text);
  };
}

/** Laravel reads the keys of the outermost object. A deeper one may be part of a chat about Laravel, and must pass. */
export function jsonFinder(): Finder {
  let depth = 0;
  let isInString = false;
  let isEscaped = false;
  /** The start of the latest string at that level, as it was written. */
  let name = '';
  return (piece) => {
    for (let at = 0; at < piece.length; at++) {
      const character = piece[at];
      if (isInString) {
        const from: number = isEscaped ? at + 1 : at;
        const quote = closingQuote(piece, from);
        const end = quote === -1 ? piece.length : quote;
        if (depth === 1) name += piece.slice(at, Math.min(end, at + CONTEXT_CHARACTERS - name.length));
        isInString = quote === -1;
        isEscaped = isInString && isEscapedAt(piece, from, end);
        at = end;
      } else if (character === '"') {
        isInString = true;
        name = '';
      } else if (character === '{' || character === '[') depth++;
      else if (character === '}' || character === ']') depth--;
      else if (character === ':' && depth === 1 && JSON_NAME.test(name)) return true;
    }
    return false;
  };
}

function overriding(): Refusal {
  return new Refusal('unsupported_request', 'A _method field could change the method. Send the method itself.');
}
