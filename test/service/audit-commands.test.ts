// A command's entry in the audit log, with its exit code and duration.
import { expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { useService } from '../support/service.ts';

const service = useService();

async function commandsOf(id) {
  const { entries } = await service.api.call('GET', `/v1/audit?sandbox=${id}&kinds=lifecycle&order=oldest`);
  return entries.filter(({ action }) => action === 'sandbox.exec');
}

const start = (id, command) => service.post(id, 'processes', { command, background: true });
const expectCommands = (id, expected) => eventually(async () => expect(await commandsOf(id)).toMatchObject(expected));

test('a command is one entry, which has its end by the time that its caller does', async () => {
  const id = await service.create();
  await service.exec(id, ['false']);
  await service.exec(id, ['sleep', '0.3']);
  await expect(service.exec(id, ['true'], { cwd: '/nowhere' })).rejects.toThrow('no folder');
  const [failed, slept, unstarted] = await commandsOf(id);
  expect(failed).toMatchObject({ details: { program: 'false' }, exitCode: 1, durationMs: expect.any(Number) });
  expect([slept.exitCode, slept.durationMs >= 290, slept.outcome]).toEqual([0, true, undefined]);
  expect([unstarted.error, unstarted.exitCode]).toEqual(['invalid_input', undefined]);
  expect(await service.cli(['audit', 'query', '--all'])).toMatch(/program=false.*\(exit 1 (after|within) \d+ ms\)/);
});

test('a command that nobody reads, or that is killed at its timeout, gets its end too', async () => {
  const id = await service.create();
  await start(id, ['sleep', '0.5']);
  expect((await service.exec(id, ['sleep', '600'], { timeoutSeconds: 1 })).exitCode).toBe(124);
  await expectCommands(id, [{ exitCode: 0, minDurationMs: expect.any(Number) }, { exitCode: 137 }]);
});

test("a guest with an idle timeout is left in silence, and its command's end is found at the next use", async () => {
  const id = await service.create({ idleSeconds: 10 });
  await start(id, ['sleep', '1.5']);
  await new Promise((resolve) => setTimeout(resolve, 2500));
  expect((await commandsOf(id))[0]).not.toHaveProperty('exitCode');
  await service.exec(id, ['sleep', '0.5']);
  await expectCommands(id, [{ exitCode: 0 }, { exitCode: 0 }]);
  const [{ minDurationMs, durationMs }] = await commandsOf(id);
  expect([minDurationMs < 1500, durationMs > 1500]).toEqual([true, true]);
});

test('watching a command wakes no sandbox, and goes on after a pause', async () => {
  const id = await service.create();
  const { id: process } = await start(id, ['sleep', '600']);
  await service.post(id, 'pause');
  await new Promise((resolve) => setTimeout(resolve, 800));
  expect((await service.get(id)).state).toBe('paused');
  expect((await commandsOf(id))[0]).not.toHaveProperty('exitCode');
  await service.post(id, `processes/${process}/signal`, { signal: 'SIGTERM' });
  await expectCommands(id, [{ exitCode: 143 }]);
});

test('a command that outlives restarts gets its end, whether its sandbox ran or was paused', async () => {
  const [running, paused] = [await service.create(), await service.create()];
  const processes = [await start(running, ['sleep', '600']), await start(paused, ['sleep', '600'])];
  await start(running, ['sleep', '0.5']);
  await service.post(paused, 'pause');
  await service.restart(() => new Promise((resolve) => setTimeout(resolve, 600)));
  await service.restart();
  for (const [at, id] of [running, paused].entries())
    await service.post(id, `processes/${processes[at].id}/signal`, { signal: 'SIGTERM' });
  await expectCommands(running, [{ exitCode: 143, minDurationMs: expect.any(Number) }, { exitCode: 0 }]);
  await expectCommands(paused, [{ exitCode: 143 }]);
});

test('a damaged note of running commands does not keep the daemon from starting', async () => {
  await service.restart(() => service.home.write('running-commands.json', '[{"entry'));
  expect(service.logged.at(-1).msg).toContain('no exit code');
});

test('an end that cannot be known is said to be so, with the cause', async () => {
  const [removed, crashed, moved] = [await service.create(), await service.create(), await service.create()];
  for (const id of [removed, crashed, moved]) await start(id, ['sleep', '600']);
  await service.remove(removed);
  const { machine } = await service.get(crashed);
  await service.restart(() => (service.host.crash(machine), service.amend(moved, { epoch: 7 })));
  await expectCommands(removed, [{ error: 'exit_unknown', reason: expect.stringContaining('removed') }]);
  await expectCommands(crashed, [{ error: 'exit_unknown', reason: expect.stringContaining('crashed') }]);
  await expectCommands(moved, [{ error: 'exit_unknown', reason: expect.stringContaining('daemon was stopped') }]);
  expect((await service.api.call('GET', '/v1/audit/verify')).problems).toEqual([]);
});
