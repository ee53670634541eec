// A call with an Idempotency-Key makes one thing, even if the daemon dies before it has kept its reply.
import { afterAll, afterEach, beforeAll, expect, test, vi } from 'vitest';
import { DAY_MS } from '../../core/units.ts';
import { Agent } from '../../orchestrator/runtime/guest/agent.ts';
import { AccessStore } from '../../orchestrator/store/access.ts';
import { E2bService } from '../support/e2b-service.ts';

const service = new E2bService();
beforeAll(() => {
  vi.spyOn(AccessStore.prototype, 'addReply').mockResolvedValue();
  return service.open();
});
afterEach(() => service.removeAll());
afterAll(() => service.close());

const post = (path, json, key = 'first') =>
  service.api.call('POST', path, { json, headers: { 'idempotency-key': key } });

test('a create, a branch, a checkpoint and a grant are each made once', async () => {
  const id = await service.create();
  const calls = [
    ['/v1/sandboxes', { policy: 'agent', name: 'named' }],
    [`/v1/sandboxes/${id}/branch`, { count: 2 }],
    [`/v1/sandboxes/${id}/checkpoints`, {}],
    [`/v1/sandboxes/${id}/grants`, { rule: { allow: 'GET https://more.example.test/' }, seconds: 600, reason: 'Why.' }],
  ];
  async function idsMade(key) {
    const made = [];
    for (const [path, json] of calls) made.push(await post(path, key ? { ...json, name: undefined } : json, key));
    return made.flatMap((each) => each.sandboxes ?? each).map((each) => each.id);
  }
  const first = await idsMade();
  await service.restart();
  expect(await idsMade()).toEqual(first);
  expect(await service.list()).toHaveLength(4);
  expect(new Set([...first, ...(await idsMade('second'))]).size).toBe(10);
});

test('after a day, the same key makes another', async () => {
  const { id } = await post('/v1/sandboxes', {});
  await service.restart(() => service.amend(id, { created_at: new Date(Date.now() - DAY_MS).toISOString() }));
  expect((await post('/v1/sandboxes', {})).id).not.toBe(id);
});

test('a sandbox is stored as running only once it has its variables', async () => {
  const states = [];
  const flush = vi.spyOn(Agent.prototype, 'flush').mockImplementation(async () => {
    states.push(...(await service.list()).map(({ state }) => state));
  });
  await service.create({ env: { MODE: 'test' } }).finally(() => flush.mockRestore());
  expect(states).toEqual(['creating']);
});

test("a create through E2B's API is made once", async () => {
  const headers = { 'x-api-key': service.options.apiKey, 'idempotency-key': 'first', connection: 'close' };
  const create = async () =>
    (await (await fetch(`${service.e2bUrl}/sandboxes`, { method: 'POST', headers })).json()).sandboxID;
  const [first, twin] = await Promise.all([create(), create()]);
  await service.restart();
  expect([twin, await create(), ...(await service.list()).map(({ id }) => id)]).toEqual([first, first, first]);
});
