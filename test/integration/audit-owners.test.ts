// Sandboxes' owners in a log that an earlier release wrote, and in what is shipped to a collector.
import { randomUUID } from 'node:crypto';
import { expect, onTestFinished, test } from 'vitest';
import { Shipper } from '../../broker/audit/export/otlp.ts';
import { AuditLog } from '../../broker/audit/query/log.ts';
import { openBrokerStore } from '../../broker/store/tables.ts';
import { openDatabase } from '../../core/database.ts';
import { appendRequest, writeChain } from '../support/audit-records.ts';
import { createTestHome } from '../support/home.ts';

const subjectOf = (sandbox) => ({ tenant: 'default', sandbox, vmm: 'qemu' });
const [MADE, BRANCHED, UNKNOWN] = ['sb-1', 'sb-2', 'sb-3'].map(subjectOf);

/** No record has an `owner`, and the requests' chain comes first. */
async function olderLog() {
  const home = createTestHome();
  onTestFinished(home.remove);
  await writeChain(home, (writer) => [MADE, BRANCHED, UNKNOWN].forEach((each) => appendRequest(writer, each, '/')));
  await writeChain(home, (writer) => {
    const act = (subject, action, actor) =>
      writer.append(subject, { type: 'act', requestId: randomUUID(), kind: 'lifecycle', action, actor });
    for (const subject of [MADE, UNKNOWN]) act(subject, 'sandbox.exec', 'local:eve');
    act(MADE, 'sandbox.create', 'e2b:token:nightly:tok-1');
    act(BRANCHED, 'sandbox.branch', 'local:ada');
  });
  return home;
}

test('an older log gives the owner as the actor that made the sandbox', async () => {
  const log = new AuditLog(await olderLog());
  const owners = (filter) => [...log.entries({ tenant: 'default', ...filter })].map(({ owner }) => owner);
  expect(owners({})).toEqual(['token:nightly', 'local:ada', undefined]);
  expect(owners({ owner: 'local:ada' })).toEqual(['local:ada']);
  log.close();
});

test('shipped requests name the owner, also when the creation was shipped before a restart', async () => {
  const home = await olderLog();
  const database = openDatabase(home);
  onTestFinished(() => database.destroy());
  const store = await openBrokerStore(database);
  async function shipAnew() {
    const owners = [];
    const shipper = new Shipper(store, { folder: home.audit, writer: null }, async (body) => {
      for (const { attributes } of JSON.parse(body).resourceLogs[0].scopeLogs[0].logRecords) {
        const values = Object.fromEntries(attributes.map(({ key, value }) => [key, value.stringValue]));
        if (values['outkey.type'] === 'start') owners.push(values['outkey.owner']);
      }
      return { status: 200, text: '{}' };
    });
    await shipper.ship(() => {});
    return owners;
  }
  expect(await shipAnew()).toEqual(['token:nightly', 'local:ada', undefined]);
  await writeChain(home, (writer) => appendRequest(writer, BRANCHED, '/'));
  expect(await shipAnew()).toEqual(['local:ada']);
});
