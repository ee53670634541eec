// The little that the vendors' mocks share.
import { gunzipSync } from 'node:zlib';

/** A reply that is not a 200 with JSON. */
export class Answer {
  constructor(status, body = '', headers = {}) {
    Object.assign(this, { status, body, headers });
  }
}

export const redirect = (location) => new Answer(302, '', { location });

export const file = (bytes, type = 'application/octet-stream') => new Answer(200, bytes, { 'content-type': type });

export function events(...items) {
  const lines = items.map((item) => `${item.type ? `event: ${item.type}\n` : ''}data: ${JSON.stringify(item)}\n\n`);
  return file(lines.join(''), 'text/event-stream');
}

/**
 * Answers from `routes`, whose keys are "METHOD host/path". A route is a reply, or a function from the request and its
 * fields to one. `refuse` gives the service's answer to a request that lacks its key. HEAD is answered as GET.
 */
export function mock(routes, refuse = () => undefined) {
  return async (request, response) => {
    const url = new URL(request.url, `https://${request.headers.host}`);
    const route = routes[`${request.method.replace('HEAD', 'GET')} ${url.host}${url.pathname}`] ?? new Answer(404);
    const fields = { ...Object.fromEntries(url.searchParams), ...fieldsOf(request) };
    const reply = refuse(request, fields) ?? (typeof route === 'function' ? await route(request, fields) : route);
    const { status, body, headers } = reply instanceof Answer ? reply : new Answer(200, reply);
    const isJson = typeof body === 'object' && !Buffer.isBuffer(body);
    const bytes = Buffer.from(isJson ? JSON.stringify(body) : body);
    const type = isJson && { 'content-type': 'application/json; charset=utf-8' };
    response.writeHead(status, { ...type, 'content-length': bytes.length, ...headers }).end(bytes);
  };
}

/** Returns a `refuse` for a service that takes its key in one header. */
export function requiring(header, value, answer) {
  return ({ headers }) => (headers[header] === value ? undefined : answer);
}

function fieldsOf({ headers: { 'content-type': type = '', 'content-encoding': coding }, body: sent }) {
  const body = coding === 'gzip' ? gunzipSync(sent) : sent;
  if (body.length > 0 && type.includes('json')) return JSON.parse(body);
  return type.includes('urlencoded') ? Object.fromEntries(new URLSearchParams(String(body))) : {};
}
