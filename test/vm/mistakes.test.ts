// What an operator may do to a home by accident. None of it may cost a sandbox.
import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import Sqlite from 'libsql';
import { expect, onTestFinished, test } from 'vitest';
import { readArgv } from '../../core/processes.ts';
import { locateImage } from '../../guest-image/image.ts';
import { requireRunsc } from '../../orchestrator/runtime/gvisor/binary.ts';
import { eventually } from '../support/eventually.ts';
import { createTestHome } from '../support/home.ts';
import { assertNoLeaks } from '../support/leaks.ts';
import { useWorld } from '../support/use-world.ts';
import { DROP_CACHES, VMM } from '../support/world.ts';

const world = useWorld({ sandbox: { memoryMiB: 256 }, broker: { workers: 1 } });
const CALL = 'curl -sS https://api.example.test/v1/me';
const at = (...parts) => join(world.home.root, ...parts);
const refusal = (text) => ({ code: 1, stderr: expect.stringMatching(text) });

async function runningAndPaused() {
  await world.cli(['ls']);
  const ids = [await world.create(), await world.create()];
  for (const id of ids) await world.remember(id, id);
  await world.post(ids[1], 'pause');
  return ids;
}

async function expectWhole(ids) {
  await world.cli(['ls']);
  for (const id of ids) expect([await world.recall(id), await world.sh(id, CALL)]).toEqual([id, 'ok']);
}

function otherHome() {
  const home = createTestHome();
  onTestFinished(() => home.run(['down']).then(() => home.remove()));
  return home;
}

test("a store that is missing, another home's or an older copy stops every command, and nothing is lost", async () => {
  const stranger = otherHome();
  await stranger.run(['secret', 'set', 'key'], { stdin: 'test-only-other-value' });
  await world.cli(['down']);
  fs.copyFileSync(world.home.database, at('older.db'));
  const ids = await runningAndPaused();
  const [machine] = world.machines();
  await world.cli(['down']);
  fs.renameSync(world.home.database, at('right.db'));

  for (const [file, finding] of [
    [undefined, /state.db is missing.*outkey restore/s],
    [stranger.database, /state.db is the store \S+, not/],
    [at('older.db'), /state.db is an older copy.*--in-place/s],
  ]) {
    if (file) fs.copyFileSync(file, world.home.database);
    for (const command of [['ls'], ['secret', 'list']])
      expect(await world.home.run(command)).toMatchObject(refusal(finding));
    expect((await world.home.run(['doctor'])).stdout).toMatch(
      new RegExp(`store +failed.*${machine} \\(running as`, 's'),
    );
    expect(fs.existsSync(world.home.database)).toBe(file !== undefined);
  }
  // The file alone is whole.
  for (const log of ['-wal', '-shm']) fs.rmSync(world.home.database + log, { force: true });
  fs.copyFileSync(at('right.db'), world.home.database);
  await expectWhole(ids);
});

test('under an older store, what it does not know is left alone and listed, and is there for the newer one', async () => {
  await world.cli(['down']);
  fs.copyFileSync(world.home.database, at('older.db'));
  await world.cli(['template', 'build', 'tools', '--setup', 'echo built >/home/user/proof']);
  const ids = await runningAndPaused();
  const { snapshot } = await world.get(ids[1]);
  const [vmm] = world.vmms();
  await world.cli(['down']);
  fs.renameSync(world.home.database, at('right.db'));
  fs.copyFileSync(at('older.db'), world.home.database);

  expect(await world.home.run(['restore', '--in-place'])).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('went back'),
  });
  expect(await world.cli(['ls', '--json'])).toBe('');
  const { stdout } = await world.home.run(['doctor']);
  for (const name of [vmm.machine, snapshot, 'default.tp-'])
    expect(stdout).toMatch(new RegExp(`folders +warning.*${name}`));

  await world.cli(['down']);
  fs.renameSync(at('right.db'), world.home.database);
  await expectWhole(ids);
  expect(await world.sh(await world.create({ template: 'tools' }), 'cat proof')).toBe('built');
  expect(await world.cli(['doctor'])).toMatch(/folders +ok/);
});

test('a daemon whose store is deleted under it saves that store, and stops', async () => {
  const ids = await runningAndPaused();
  const daemon = await world.daemonPid();
  fs.rmSync(world.home.database);
  await eventually(() => expect(readArgv(daemon)).toEqual([]));
  expect(await world.home.run(['ls'])).toMatchObject(refusal(/state.db is missing.*state.db.rescued/s));
  fs.renameSync(at('state.db.rescued'), world.home.database);
  await expectWhole(ids);
});

test('a copy of the store from before a port was closed does not open it again', async () => {
  const id = await world.create();
  const url = await world.cli(['port', id, '8080']);
  await world.cli(['down']);
  fs.copyFileSync(world.home.database, at('older.db'));
  await world.cli(['port', id, '8080', '--close']);
  await world.cli(['down']);
  fs.copyFileSync(at('older.db'), world.home.database);
  expect(await world.home.run(['ls'])).toMatchObject(refusal('older copy'));
  await world.cli(['restore', '--in-place']);
  await world.cli(['ls']);
  await expect(fetch(url)).rejects.toThrow('fetch failed');
});

