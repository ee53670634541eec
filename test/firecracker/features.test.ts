// The features that depend on the VMM: templates, a repository's round trip, and a host whose disk fills up.
import { execFileSync } from 'node:child_process';
import { readFileSync, rmSync, statfsSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { requireFirecracker } from '../../orchestrator/runtime/choose.ts';
import { eventually } from '../support/eventually.ts';
import { installImageTools, makeImage, writeLayout } from '../support/oci.ts';
import { Checkout } from '../support/repository.ts';
import { makeVolume } from '../support/volume.ts';
import { DROP_CACHES, World } from '../support/world.ts';

const MIB = 2 ** 20;
const volume = makeVolume(8192);
const world = new World();

beforeAll(async () => {
  await installImageTools();
  await world.open({ sandbox: { memoryMiB: 256 }, broker: { workers: 1 } }, volume.mount);
});
afterEach(() => world.removeAll());
afterAll(() => volume.close(world));

test('a template is set up through the broker, and its sandboxes keep its process through a pause', async () => {
  const keeper = 'value=$$-started; while :; do echo $value >/dev/shm/ask; read -r _ </dev/shm/done; done';
  await world.cli([
    ...['template', 'build', 'app', '--policy', 'agent', '--start', keeper],
    ...['--setup', 'curl -sS https://api.example.test/v1/setup >note; mkfifo /dev/shm/ask /dev/shm/done'],
  ]);
  expect(world.origin.requests.at(-1).headers.authorization).toBe(`Bearer ${world.secret}`);

  const id = await world.create({ template: 'app' });
  const value = await world.recall(id);
  expect(value).toMatch(/^\d+-started$/);
  await world.post(id, 'pause');
  expect([await world.recall(id), await world.sh(id, `${DROP_CACHES}; cat note`)]).toEqual([value, 'ok']);
});

test('an OCI image with one static program boots as a template', async () => {
  // The jailer is the one static program that every host of this suite has.
  const { jailer, version } = await requireFirecracker(world.home.cache);
  const image = await makeImage([[{ name: 'program', mode: 0o755, content: readFileSync(jailer) }]]);
  const layout = writeLayout(image, join(world.home.root, 'image'));
  await world.cli(['template', 'build', 'bare', '--image', `oci:${layout}:v1`]);
  const id = await world.create({ template: 'bare' });
  expect(await world.exec(id, ['/program', '--version'])).toMatchObject({
    exitCode: 0,
    stdout: expect.stringContaining(version),
  });
});

test("a repository goes in, and a branch's change comes back as a patch and as a ref", async () => {
  const repo = new Checkout(world.home, { 'app.js': 'one\n' }).write({ 'draft.js': 'uncommitted\n' });
  onTestFinished(() => repo.remove());
  await repo.cli(['create', '--name', 'fix', '--repo', '.']);
  const [child] = await world.branch('fix');
  await world.sh(child, 'cat draft.js >>app.js');
  expect(await repo.cli(['diff', child])).toContain('\n one\n+uncommitted');
  const ref = await repo.cli(['pull', child]);
  expect(repo.sh(`git show ${ref}:app.js`)).toBe('one\nuncommitted');
  expect(await world.sh('fix', 'cat app.js')).toBe('one');
});

test("a guest is frozen before the host's disk is full, and loses nothing", async () => {
  const id = await world.create();
  const filler = join(world.home.root, 'filler');
  onTestFinished(() => rmSync(filler, { force: true }));
  const { bavail, bsize } = statfsSync(world.home.root);
  execFileSync('fallocate', ['-l', String(bavail * bsize - 270 * MIB), filler]);
  const writing = world.sh(id, 'yes | head -c 20M >large; sync large');
  await eventually(async () => expect((await world.get(id)).notice).toContain('frozen'));
  rmSync(filler);
  await writing;
  await eventually(async () => expect((await world.get(id)).notice).toBeNull());
  expect(await world.sh(id, `${DROP_CACHES}; yes | head -c 20M | cmp - large && echo same`)).toBe('same');
});
