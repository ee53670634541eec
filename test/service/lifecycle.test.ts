import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { OutkeyError } from '../../core/errors.ts';
import { Machine } from '../../orchestrator/runtime/machine.ts';
import { SandboxRegistry } from '../../orchestrator/sandbox/registry.ts';
import { NOTHING, useService } from '../support/service.ts';

const service = useService({ capacity: { sandboxes: 6 } });

async function noted(text, options) {
  const id = await service.create(options);
  await service.note(id, text);
  return id;
}

test('a pause ends the guest, and a call brings it back with its memory and files', async () => {
  const id = await noted('before');
  expect(await service.post(id, 'pause')).toMatchObject({ state: 'paused', machine: null, durable: true });
  expect(service.remains()).toMatchObject({ guests: [], machines: [] });
  expect(await service.notes(id)).toEqual(['before', 'before']);
  expect(await service.actions(id)).toEqual([
    ...['sandbox.create', 'files.write', 'files.write', 'sandbox.pause'],
    ...['sandbox.exec', 'sandbox.resume', 'sandbox.exec'],
  ]);
});

test("branches start with their parent's memory, and then part from it", async () => {
  const parent = await noted('shared');
  const [first, second] = await service.branch(parent, 2);
  await service.note(first, 'first');
  await service.remove(parent);
  expect([await service.notes(first), await service.notes(second)]).toEqual([
    ['first', 'first'],
    ['shared', 'shared'],
  ]);
  expect(await service.get(second)).toMatchObject({ parent, policy: 'agent' });
});

test('a rollback restores a checkpoint, and with fromDisk only its files', async () => {
  const id = await noted('saved');
  const { id: checkpoint } = await service.post(id, 'checkpoints');
  await service.note(id, 'later');
  await service.post(id, 'rollback', { checkpoint });
  expect(await service.notes(id)).toEqual(['saved', 'saved']);
  await service.post(id, 'rollback', { checkpoint, fromDisk: true });
  expect(await service.notes(id)).toEqual([null, 'saved']);
});

test('a create or a branch that fails to launch leaves nothing, and holds no capacity', async () => {
  const parent = await noted('parent');
  const before = service.remains();
  service.host.fail('launch');
  await expect(service.create()).rejects.toThrow('failed to launch');
  await expect(service.branch(parent, 5)).rejects.toThrow('failed to launch');
  expect(await service.list()).toMatchObject([{ id: parent, state: 'running' }]);
  expect(service.remains()).toMatchObject({ guests: before.guests, machines: before.machines });
  service.host.mend();
  expect(await service.branch(parent, 5)).toHaveLength(5);
});

test('a pause that fails leaves the guest running, and a resume that fails leaves it paused', async () => {
  const id = await noted('kept');
  service.host.fail('capture');
  await expect(service.post(id, 'pause')).rejects.toThrow('failed to capture');
  expect([(await service.get(id)).state, await service.notes(id)]).toEqual(['running', ['kept', 'kept']]);

  service.host.mend();
  await service.post(id, 'pause');
  service.host.fail('launch');
  await expect(service.post(id, 'resume')).rejects.toMatchObject({ fix: expect.stringContaining('--from-disk') });
  expect((await service.get(id)).state).toBe('paused');
  service.host.mend();
  expect(await service.notes(id)).toEqual(['kept', 'kept']);
});

test('a full host refuses a whole branch, and a paused sandbox takes no capacity', async () => {
  const parent = await service.create();
  await expect(service.branch(parent, 6)).rejects.toMatchObject({ code: 'at_capacity' });
  expect(await service.list()).toHaveLength(1);
  await service.post(parent, 'pause');
  await service.branch(parent, 6);
  await expect(service.post(parent, 'resume')).rejects.toMatchObject({ code: 'at_capacity' });
});

test('changes that arrive together all succeed, one after another', async () => {
  const id = await noted('kept');
  const actions = ['pause', 'resume', 'checkpoints', 'pause', 'pause', 'resume', 'checkpoints', 'resume'];
  await Promise.all(actions.map((action) => service.post(id, action)));
  expect(await service.notes(id)).toEqual(['kept', 'kept']);
  expect(service.remains().guests).toEqual([(await service.get(id)).machine]);
});

