// Calls to a command that leave a paused sandbox paused, and input that may be sent twice.
import { Readable } from 'node:stream';
import { expect, test, vi } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { useService } from '../support/service.ts';
import { PATIENTLY } from '../support/stage.ts';

const service = useService();

async function startShell() {
  const id = await service.create();
  const shell = await service.post(id, 'processes', { command: ['bash'], stdin: true, pty: { rows: 1, columns: 1 } });
  return { id, path: `/v1/sandboxes/${id}/processes/${shell.id}` };
}

test('a size and a signal wait for the resume, a reader waits too, and a listing is refused', async () => {
  const { id, path } = await startShell();
  await service.post(id, 'pause');
  const lines = Readable.from(service.api.lines('GET', `${path}/output?wake=false`)).toArray();
  for (const columns of [70, 90]) await service.api.call('POST', `${path}/resize`, { json: { rows: 9, columns } });
  await service.api.call('POST', `${path}/signal?wake=false`, { json: { signal: 'SIGHUP' } });
  await expect(service.api.call('GET', `/v1/sandboxes/${id}/processes?wake=false`)).rejects.toThrow('is paused');
  expect((await service.get(id)).state).toBe('paused');

  await service.post(id, 'resume');
  expect((await lines).at(-1)).toEqual({ type: 'exit', exitCode: 129 });
  await eventually(async () => expect(await service.terminals(id)).toMatchObject([{ rows: 9, columns: 90 }]));
});

test('a reader that waits for a resume hears of a removal', async () => {
  const { id, path } = await startShell();
  await service.post(id, 'pause');
  const failure = service.api.call('GET', `${path}/output?wake=false`).catch((error) => error);
  await service.remove(id);
  expect(await failure).toMatchObject({ code: 'not_found' });
});

test('a numbered write is applied once, however its bytes arrive, and is bounded', async () => {
  const { id, path } = await startShell();
  const write = (query, ...parts) =>
    service.api.call('POST', `${path}/input?close=false&${query}`, { bytes: Readable.from(parts) });
  await write('writer=a&sequence=1', 'one ');
  await write('writer=a&sequence=1', 'o', 'ne ');
  await write('writer=a&sequence=2', 'tw', 'o ');
  await write('writer=b&sequence=1', 'three');
  await expect(write('writer=a', 'x')).rejects.toThrow('Give both');
  await expect(write('writer=a&sequence=3', 'x'.repeat(256 * 1024 + 1))).rejects.toMatchObject({ code: 'too_large' });
  expect(await service.terminals(id)).toMatchObject([{ output: '$ one two three' }]);
});

test('a command whose time runs out in a paused sandbox is killed at the resume', async () => {
  const id = await service.create();
  const exitCodes = async () =>
    (await service.api.call('GET', `/v1/sandboxes/${id}/processes`)).processes.map(({ exitCode }) => exitCode);
  const timers = vi.spyOn(globalThis, 'setTimeout');
  const running = service.post(id, 'exec', { command: ['sleep', '1000'], timeoutSeconds: 777 });
  const timeUp = await vi.waitUntil(() => timers.mock.calls.find(([, ms]) => ms === 777_000)?.[0], PATIENTLY);
  timers.mockRestore();
  await service.post(id, 'pause');
  timeUp();
  expect([(await running).exitCode, (await service.get(id)).state]).toEqual([124, 'paused']);
  await service.post(id, 'resume');
  await expect.poll(exitCodes, PATIENTLY).toEqual([137]);
});
