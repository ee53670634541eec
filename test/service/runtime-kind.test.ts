// Which saved memory loads after the host has changed under it.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { useService } from '../support/service.ts';

const service = useService();
const FIRST = { snapshotFormat: '10.0.0', hostKernel: '6.1' };

const runOn = (details) => service.restart(() => (service.host.details = details));
const templates = () => readdirSync(join(service.home.root, 'templates'));

async function saveOn(details) {
  await runOn(details);
  await service.cli(['template', 'build', 'mine']);
  const id = await service.create();
  await service.note(id, 'kept');
  await service.post(id, 'pause');
  return id;
}

test.for([
  [{ snapshotFormat: '11.0.0' }, /format 10\.0\.0 on Linux 6\.1, and this host runs .* format 11\.0\.0/],
  [{ hostKernel: '5.10' }, /on Linux 6\.1, and this host runs .* on Linux 5\.10/],
])('with %j, saved memory is refused and kept, and the base template is built again', async ([change, cause]) => {
  const id = await saveOn(FIRST);
  await runOn({ ...FIRST, ...change });
  const message = expect.stringMatching(cause);
  await expect(service.post(id, 'resume')).rejects.toMatchObject({ code: 'memory_unusable', message });
  await expect(service.create({ template: 'mine' })).rejects.toMatchObject({ code: 'conflict', message });
  const before = templates();
  await service.create();
  expect(templates().filter((name) => !before.includes(name))).toHaveLength(1);

  await runOn(FIRST);
  expect(await service.notes(id)).toEqual(['kept', 'kept']);
});

test('a snapshot and a template that state neither a format nor a kernel still load', async () => {
  const id = await saveOn({});
  await runOn(FIRST);
  expect(await service.notes(id)).toEqual(['kept', 'kept']);
  expect(await service.get(await service.create({ template: 'mine' }))).toMatchObject({ state: 'running' });
});