test('a sandbox of `run` ends with its caller', async () => {
  const leaving = new AbortController();
  const lines = service.api.lines('POST', '/v1/runs', { json: { policy: 'agent' }, signal: leaving.signal });
  const { id } = (await lines.next()).value;
  expect((await service.get(id)).state).toBe('running');
  leaving.abort();
  await expect.poll(() => service.remains(), { timeout: 30_000 }).toEqual(NOTHING);
});

test('timers pause an idle sandbox and remove an expired one, in the name of the system', async () => {
  const [idle, expiring] = [await service.create({ idleSeconds: 1 }), await service.create({ lifetimeSeconds: 1 })];
  await expect.poll(() => service.list(), { timeout: 30_000 }).toMatchObject([{ id: idle, state: 'paused' }]);
  const { entries } = await service.api.call('GET', `/v1/audit?sandbox=${expiring}&kinds=lifecycle`);
  expect(entries.find(({ action }) => action === 'sandbox.remove')).toMatchObject({ actor: 'system' });
});

test('any history of operations agrees with a plain model, and leaves nothing once all is removed', async () => {
  const step = fc.tuple(
    fc.constantFrom('note', 'note', 'pause', 'resume', 'branch', 'checkpoint', 'rollback', 'from', 'remove'),
    fc.nat(),
  );
  const history = fc.asyncProperty(fc.array(step, { minLength: 12, maxLength: 20 }), async (steps) => {
    const model = new Map([[await noted('first'), { text: 'first', saved: [] }]]);
    for (const [at, [operation, pick]] of steps.entries()) {
      const [id, state] = [...model][pick % model.size];
      const saved = state.saved[pick % state.saved.length];
      const hasRoom = model.size < 6;
      if (operation === 'note') await service.note(id, (state.text = `step ${at}`));
      if (operation === 'pause' || operation === 'resume') await service.post(id, operation);
      if (operation === 'branch' && hasRoom) model.set((await service.branch(id))[0], { text: state.text, saved: [] });
      if (operation === 'checkpoint')
        state.saved.push({ ...(await service.post(id, 'checkpoints')), text: state.text });
      if (operation === 'from' && saved && hasRoom)
        model.set(await service.create({ from: saved.id }), { text: saved.text, saved: [] });
      if (operation === 'remove' && model.size > 1) await service.remove(id).then(() => model.delete(id));
      if (operation === 'rollback' && saved) {
        await service.post(id, 'rollback', { checkpoint: saved.id });
        state.text = saved.text;
      }
    }
    for (const [id, { text }] of model) expect(await service.notes(id)).toEqual([text, text]);
    await service.removeAll();
    expect(service.remains()).toEqual(NOTHING);
  });
  await fc.assert(history, { seed: 16, numRuns: 8, endOnFailure: true });
});

test('the log knows of a new sandbox before the store does, and never calls a failed one made', async () => {
  const id = await service.create();
  const outcomes = async () =>
    (await service.api.call('GET', `/v1/audit?sandbox=${id}&descendants=true&kinds=lifecycle`)).entries
      .filter(({ action }) => action === 'sandbox.branch')
      .map(({ outcome }) => outcome);
  const seen = [];
  vi.spyOn(SandboxRegistry.prototype, 'insert').mockImplementationOnce(async () => {
    seen.push(...(await service.api.call('GET', '/v1/audit?kinds=lifecycle&limit=1')).entries);
    throw new Error('The store has failed.');
  });
  await expect(service.post(id, 'branch', { paused: true })).rejects.toMatchObject({ code: 'internal' });
  expect(seen).toMatchObject([{ action: 'sandbox.branch', outcome: 'unknown' }]);

  const wake = vi.spyOn(Machine.prototype, 'wake');
  wake.mockResolvedValueOnce().mockRejectedValueOnce(new OutkeyError('conflict', 'It did not start.', 'Try again.'));
  await expect(service.post(id, 'branch', { count: 2 }).finally(() => wake.mockRestore())).rejects.toThrow(
    'did not start',
  );
  expect(await outcomes()).toEqual(['failed', 'failed', 'unknown']);
});
