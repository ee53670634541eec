// A summary from the roll-ups equals one from a scan, however the log came to be indexed.
import { appendFileSync, mkdirSync, rmSync } from 'node:fs';
import fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { fileOf } from '../../broker/audit/files.ts';
import { TRAFFIC } from '../../broker/audit/query/entry.ts';
import { AuditLog } from '../../broker/audit/query/log.ts';
import { createTestHome } from '../support/home.ts';

const START = Date.parse('2026-03-01');
const GRAINS_MS = [1, 300_000, 3_600_000, 86_400_000];
const oneOf = fc.constantFrom;

/** Times fall on the edges of each grain, just beside them, and between them. */
const time = fc
  .tuple(oneOf(...GRAINS_MS), fc.nat(30), oneOf(-1, 0, 1, 77_777))
  .map(([grain, steps, off]) => START + ((grain * steps) % (4 * 86_400_000)) + off);
const chain = oneOf('a', 'b', 'c');

const first = fc.record({
  type: oneOf('start', 'start', 'start', 'refusal', 'suppressed', 'dns'),
  tenant: oneOf('default', 'other'),
  sandbox: oneOf('sb-1', 'sb-2', 'sb-3'),
  subject: oneOf(undefined, 'ada'),
  method: oneOf('GET', 'POST', null),
  host: oneOf('a.test', 'b.test', null),
  path: oneOf('/x', '/y'),
  secret: oneOf(null, 'key'),
  effect: oneOf(undefined, undefined, 'read', 'write'),
  quiet: oneOf(undefined, undefined, true),
  findings: oneOf(undefined, undefined, ['foreign_key']),
});
const end = oneOf(
  { status: 200, bytesSent: 3, bytesReceived: 5 },
  { status: 200, model: 'large', inputTokens: 11, outputTokens: 2 },
  { status: 200, operations: ['graphql query me'], findings: ['echoed_secret'] },
  { status: 101 },
  { status: 422 },
  { status: 500 },
  { status: 502, error: 'upstream_unreachable' },
  { status: 403, error: 'address_refused', verdict: 'deny' },
);

/** Each record has a chain and a round, so an end may come before its start, twice or never. */
const place = fc.record({ chain, round: fc.nat(2) });
const entry = fc.record({ time, first, place, ends: fc.array(fc.record({ end, place }), { maxLength: 2 }) });
const filter = fc.record({
  tenant: oneOf(null, 'default'),
  hidesQuiet: fc.boolean(),
  since: fc.option(time, { nil: undefined, freq: 3 }),
  until: fc.option(time, { nil: undefined, freq: 2 }),
});
const rounds = fc.array(fc.record({ filter, deleted: fc.option(chain, { freq: 2 }) }), { minLength: 3, maxLength: 3 });

const VERDICTS = {
  start: { verdict: 'allow' },
  refusal: { verdict: 'deny', error: 'denied_by_rule' },
  suppressed: { verdict: 'deny', counts: { denied_by_rule: 40, dns_query: 2 } },
};

function recordsOf(made, requestId) {
  const common = { v: 1, requestId, time: new Date(made.time).toISOString(), tenant: made.first.tenant };
  const ends = made.first.type === 'start' ? made.ends : [];
  return [
    { ...made.place, record: { ...common, ...made.first, ...VERDICTS[made.first.type] } },
    ...ends.map((each) => ({ ...each.place, record: { ...common, type: 'end', ...each.end } })),
  ];
}

test('the roll-ups give the answers of a scan', () => {
  vi.useFakeTimers({ toFake: ['Date'], now: START + 5 * 86_400_000 });
  const home = createTestHome();
  onTestFinished(() => (vi.useRealTimers(), home.remove()));
  const log = new AuditLog(home);
  let counted = 0;
  const property = fc.property(fc.array(entry, { minLength: 20, maxLength: 60 }), rounds, (entries, steps) => {
    rmSync(home.audit, { recursive: true, force: true });
    mkdirSync(home.audit);
    log.refresh();
    const records = entries.flatMap((made, at) => recordsOf(made, `request-${at}`));
    for (const [round, step] of steps.entries()) {
      if (step.deleted) rmSync(fileOf(home.audit, step.deleted), { force: true });
      log.refresh();
      for (const each of records.filter((record) => record.round === round))
        appendFileSync(fileOf(home.audit, each.chain), `${JSON.stringify(each.record)}\n`);
      log.refresh();
      const summary = log.summary(step.filter);
      // The roll-ups do not know kinds, so naming even the usual ones makes a scan.
      expect(summary).toEqual(log.summary({ ...step.filter, kinds: TRAFFIC }));
      const listed = [...log.entries(step.filter)];
      expect(summary.totals.requests).toBe(listed.reduce((sum, { counts }) => sum + (counts ? 40 : 1), 0));
      counted += listed.length;
    }
  });
  fc.assert(property, { seed: 26, numRuns: 30 });
  log.close();
  expect(counted).toBeGreaterThan(300);
});
