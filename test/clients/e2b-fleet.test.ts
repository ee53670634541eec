// What E2B's builds and network updates do in a fleet, on real PostgreSQL and S3 servers.
import { copyFileSync } from 'node:fs';
import { Sandbox, Template } from 'e2b';
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { openDatabase } from '../../core/database.ts';
import { E2bBuildStore } from '../../orchestrator/store/e2b-builds.ts';
import { freePorts } from '../support/conda.ts';
import { E2bService } from '../support/e2b-service.ts';
import { startPostgres } from '../support/postgres.ts';
import { S3_ENVIRONMENT, startS3 } from '../support/s3.ts';

const [a, b] = [new E2bService(), new E2bService()];
let postgres, s3, database;

beforeAll(async () => {
  for (const [name, value] of Object.entries(S3_ENVIRONMENT)) vi.stubEnv(name, value);
  [postgres, s3] = await Promise.all([startPostgres(), startS3()]);
  database = await postgres.createDatabase();
  const shared = { database, bucket: await s3.createBucket(), endpoint: s3.endpoint };
  for (const [node, service] of Object.entries({ a, b })) {
    if (service === b) copyFileSync(a.home.masterKey, b.home.masterKey);
    await service.open({ fleet: { ...shared, node, listen: `127.0.0.1:${(await freePorts(1))[0]}` } });
  }
});
afterAll(async () => {
  await Promise.all([a.close(), b.close()]);
  await Promise.all([s3?.stop(), postgres?.close()]);
});

test('a build is refused with what to do instead, and a narrowing is lifted through any node', async () => {
  await expect(Template.build(Template().fromBaseImage(), 'app', a.options)).rejects.toThrow('outkey template build');
  const { sandboxId } = await Sandbox.create({ ...a.options, allowInternetAccess: false });
  await Sandbox.updateNetwork(sandboxId, {}, b.options);
  expect(await a.actions(sandboxId)).toContain('access.lift');
  await a.removeAll();
});

test('the table of builds works on PostgreSQL', async () => {
  const connection = openDatabase(a.home, { database });
  onTestFinished(() => connection.destroy());
  const store = new E2bBuildStore(connection);
  const holder = { tenant: 'default', owner: 'key' };
  const names = { name: 'app', templateId: 'tpl', template: 'app.1', tags: '["default"]' };
  const record = { ...holder, ...names, id: '1', status: 'building', reason: null, guestUser: null, createdAt: 'now' };
  await store.add(record);
  expect([await store.unsettled(), await store.ofTemplate(holder, 'tpl')]).toEqual([[record], [record]]);
  await store.update(new Map([['1', { status: 'ready' }]]));
  expect(await store.ofTemplate(holder, 'app')).toEqual([]);
});
