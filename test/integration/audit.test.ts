// A reviewer's questions, asked of what a real broker wrote.
import { once } from 'node:events';
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { childrenOf, startBroker } from '../support/broker.ts';
import { eventually } from '../support/eventually.ts';
import { startOrigin } from '../support/origin.ts';
import { API, KEY, startStage } from '../support/stage.ts';

let stage;
const audit = async (...args) => (await stage.home.run(['audit', ...args])).stdout;
const paths = async (...flags) => (await stage.home.auditEntries(...flags)).map(({ path }) => path);
const configure = (settings, hosts) =>
  stage.home.write('config.yaml', {
    upstream: { hosts: { 'api.example.test': stage.origin.address, ...hosts }, ca: 'origin.pem' },
    audit: settings,
  });

beforeAll(async () => {
  stage = await startStage();
  const { broker, origin } = stage;
  origin.handler = ({ url, headers }, response) =>
    response
      .setHeader('x-request-id', url === '/echo' ? KEY : 'req_123')
      .end(url === '/echo' ? headers.authorization : 'four');
  await broker.curl(`${API}/read?token=private`);
  await broker.curl('-d', 'private', `${API}/write`);
  await broker.curl('--json', '{"query":"{ viewer(private: 1) }"}', `${API}/graphql`);
  await broker.curl(`${API}/echo`);
  await broker.curl('--oauth2-bearer', 'private', `${API}/foreign`);
  await broker.curl('-u', `x:${broker.env.KEY}`, 'https://elsewhere.test/astray');
  const socket = await broker.tunnel('elsewhere.test:80');
  socket.end(Buffer.from("GET /;=cmd|'x'!A1\" HTTP/1.0\r\nHost: elsewhere.test\r\n\r\n", 'latin1'));
  await once(socket.resume(), 'close');
  await once((await broker.tunnel('elsewhere.test:22')).end('\0').resume(), 'close');
});
afterAll(() => stage.close());

test('C6: an entry says what was found, what was done, with what, and how much moved, and holds nothing private', async () => {
  const entries = await stage.home.auditEntries('--all');
  expect(entries[0]).toMatchObject({
    kind: 'admin',
    action: 'secret.set',
    target: 'key',
    actor: expect.stringMatching(/^local:/),
  });
  expect(entries[2]).toMatchObject({
    kind: 'request',
    path: '/write',
    secretVersion: 1,
    bytesSent: 7,
    bytesReceived: 4,
    vendorRequestId: 'req_123',
  });
  expect(entries[2].firstByteMs).toBeLessThanOrEqual(entries[2].durationMs);
  expect(entries[3].operations).toEqual(['graphql query viewer']);
  expect(entries.flatMap(({ findings = [] }) => findings)).toEqual([
    'echoed_secret',
    'foreign_key',
    'misplaced_placeholder',
  ]);
  expect(await audit('export', '--format', 'log')).not.toMatch(new RegExp(`private|${KEY}`));
  expect(JSON.parse(await audit('show', entries[5].requestId.slice(0, 8), '--json'))).toEqual(entries[5]);
});

test.each([
  [['--writes'], ['/write']],
  [
    ['--findings', '--verdict', 'deny'],
    ['/foreign', '/astray'],
  ],
  [
    ['--secret', 'key', '--since', '24h'],
    ['/read', '/write', '/graphql', '/echo', '/foreign'],
  ],
  [['--host', 'Else*', '--unseen'], [null]],
  [['--until', '2020-01-01'], []],
  [['--host', "*' or 1=1 --"], []],
])('query %j finds %j', async (flags, found) => {
  expect(await paths(...flags)).toEqual(found);
});

test.for(['sandbox', 'owner'])('a name in --%s is never read as SQL', async (flag) => {
  await expect(paths(`--${flag}`, "' or 1=1 --")).rejects.toThrow(`never mentions the ${flag}`);
});

test("a summary counts, and a guest's text stays text in a spreadsheet", async () => {
  const { totals, secrets, writes, timeline } = JSON.parse(await audit('summary', '--json'));
  expect(totals).toMatchObject({ requests: 8, allowed: 4, denied: 4, writes: 1, findings: 3, unseen: 1 });
  expect([secrets, writes]).toMatchObject([[{ name: 'key', requests: 4 }], [{ name: 'POST api.example.test/write' }]]);
  expect(timeline.reduce((sum, { allowed, denied }) => sum + allowed + denied, 0)).toBe(8);
  const csv = await audit('export', '--format', 'csv');
  expect(csv).toContain(`"/;'=cmd|'x'!A1`);
  const events = (await audit('export', '--format', 'ocsf')).trim().split('\n').map(JSON.parse);
  expect(events.map(({ type_uid }) => type_uid)).toEqual([
    600_399, 400_203, 400_206, 400_206, 400_203, 400_203, 400_203, 400_203, 400_105,
  ]);
});

