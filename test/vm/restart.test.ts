import { readFileSync } from 'node:fs';
import type { ServerResponse } from 'node:http';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readArgv } from '../../core/processes.ts';
import { eventually } from '../support/eventually.ts';
import { assertNoLeaks } from '../support/leaks.ts';
import { startSteadyCaller } from '../support/steady-caller.ts';
import { useWorld } from '../support/use-world.ts';

const world = useWorld();

function logged(message: string) {
  const lines = readFileSync(world.home.daemonLog, 'utf8').split('\n');
  return lines.filter((line) => line.includes(`"msg":"${message}"`)).map((line) => JSON.parse(line));
}

test('a guest with a slow request and ten calls a second sees no failure through a planned restart', async () => {
  let slow: ServerResponse | undefined;
  world.origin.handler = ({ url }, reply) => (url === '/v1/slow' ? (slow = reply) : reply.end('ok'));
  const id = await world.create();
  await world.sh(id, 'curl -sS https://api.example.test/v1/slow >slow 2>&1 &');
  await eventually(() => expect(slow).toBeDefined());
  const caller = await startSteadyCaller(world, id);
  await caller.more(10);

  const down = world.cli(['down']);
  await eventually(() => expect(logged('the daemon begins to stop')).toHaveLength(1));
  // The calls stop arriving once the broker has begun to drain.
  let seen = -1;
  const isStill = () => seen === (seen = world.origin.requests.length);
  await expect.poll(isStill, { interval: 1000, timeout: 60_000 }).toBe(true);
  slow?.end('late');
  await down;
  const holder = JSON.parse(readFileSync(join(world.home.root, 'held-sockets.json'), 'utf8')).pid;
  await world.cli(['ls']);
  await caller.more(20);

  const calls = await caller.stop();
  expect(calls.filter(({ outcome }) => outcome !== 'ok')).toEqual([]);
  expect(world.origin.requests).toHaveLength(calls.length + 1);
  expect(await world.sh(id, 'cat slow')).toBe('late');
  expect(logged('the broker has stopped')).toMatchObject([{ requestsCut: 0, connectionsCut: 0 }]);
  expect(logged('the daemon has stopped')).toHaveLength(1);
  expect(logged('adopted a running sandbox')).toMatchObject([{ sandbox: id }]);
  expect(readArgv(holder)).toEqual([]);
  await assertNoLeaks(world);
});

test('SIGHUP leaves the daemon running, and SIGTERM stops it as `down` does', async () => {
  const pid = await world.daemonPid();
  const stops = logged('the daemon has stopped').length;
  process.kill(pid, 'SIGHUP');
  await world.cli(['ls']);
  expect(await world.daemonPid()).toBe(pid);
  process.kill(pid, 'SIGTERM');
  await eventually(() => expect(logged('the daemon has stopped')).toHaveLength(stops + 1));
  expect(logged('the daemon begins to stop').at(-1)).toMatchObject({ signal: 'SIGTERM' });
});
