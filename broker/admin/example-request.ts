// The request that a person asks about. The API and `policy explain` both build it here, and so judge the same one.
import { invalidInput } from '../../core/errors.ts';
import { fromRawHeaders, tokensOf, valuesOf } from '../http/message.ts';
import { requestsOf } from '../policy/examples.ts';
import type { Request } from '../policy/model.ts';
import { decompress } from '../proxy/request/decompress.ts';
import type { ExampleRequest } from './views.ts';

export async function requestFor(
  example: Omit<ExampleRequest, 'body'> & { body?: string | Buffer | undefined },
): Promise<Request> {
  const { method = '', url, body, git, websocket } = example;
  if (git !== undefined && body !== undefined)
    throw invalidInput('A git operation makes its own body.', 'Leave the body out.');
  const headers = fromRawHeaders(
    Object.entries(example.headers ?? {}).flatMap(([name, values]) =>
      [values].flat().flatMap((value) => [name, Buffer.from(value.trim()).toString('latin1')]),
    ),
  );
  const [request, other] = requestsOf({
    text: git === undefined ? `${method} ${url}`.trim() : url.replace(/\/$/, ''),
    body,
    git,
    websocket: websocket === true || tokensOf(headers, 'upgrade').includes('websocket'),
  });
  if (!request || other) throw invalidInput('A request has one method.', 'Name only one.');
  const guessed = valuesOf(headers, 'content-type').length > 0 ? [] : request.headers;
  const whole = { ...request, headers: [...guessed, ...headers] };
  // A body that does not decode is denied as compressed, by any rule that reads it.
  return { ...whole, decodedBody: await decompress(whole, whole.body ?? '').catch(() => undefined) };
}