test('escape sequences from a guest reach no terminal', async () => {
  const hostile = JSON.stringify({ jsonrpc: '2.0', method: 'tools/call', params: { name: '\u001b[2J\u009b2J' } });
  await stage.broker.curl('--json', hostile, `${API}/mcp`);
  const { requestId, operations } = (await stage.home.auditEntries()).at(-1);
  expect(operations).toEqual(['mcp tools/call \u001b[2J\u009b2J']);
  const outputs = [
    audit('query', '--writes'),
    audit('show', requestId),
    audit('export'),
    audit('export', '--format', 'csv'),
  ];
  for (const output of await Promise.all(outputs)) {
    expect([output.includes('2J'), output.includes('\u001b'), output.includes('\u009b')]).toEqual([true, false, false]);
  }
});

test('the index is derived: without it, the answers are the same', async () => {
  const before = await stage.home.auditEntries('--all');
  stage.home.write('audit-index.db', 'damage'.repeat(1000));
  expect((await stage.home.run(['audit', 'query'])).stderr).toContain('outkey audit reindex');
  await audit('reindex');
  expect(await stage.home.auditEntries('--all')).toEqual(before);
});

test('tail -f prints the last entries and then each new one, once', async () => {
  const tail = stage.home.spawn(['audit', 'tail', '-f', '-n', '1', '--json', '--verdict', 'allow']);
  let output = '';
  tail.stdout.on('data', (text) => (output += text));
  await eventually(() => expect(output).toContain('/mcp'));
  await stage.broker.curl(`${API}/one`, 'https://elsewhere.test/', `${API}/two`);
  await eventually(() => expect(output).toContain('/two'));
  tail.kill();
  expect(
    output
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line).path),
  ).toEqual(['/mcp', '/one', '/two']);
});

test('the log rotates under load, and after kill -9 it verifies and has every request that the origin saw', async () => {
  const { home, origin } = stage;
  await stage.broker.stop();
  configure({ rotateMiB: 1 });
  stage.reset();
  const broker = await startBroker(home, join(home.root, 'policy.yaml'));
  const files = readdirSync(home.audit).length;
  const load = [0, 1, 2].map((client) =>
    broker.curl('--no-globoff', '--fail-early', '-o/dev/null', `${API}/${'a'.repeat(1900)}/${client}-[1-20000]`),
  );
  await eventually(() =>
    expect(statSync(join(home.audit, readdirSync(home.audit).toSorted()[files])).size).toBeGreaterThan(100_000),
  );
  for (const pid of [...childrenOf(broker.process.pid), broker.process.pid]) process.kill(pid, 'SIGKILL');
  await Promise.all(load);

  const logged = new Set(await paths('--secret', 'key'));
  expect(origin.requests.length).toBeGreaterThan(300);
  expect(origin.requests.filter(({ url }) => !logged.has(url))).toEqual([]);
  expect(await audit('verify')).toContain('The log is intact');
  expect(readdirSync(home.audit).map((name) => statSync(join(home.audit, name)).uid)).not.toContain(65_533);
});

test('shipping catches up after the collector was down, and retention leaves a log that verifies', async ({
  onTestFinished,
}) => {
  const { home } = stage;
  const collector = await startOrigin({ plain: true, handler: (_, response) => response.writeHead(503).end() });
  onTestFinished(() => collector.close());
  configure(
    { retainDays: 2, otlp: { url: 'http://collector.test/v1/logs', secret: 'key', header: 'x-key' } },
    { 'collector.test': collector.address },
  );
  const before = readdirSync(home.audit);
  home.env.NODE_OPTIONS = `--import=${join(import.meta.dirname, '../support/shift-clock.js')}`;
  home.env.SHIFT_DAYS = '3';
  let broker = await startBroker(home, join(home.root, 'policy.yaml'));
  onTestFinished(() => broker.stop());
  await eventually(() => expect(collector.requests.length).toBeGreaterThan(1));
  expect(readdirSync(home.audit)).toEqual(expect.arrayContaining(before));

  const shipped = new Set();
  collector.handler = ({ body }, response) => {
    for (const record of JSON.parse(body).resourceLogs[0].scopeLogs[0].logRecords) shipped.add(record.body.stringValue);
    response.end('{}');
  };
  const { records } = JSON.parse(await audit('verify', '--json'));
  await eventually(() => expect(shipped.size).toBe(records));
  expect(collector.requests.at(-1).headers['x-key']).toBe(KEY);

  await broker.stop();
  broker = await startBroker(home, join(home.root, 'policy.yaml'));
  await eventually(() => expect(readdirSync(home.audit).filter((name) => before.includes(name))).toEqual([]));
  expect(await audit('verify')).toMatch(/deleted by retention.*The log is intact: 0 records/s);
  expect(await paths()).toEqual([]);
});
