// `outkey restart`, with a script in place of systemctl.
import { once } from 'node:events';
import { chmodSync, readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { CLI } from '../support/home.ts';
import { World } from '../support/world.ts';

const world = new World();
beforeAll(async () => void (await world.open()));
afterAll(() => world.close());

/** Each key is a property of the unit. Returns a function that gives the restarts that were asked for. */
function mockSystemctl(properties: Record<string, string | number> = {}) {
  const { home } = world;
  const log = home.write('restarts', '');
  const answers = Object.entries(properties).map(([name, value]) => `*=${name}*outkey.service) echo '${value}' ;;`);
  const outkey = `'${process.execPath}' '${CLI}'`;
  const restart = `restart*) echo "$*" >>'${log}'; ${outkey} down; ${outkey} ls ;;`;
  const script = home.write('bin/systemctl', `#!/bin/sh\ncase "$*" in\n${[...answers, restart].join('\n')}\nesac\n`);
  chmodSync(script, 0o755);
  home.env.PATH = `${dirname(script)}:${process.env.PATH}`;
  return () => readFileSync(log, 'utf8');
}

test('it replaces a daemon that a command started, unless config.yaml does not load', async () => {
  const restarts = mockSystemctl({ UnitFileState: 'enabled', Environment: `OUTKEY_HOME=${world.home.root}-other` });
  const first = await world.daemonPid();
  world.home.write('config.yaml', 'pool: { size: many }');
  expect(await world.home.run(['restart'])).toMatchObject({ code: 1, stderr: expect.stringContaining('config.yaml') });
  expect(await world.daemonPid()).toBe(first);
  world.configure({});
  expect(await world.home.run(['restart'])).toMatchObject({ code: 0, stderr: 'Restarted the daemon.\n' });
  expect([(await world.daemonPid()) === first, restarts()]).toEqual([false, '']);
});

test("it leaves a supervisor's daemon alone, and has systemd restart its own", async () => {
  await world.cli(['down']);
  const served = world.home.spawn(['serve']);
  served.stderr.resume();
  const exited = once(served, 'exit');
  await eventually(async () => expect(await world.api.call('GET', '/healthz')).toMatchObject({ pid: served.pid }));
  mockSystemctl({ MainPID: 0 });
  expect(await world.home.run(['restart'])).toMatchObject({ code: 1, stderr: expect.stringContaining('supervisor') });

  const restarts = mockSystemctl({ MainPID: served.pid });
  expect((await world.home.run(['restart'])).stderr).toBe('Restarted the daemon, as outkey.service.\n');
  expect([await exited, restarts()]).toEqual([[0, null], 'restart -- outkey.service\n']);
});

test('with no daemon, an enabled unit for this data directory starts it', async () => {
  await world.cli(['down']);
  const restarts = mockSystemctl({ UnitFileState: 'enabled', Environment: `OUTKEY_HOME=${world.home.root} A=b` });
  expect((await world.home.run(['restart'])).stderr).toBe('Started the daemon, as outkey.service.\n');
  expect(restarts()).toBe('restart -- outkey.service\n');
});
