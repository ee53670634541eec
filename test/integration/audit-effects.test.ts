// What the log says that a coding task changed and spent.
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { toOcsf } from '../../broker/audit/export/ocsf.ts';
import { Shipper } from '../../broker/audit/export/otlp.ts';
import { AuditLog } from '../../broker/audit/query/log.ts';
import { openBrokerStore } from '../../broker/store/tables.ts';
import { openDatabase } from '../../core/database.ts';
import { appendAllowed, writeChain } from '../support/audit-records.ts';
import { createTestHome } from '../support/home.ts';

const TASK = { sandbox: 'sb-000000000001', subject: 'ada' };
const HOSTILE = '\u001b[2J;=cmd() user=root';
const SESSION = { method: null, scheme: 'postgres', host: 'db.test', port: 5432, path: null, role: 'agent' };
const home = createTestHome();
const audit = async (...args) => (await home.run(['audit', ...args])).stdout;

beforeAll(() =>
  writeChain(home, (writer) => {
    const send = (facts, end = {}, whose = TASK) => appendAllowed(writer, whose, facts, end);
    const creation = { type: 'act', requestId: 'made', kind: 'lifecycle', action: 'sandbox.create', name: 'fix-login' };
    writer.append({ tenant: 'default', vmm: 'fake', ...TASK }, { ...creation, actor: 'local:ada' });
    const call = { host: 'model.test', effect: 'read' };
    for (let each = 0; each < 100; each++) send(call, { model: 'large', inputTokens: 10, outputTokens: 2 });
    send(call, { inputTokens: 7, outputTokens: 1, tokensEstimated: true }, { sandbox: 'sb-000000000002' });
    send({ path: '/graphql', effect: 'read', taints: ['private'] }, { operations: ['graphql mutation search'] });
    send({ method: 'GET', path: '/feed', effect: 'read', websocket: true }, { status: 101 });
    send({ ...SESSION, database: 'reports', effect: 'read' }, { status: null });
    send({ host: 'git.test', path: '/git-receive-pack', operations: ['git push refs/heads/fix'] });
    send({ host: 'git.test', path: '/pulls', fields: { title: HOSTILE } });
    send({ host: 'chat.test', path: `/${'long/'.repeat(30)}post`, fields: { channel: '#releases' } });
    send({ method: 'GET', path: '/unsubscribe', effect: 'write' }, { operations: ['graphql query me'] });
    send({ ...SESSION, database: 'app', effect: 'write' }, { status: null });
  }),
);
afterAll(() => home.remove());

test('--writes shows what changed, and an effect outweighs the method, the operations and a 101', async () => {
  expect((await audit('query', '--writes')).trim().split('\n').slice(1)).toEqual(
    [
      '(git push refs/heads/fix)',
      '/pulls title="\\u001b[2J;=cmd() user=root"',
      '… channel=#releases',
      'GET api.example.test/unsubscribe',
      'postgres://agent@db.test:5432/app',
    ].map((part) => expect.stringContaining(part)),
  );
});

test('a summary gives tokens by task, subject and model', async () => {
  const log = new AuditLog(home);
  const { totals, tokens } = log.summary({ tenant: 'default' });
  log.close();
  const [most, rest] = [
    { calls: 100, inputTokens: 1000, outputTokens: 200 },
    { calls: 1, inputTokens: 7, outputTokens: 1 },
  ];
  expect(totals).toMatchObject({ inputTokens: 1007, outputTokens: 201 });
  expect(tokens).toEqual({
    sandboxes: [
      { name: TASK.sandbox, sandboxName: 'fix-login', ...most },
      { name: 'sb-000000000002', sandboxName: null, ...rest },
    ],
    subjects: [{ name: 'ada', ...most }],
    models: [
      { name: 'large', ...most },
      { name: 'unknown', ...rest },
    ],
  });
  expect(await audit('summary')).toMatch(/100 +1000 +200 +sb-000000000001 \(fix-login\)/);
});

test("exports have the effects and the tokens, and a guest's fields stay text", async () => {
  const csv = await audit('export', '--format', 'csv');
  expect(csv).toContain(',effect,fields,taints,database,role,model,inputTokens,outputTokens,tokensEstimated,');
  expect(csv).toContain('"read",,,,,"large",10,2,');
  expect([csv.includes(";'=cmd()"), csv.includes('\u001b')]).toEqual([true, false]);
  const log = new AuditLog(home);
  const events = [...log.entries({ tenant: 'default' })].map(toOcsf);
  log.close();
  expect(events[0].unmapped).toMatchObject({ effect: 'read', model: 'large', inputTokens: 10, outputTokens: 2 });
  expect(events.at(-1)).toMatchObject({ class_uid: 4001, unmapped: { database: 'app', role: 'agent' } });
});

test('a collector can select by effect and model, and add up tokens', async () => {
  const database = openDatabase(home);
  onTestFinished(() => database.destroy());
  const attributes = [];
  const shipper = new Shipper(await openBrokerStore(database), { folder: home.audit, writer: null }, async (body) => {
    attributes.push(...JSON.parse(body).resourceLogs[0].scopeLogs[0].logRecords.flatMap((each) => each.attributes));
    return { status: 200, text: '{}' };
  });
  await shipper.ship(() => {});
  expect(attributes).toEqual(
    expect.arrayContaining([
      { key: 'outkey.effect', value: { stringValue: 'read' } },
      { key: 'outkey.model', value: { stringValue: 'large' } },
      { key: 'outkey.input_tokens', value: { intValue: '10' } },
      { key: 'outkey.output_tokens', value: { intValue: '2' } },
    ]),
  );
});
