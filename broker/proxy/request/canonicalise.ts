// Reduces a request to one meaning, or refuses it.
import { METHODS } from 'node:http';
import {
  DEFAULT_PORTS,
  endToEnd,
  type Origin,
  type RequestHead,
  type Scheme,
  type Target,
  tokensOf,
  valuesOf,
  without,
} from '../../http/message.ts';
import { parseAuthority } from '../../net/host.ts';
import { Refusal } from '../../net/refusal.ts';
import { checkProxyToken } from '../connection/proxy-token.ts';
import type { GuestRequest, Route } from '../downstream.ts';
import { MAX_HEAD_BYTES, MAX_HEADERS, MAX_PATH_BYTES } from '../bounds.ts';

export interface CanonicalRequest {
  readonly target: Target;
  /** The head without Host, Expect and the hop-by-hop fields. */
  readonly head: RequestHead;
  /** The request may need trailers, or to stream both ways at once. */
  readonly wantsHttp2: boolean;
  readonly expectsContinue: boolean;
}

const REQUEST_TARGET = /^(?:(https?):\/\/([^/?#]*))?(\/[^?#]*)?(?:\?([^#]*))?$/i;

/** With these headers, some servers act on another method, path or host than the one judged. */
const OVERRIDE =
  /^x[-_](http[-_]method([-_]override)?|method[-_]override|(original|rewrite)[-_]url|forwarded[-_]host)$/;

/**
 * The override parameters of Rails, Laravel and Express, of Google, and of Salesforce. PHP skips spaces and reads a dot
 * as an underscore.
 */
const OVERRIDE_PARAMETER = /^( *[_.]method(\0.*)?|\$httpMethod|\$httpHeaders|_HttpMethod|x-http-method-override)$/i;

export function canonicalise(request: GuestRequest, route: Route, canUpgrade: boolean): CanonicalRequest {
  if ('proxyToken' in route) checkProxyToken(request.headers, route.proxyToken);
  const { method, version, headers, body } = request;
  const [whole, scheme, authority, written, query] = REQUEST_TARGET.exec(request.url) ?? [];
  if (!whole || (written ?? authority) === undefined || /[^!-~\x80-\xff]/.test(whole)) {
    throw new Refusal('malformed_request', 'The request target must be a path or an http(s) URL, with no fragment.');
  }
  const path = written ?? '/';
  const headBytes = headers.reduce((sum, { name, value }) => sum + name.length + value.length, whole.length);
  if (path.length > MAX_PATH_BYTES || headers.length > MAX_HEADERS || headBytes > MAX_HEAD_BYTES) {
    throw new Refusal(
      'request_too_large',
      `The limits are ${MAX_PATH_BYTES} bytes of path, and ${MAX_HEADERS} headers in ${MAX_HEAD_BYTES / 1024} KiB.`,
    );
  }
  const fromUrl = scheme === undefined ? undefined : originOf(scheme.toLowerCase() as Scheme, authority ?? '');
  const origin = agreedOrigin(route, fromUrl, valuesOf(headers, 'host'));
  checkSupported(request, canUpgrade);
  if (
    query &&
    [...new URLSearchParams(query.replaceAll(';', '&')).keys()].some((name) => OVERRIDE_PARAMETER.test(name))
  ) {
    throw new Refusal('unsupported_request', 'A query parameter could change the method. Send the method itself.');
  }
  const has = (name: string): boolean => valuesOf(headers, name).length > 0;
  return {
    target: { method, scheme: origin.scheme, host: origin.host, port: origin.port, path, isWebSocket: canUpgrade },
    head: { headers: without(endToEnd(headers), 'host', 'expect'), path, query },
    wantsHttp2:
      version === '2' &&
      (tokensOf(headers, 'te').includes('trailers') || (body !== undefined && !has('content-length'))),
    expectsContinue: has('expect') && version !== '1.0',
  };
}

/** The connection, the URL and the Host header may each name the origin. All that do must name the same. */
function agreedOrigin(route: Route, fromUrl: Origin | undefined, hostHeaders: readonly string[]): Origin {
  const bound = 'proxyToken' in route ? fromUrl : route;
  if (!bound) throw new Refusal('malformed_request', 'This is a proxy: send CONNECT, or a request with a whole URL.');
  const [hostHeader] = hostHeaders;
  if (hostHeader === undefined || hostHeaders.length > 1) {
    throw new Refusal('invalid_host', 'The request must have exactly one Host header.');
  }
  const origin = originOf(bound.scheme, hostHeader, bound.port);
  for (const other of [bound, fromUrl ?? bound]) {
    const host = other.host ?? origin.host;
    if (host === origin.host && other.port === origin.port && other.scheme === origin.scheme) continue;
    const reason = `Host names ${origin.host}:${origin.port}, but the request is for ${other.scheme}://${host}:${other.port}.`;
    throw new Refusal('host_mismatch', `${reason} They must agree.`);
  }
  return origin;
}

function originOf(scheme: Scheme, authority: string, defaultPort = DEFAULT_PORTS[scheme]): Origin {
  const named = parseAuthority(authority);
  if (named) return { scheme, host: named.host, port: named.port ?? defaultPort };
  throw new Refusal('invalid_host', 'The host must be a plain DNS name or an address in its usual form.');
}

function checkSupported({ method, version, headers, body }: GuestRequest, canUpgrade: boolean): void {
  const refuse = (reason: string): never => {
    throw new Refusal('unsupported_request', reason);
  };
  if (!['1.0', '1.1', '2'].includes(version)) refuse('Only HTTP/1.0, HTTP/1.1 and, over TLS, HTTP/2 are carried.');
  // HTTP/2 takes any word, and a server might read "delete" as the DELETE that a rule denies.
  if (!METHODS.includes(method)) refuse('The method is not a standard one.');
  // An offer of h2c may be ignored, and the client then carries on in HTTP/1.1.
  const upgrades = tokensOf(headers, 'upgrade').filter((protocol) => protocol !== 'h2c');
  if (upgrades.length > 0 && !(canUpgrade && method === 'GET' && !body)) {
    refuse('The only upgrade that is carried is a GET for a WebSocket, with no body.');
  }
  if (tokensOf(headers, 'transfer-encoding').some((coding) => coding !== 'chunked')) {
    refuse('The only Transfer-Encoding that is carried is chunked.');
  }
  if (tokensOf(headers, 'expect').some((expectation) => expectation !== '100-continue')) {
    refuse('The only Expect that is understood is 100-continue.');
  }
  const override = headers.find(({ name }) => OVERRIDE.test(name));
  if (override) refuse(`The ${override.name} header could change what the request does. Send it without.`);
}
