// AWS services that take every call at one path and name its action in a field or a header, as STS and DynamoDB do.
import { hasFormBody, mediaTypeOf, valuesOf } from '../../http/message.ts';
import { findInForm, Unreadable } from '../fields.ts';
import type { Reader } from './operation.ts';

/** The path of Smithy's RPC v2 protocol. */
const RPC_PATH = /^\/service\/[\w.]+\/operation\/(\w+)$/;

export const aws: Reader = {
  needs: (request) => (hasFormBody(request) ? 'body' : 'nothing'),
  read(request, document) {
    const inPath = RPC_PATH.exec(request.path)?.slice(1) ?? [];
    const form = hasFormBody(request) ? document().form : undefined;
    const inFields = [request.query, form].flatMap((text) =>
      ['Action', 'Operation'].flatMap((name) => findInForm(text, name).values),
    );
    const inHeaders = valuesOf(request.headers, 'x-amz-target').map((target) => /^[\w.]+\.(\w+)$/.exec(target)?.[1]);
    const actions = [...inPath, ...inFields, ...inHeaders];
    // At any other path, the path says what is done, and an action beside it would be a decoy.
    const isRpc = inPath.length > 0 || request.path === '/';
    // A server may also read a form that is labelled as something else.
    const isTyped = inPath.length + inHeaders.length > 0 && /json|cbor/.test(mediaTypeOf(request));
    const isPlain = isTyped || request.method === 'GET' || hasFormBody(request);
    if (isRpc && isPlain && actions.length > 0 && actions.every((action) => /^\w+$/.test(action ?? ''))) {
      return actions.map((action) => ({ text: String(action) }));
    }
    throw new Unreadable('name its AWS action in the Action field or X-Amz-Target, at the path /');
  },
};
