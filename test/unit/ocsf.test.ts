import fc from 'fast-check';
import { expect, test } from 'vitest';
import { toOcsf } from '../../broker/audit/export/ocsf.ts';

/** This is the pattern of `hostname_t`, from dictionary.json in OCSF 1.3.0 (github.com/ocsf/ocsf-schema). */
const HOSTNAME_T =
  /^(([a-zA-Z0-9]|[a-zA-Z0-9][a-zA-Z0-9-]*[a-zA-Z0-9])\.)*([A-Za-z0-9]|[A-Za-z0-9][A-Za-z0-9-]*[A-Za-z0-9])$/;

const eventFor = (kind, host) => toOcsf({ kind, host, time: '2026-01-01T00:00:00Z', sandbox: 'sb-1', method: 'GET' });

function expectValid(host) {
  const [dns, request, connection] = ['dns', 'request', 'connection'].map((kind) => eventFor(kind, host));
  const holders = [dns.query, request.dst_endpoint, request.http_request.url, connection.dst_endpoint];
  const hostname = HOSTNAME_T.test(host) ? host : undefined;
  expect(holders.map((holder) => holder?.hostname)).toEqual(holders.map(() => hostname));
  // The schema requires a query to have a host name.
  expect('query' in dns).toBe(hostname !== undefined);
  expect([dns, request, connection].map(({ unmapped }) => unmapped.host)).toEqual([host, host, host]);
}

test.for([
  'api.example.test',
  'xn--bcher-kva.test',
  '192.0.2.1',
  '_http._tcp.example.test',
  '[2001:db8::1]',
  'a.test.',
])('%s is a `hostname` only if the schema takes it, and is kept either way', expectValid);

test('the same holds for any name', () => {
  const names = fc.string({ unit: fc.constantFrom(...'aaZ0--.._\n\u212a'), maxLength: 8 });
  fc.assert(fc.property(names, expectValid), { numRuns: 2000, seed: 1 });
});
