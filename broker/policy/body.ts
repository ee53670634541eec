import { contentCodingsOf, hasFormBody, mediaTypeOf, type RequestHead, tokensOf, valuesOf } from '../http/message.ts';
import { decodeText, Unreadable } from './fields.ts';
import { parseUnambiguousJson } from './json.ts';

const JSON_TYPE = /^application\/([\w.-]+\+json|json|x-amz-json-1\.[01])$/;

/** At most one of the two fields is set. */
export interface Document {
  readonly json?: unknown;
  readonly form?: string;
}

/** Parses a body, if there is only one way in which its server could read it. */
export function readDocument(request: RequestHead): Document {
  const bytes = plainBody(request);
  if (bytes === '') return {};
  const type = mediaTypeOf(request);
  if (JSON_TYPE.test(type)) return { json: parseUnambiguousJson(bytes) };
  // Many servers read JSON whatever it is labelled.
  const form = hasFormBody(request) ? decodeText(bytes) : undefined;
  if (form !== undefined && !/^\s*[[{]/.test(form)) {
    if (/(^|[&;])([_. +]|%5f|%2e|%20)(m|%6d)(e|%65)(t|%74)(h|%68)(o|%6f)(d|%64)=/i.test(form))
      throw new Unreadable('have no _method field');
    return { form };
  }
  throw new Unreadable('have a body that is JSON or a URL-encoded form, with the Content-Type that says so');
}

export function plainBody({ headers, body = '', decodedBody }: RequestHead): string {
  if (body === '') return body;
  if (decodedBody === undefined && contentCodingsOf(headers).length > 0)
    throw new Unreadable('not be compressed, unless it is JSON in gzip, deflate or zstd');
  if (tokensOf(headers, 'content-type').length > 1) throw new Unreadable('have one Content-Type');
  if (/charset\s*=(?!\s*"?(utf-?8|us-ascii)\b)/i.test(valuesOf(headers, 'content-type').join()))
    throw new Unreadable('be UTF-8');
  return decodedBody ?? body;
}

export function hasJsonBody(request: RequestHead): boolean {
  return JSON_TYPE.test(mediaTypeOf(request));
}
