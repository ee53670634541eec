// Who may lift what E2B's network options have taken away.
import { Sandbox } from 'e2b';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { openSqlite } from '../../core/database.ts';
import { E2bService } from '../support/e2b-service.ts';
import { startOrigin } from '../support/origin.ts';

const service = new E2bService();
const only = (...allowOut: string[]) => ({ denyOut: ['0.0.0.0/0'], allowOut });
let origin;

beforeAll(async () => {
  origin = await startOrigin({ hosts: ['api.example.test', 'other.example.test'] });
  service.home.write('origin.pem', origin.ca);
  service.host.hasTraffic = true;
  const hosts = { 'api.example.test': origin.address, 'other.example.test': origin.address };
  await service.open({ upstream: { hosts, ca: 'origin.pem' } });
});
afterEach(() => service.removeAll());
afterAll(() => service.close().then(() => origin.close()));

const create = async (options = {}) => (await Sandbox.create({ ...service.options, ...options })).sandboxId;
const update = async (id, json, key?) => (await service.rest(`PUT /sandboxes/${id}/network`, json, key)).status;
const call = async (id, host = 'api') => (await service.fetchAs(id, `https://${host}.example.test/v1/a`)).status;

test('a caller lifts its own narrowing as often as it likes, up to the policy, and the log has each lift', async () => {
  const id = await create({ allowInternetAccess: false });
  expect(await call(id)).toBe(403);
  await Sandbox.updateNetwork(id, only('api.example.test', 'other.example.test'), service.options);
  expect([await call(id), await call(id, 'other')]).toEqual([200, 403]);
  await update(id, only('other.example.test'));
  expect(await call(id)).toBe(403);
  await update(id, {});
  expect([await call(id), await call(id, 'other')]).toEqual([200, 403]);
  expect((await service.rest(`GET /sandboxes/${id}`)).body.network).toBeUndefined();
  expect((await service.actions(id)).slice(1)).toEqual(['access.lift', 'access.narrow', 'access.lift']);
  for (let turn = 0; turn < 17; turn++) expect(await update(id, only(`h${turn}.example.test`))).toBe(204);
});

test("nobody lifts another's narrowing, even one that took nothing more away when it was set", async () => {
  const id = await create({ allowInternetAccess: false });
  const admin = await service.keyFor({ role: 'admin' });
  for (const key of [admin, await service.keyFor({ name: 'peer', shared: true })])
    expect(await update(id, {}, key)).toBe(403);
  expect(await update(id, only(), admin)).toBe(204);
  expect([await update(id, {}), await call(id)]).toEqual([403, 403]);
});

test("a narrowing through Outkey's own API stays, even if it is a copy of one that can be lifted", async () => {
  const id = await create({ allowInternetAccess: false });
  const database = openSqlite(service.home.database);
  const [text] = JSON.parse(database.prepare('select narrowing from sandboxes').get().narrowing);
  database.close();
  await service.post(id, 'narrow', { text, file: 'copy' });
  expect([await update(id, {}), await call(id)]).toEqual([204, 403]);
});

test('forks and snapshots keep who may lift, across a restart and a new token, and an earlier release has nobody', async () => {
  const network = { ...only(), allowPublicTraffic: false };
  const [parent, old] = [await create({ network }), await create()];
  const [{ sandbox: fork }] = (await service.rest(`POST /sandboxes/${parent}/fork`, {})).body;
  const { snapshotID } = (await service.rest(`POST /sandboxes/${parent}/snapshots`, {})).body;
  const rules = ['https', 'http'].map((scheme) => ({ allow: `${scheme}://outkey.internal/**` }));
  const released = JSON.stringify({ version: 1, name: 'e2b-network', rules });
  await service.restart(() => service.amend(old, { narrowing: JSON.stringify([released]) }));

  const renewed = await service.keyFor();
  for (const id of [fork.sandboxID, (await Sandbox.create(snapshotID, renewed)).sandboxId])
    expect([await call(id), await update(id, {}, renewed), await call(id)]).toEqual([403, 204, 200]);
  expect([await call(parent), await update(old, {}), await call(old)]).toEqual([403, 403, 403]);

  const database = openSqlite(service.home.database);
  const entries = database.prepare('select entry from e2b_entries where sandbox <> ?').all(old);
  database.close();
  expect(entries.map(({ entry }) => JSON.parse(entry).traffic)).toEqual(Array(4).fill({ allowPublic: false }));
});