test("a copy of a live home leaves the original's VMs alone", async () => {
  const id = await world.create();
  await world.remember(id, id);
  await world.sh(id, 'echo synced >note; sync');
  const vmms = world.vmms();
  const copy = otherHome();
  // The store and its write-ahead log must be copied at one instant.
  const daemon = await world.daemonPid();
  process.kill(daemon, 'SIGSTOP');
  try {
    execFileSync('cp', ['-a', `${world.home.root}/.`, copy.root]);
  } finally {
    process.kill(daemon, 'SIGCONT');
  }

  expect(await copy.run(['exec', id, '--', 'cat', 'note'])).toMatchObject({
    stdout: 'synced\n',
    stderr: expect.stringContaining('another copy of this data directory'),
  });
  expect(await copy.run(['rm', id])).toMatchObject({ code: 0 });
  expect(world.vmms()).toEqual(vmms);
  await expectWhole([id]);
  await assertNoLeaks(world);
});

test('a home that is renamed keeps its VMs, and one that is moved by a copy keeps their newest files', async () => {
  const id = await world.create();
  await world.remember(id, id);
  await world.cli(['down']);
  const renamed = otherHome();
  fs.renameSync(world.home.root, renamed.root);
  try {
    const recall = 'read -r value </dev/shm/ask; echo >/dev/shm/done; echo "$value"';
    expect((await renamed.run(['exec', id, '--', 'sh', '-c', recall])).stdout).toBe(`${id}\n`);
    await renamed.run(['down']);
  } finally {
    execFileSync('cp', ['-a', renamed.root, world.home.root]);
  }
  // The guest writes on after its disk was copied.
  await renamed.run(['exec', id, '--', 'sh', '-c', 'echo later >note; sync']);
  await renamed.run(['down']);
  fs.rmSync(renamed.root, { recursive: true });
  expect(await world.cli(['exec', id, '--', 'cat', 'note'])).toBe('later');
  await assertNoLeaks(world);
});

test('a running guest is saved whole although its files in the home were deleted', async () => {
  const id = await world.create();
  await world.remember(id, id);
  await world.sh(id, 'echo kept >note; sync');
  for (const name of ['disk', 'base-memory']) fs.rmSync(at('machines', world.machines()[0], name), { force: true });
  await world.post(id, 'pause');
  expect(await world.sh(id, `${DROP_CACHES}; cat note`)).toBe('kept');
  await expectWhole([id]);
});

test("a sandbox whose template is lost boots its files, and so does a template from another VMM's time", async () => {
  await world.cli(['template', 'build', 'lost', '--disk', '1G', '--setup', 'echo built >/home/user/proof']);
  const id = await world.create({ template: 'lost' });
  await world.sh(id, 'echo mine >note; sync');
  await world.post(id, 'pause');
  await world.cli(['down']);
  const store = new Sqlite(world.home.database);
  const folder = at('templates', store.prepare("select id from templates where name = 'lost'").get().id);
  store.close();
  fs.renameSync(folder, at('lost-template'));

  expect(await world.home.run(['resume', id])).toMatchObject(refusal('--from-disk'));
  await world.cli(['resume', id, '--from-disk']);
  expect(await world.sh(id, `cat proof note; ${CALL}`)).toBe('built\nmine\nok');
  expect(await world.get(id)).toMatchObject({ diskMiB: 1024, notice: expect.stringContaining('was lost') });

  const manifest = JSON.parse(fs.readFileSync(at('lost-template/template.json'), 'utf8'));
  world.home.write(
    'lost-template/template.json',
    JSON.stringify({ ...manifest, vmm: { ...manifest.vmm, version: '1.0' } }),
  );
  fs.renameSync(at('lost-template'), folder);
  expect(await world.home.run(['create', '--template', 'lost'])).toMatchObject(refusal('--from-disk'));
  const booted = await world.cli(['create', '--template', 'lost', '--from-disk']);
  await world.remember(booted, 'booted');
  await world.post(booted, 'pause');
  expect([await world.recall(booted), await world.sh(booted, 'cat proof')]).toEqual(['booted', 'built']);
});

test('without the cache a daemon adopts its guests, and makes new ones once the image is back', async () => {
  const ids = await runningAndPaused();
  await world.cli(['down']);
  const cache = at('cache');
  world.home.env.OUTKEY_CACHE = cache;
  // A runsc that is named would be copied into the empty cache.
  const runsc = VMM === 'gvisor' && (await requireRunsc(world.home.cache)).path;
  const { OUTKEY_RUNSC } = world.home.env;
  if (runsc) world.home.env.OUTKEY_RUNSC = '';
  onTestFinished(() => {
    delete world.home.env.OUTKEY_CACHE;
    world.home.env.OUTKEY_RUNSC = OUTKEY_RUNSC;
  });

  expect(await world.cli(['exec', ids[0], '--', 'sh', '-c', CALL])).toBe('ok');
  await world.post(ids[0], 'pause');
  expect(await world.home.run(['create'])).toMatchObject(refusal('outkey setup'));
  fs.mkdirSync(cache);
  for (const [part, path] of Object.entries(locateImage(world.home.cache).parts))
    fs.symlinkSync(path, locateImage(cache).parts[part]);
  if (runsc) fs.symlinkSync(dirname(runsc), join(cache, 'runsc'));
  await expectWhole(ids);
  expect(await world.sh(await world.create(), CALL)).toBe('ok');
  await world.cli(['down']);
});
