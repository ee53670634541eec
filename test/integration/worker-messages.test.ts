// What a worker that has been broken into can get from its parent.
import { readdirSync } from 'node:fs';
import { beforeEach, expect, onTestFinished, test } from 'vitest';
import { startBrokenWorker } from '../support/broken-worker.ts';
import { API, PATIENTLY, type Stage, startStage } from '../support/stage.ts';

let stage: Stage;

beforeEach(async () => {
  stage = await startStage({ rules: [{ allow: 'https://api.example.test:8443/', budget: '1/day' }] });
  await stage.broker.stop();
  // Unlike afterEach, this runs once the test's brokers have stopped.
  onTestFinished(stage.close);
});

test('it cannot refill a budget by naming a short period, make a malformed call, or get what is not its own', async () => {
  const { broker, attack } = await startBrokenWorker(
    stage.home,
    `const [limit] = policy.rules.flatMap(({ limits }) => limits);
    const forged = { ...limit, key: 'policy stage ' + limit.key, periodMs: 1 };
    const reserve = (claim) => outcome(async () => {
      if ((await parent.call('reserve', { sandbox, limits: [claim], wanted: 1e6 })).label) throw new Error('spent');
    });
    for (const id of [0, 1, 2]) await parent.call('giveBack', { id, unused: 1000 });
    return [
      await reserve(forged),
      await reserve({ ...forged, count: 1e9 }),
      await outcome(() => parent.call('ask', { sandbox, fingerprint: 'f', question: { url: 7 } })),
      await outcome(() => parent.call('constructor', null)),
      await outcome(() => parent.call('lease', { sandbox, source: 'another-key', purpose: 'send' })),
      await outcome(() => parent.call('issuer', { tenant: 'another' })),
    ];`,
  );
  const status = async () => (await broker.curl('https://api.example.test:8443/')).status;
  expect([await status(), await status()]).toEqual([200, 429]);
  expect(await attack()).toEqual([
    'spent',
    'unavailable',
    'invalid_input',
    'invalid_input',
    'unavailable',
    'unavailable',
  ]);
  expect(await status()).toBe(429);
});

test.for([
  [
    'bytes that are no message',
    `fs.writeSync(3, Buffer.from([0, 0, 0, 4, 0, 1, 2, 3, 4]));`,
    'sent a malformed message',
  ],
  ['the start of a huge message', `fs.writeSync(3, Buffer.from([0x7f, 0, 0, 0, 0]));`, 'sent a message of'],
  ['a malformed answer', `worker.audit.status = () => ({ head: { records: -1 } });`, 'gave a malformed answer'],
])('it is replaced if it sends %s, and its parent goes on', async ([, code, cause]) => {
  const { broker, trigger } = await startBrokenWorker(stage.home, code);
  trigger();
  await expect
    .poll(() => broker.process.exitCode ?? broker.log(), PATIENTLY)
    .toSatisfy((log) => log === 1 || log.includes('killing it'));
  expect(broker.log()).toContain(cause);
  expect((await broker.curl(API)).body).toBe('ok');
});

test('it gets no signature for a history that it has rewritten, and that is reported', async () => {
  const { home } = stage;
  const before = readdirSync(home.audit);
  const { broker, attack } = await startBrokenWorker(
    home,
    `const isOpenFile = (fd) => { try { return fs.fstatSync(fd).isFile(); } catch { return false; } };
    const files = Array.from({ length: 100 }, (_, fd) => fd).filter(isOpenFile);
    const time = new Date().toISOString();
    const json = JSON.stringify({ v: 1, seq: 0, prev: chain, time, tenant: 'default', type: 'dns', requestId: 'r' });
    const line = json.slice(0, -1) + ',"hash":"' + hash('sha256', json) + '"}\\n';
    for (const fd of files) fs.ftruncateSync(fd), fs.writeSync(fd, line);
    const head = { records: 1, hash: hash('sha256', json), bytes: line.length };
    Object.defineProperty(worker.audit, 'durable', { value: head });
    Object.assign(worker.audit, { status: () => ({ head, isLost: false }), rotate: () => head, close: () => head });`,
  );
  const chain = readdirSync(home.audit).find((name) => !before.includes(name));
  const verify = async () => (await home.run(['audit', 'verify'])).stdout;
  await broker.curl(API);
  await expect.poll(verify, PATIENTLY).not.toMatch(/not signed|is signed/);
  await attack();
  await broker.stop();
  expect(await verify()).toContain(`PROBLEM: ${chain}:1: The tail is cut off: 1 signed`);
  expect(broker.log()).toContain('does not extend the signed one');
  expect(await home.auditEntries('--findings', '--all')).toMatchObject([{ findings: ['audit_chain_broken'] }]);
});
