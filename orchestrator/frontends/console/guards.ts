// What a request must be before the console's listener looks at its token, and what a reply tells the browser.
import type { IncomingMessage } from 'node:http';
import { OutkeyError } from '../../../core/errors.ts';

const CONTENT_POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  // xterm.js writes its colours into style elements. No style can load anything from elsewhere.
  "style-src 'self' 'unsafe-inline'",
  "img-src 'self'",
  "font-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // With no policy allowed, the browser refuses to turn any string into markup.
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
];

export const REPLY_HEADERS = new Map([
  ['content-security-policy', CONTENT_POLICY.join('; ')],
  ['cross-origin-opener-policy', 'same-origin'],
  ['cross-origin-resource-policy', 'same-origin'],
  ['x-frame-options', 'DENY'],
  ['x-content-type-options', 'nosniff'],
  ['referrer-policy', 'same-origin'],
  ['cache-control', 'no-store'],
]);

/** A page that rebinds its own name to loopback still sends that name. */
export function requireOwnHost(
  { headers }: IncomingMessage,
  own: URL,
  { orLocalhost }: { orLocalhost: boolean },
): void {
  const port = own.port && `:${own.port}`;
  if (headers.host === own.host || (orLocalhost && headers.host === `localhost${port}`)) return;
  throw new OutkeyError('permission_denied', 'The console does not answer to this host name.', `Use ${own.origin}.`);
}

/** To a browser, a guest's page on another port of this host is the same site, so only the same origin will do. */
export function requireOwnPage({ headers }: IncomingMessage, own: URL): void {
  const origin = `${own.protocol}//${headers.host}`;
  if ((headers.origin ?? origin) === origin && (headers['sec-fetch-site'] ?? 'same-origin') === 'same-origin') return;
  throw new OutkeyError('permission_denied', "Only the console's own page may call it.", 'Use the API: docs/api.md.');
}

/** `allowed` has lines such as `GET /v1/policies/:name`. A parameter is one plain segment, so no other spelling gets through. */
export function requireConsoleRoute(route: string, allowed: readonly string[]): void {
  const patternOf = (line: string): RegExp =>
    new RegExp(`^${line.replace(/:\w+/g, String.raw`(?!\.\.?(/|$))[\w.-]+`)}$`);
  if (allowed.some((line) => patternOf(line).test(route))) return;
  throw new OutkeyError('permission_denied', 'The console has no use for this route.', 'Use the API: docs/api.md.');
}

export function bearerOf({ headers }: IncomingMessage): string {
  return /^Bearer (\S+)$/.exec(headers.authorization ?? '')?.[1] ?? '';
}
