// What the Firecracker driver sends, against Firecracker's API specification. No Firecracker runs here.
import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Ajv } from 'ajv';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { Cgroups } from '../../core/cgroups.ts';
import { Drafts } from '../../orchestrator/host/drafts.ts';
import { Machines } from '../../orchestrator/runtime/microvm/machines.ts';
import { checkBinaries } from '../../orchestrator/runtime/firecracker/binaries.ts';
import { Firecracker } from '../../orchestrator/runtime/firecracker/driver.ts';
import { writeFakeFirecracker } from '../support/fake-firecracker.ts';
import { discardAll } from '../support/machines.ts';
import { listProcesses } from '../support/processes.ts';
import { Machine } from '../../orchestrator/runtime/machine.ts';

const SPECIFICATION = process.env.OUTKEY_FIRECRACKER_SPEC;
const root = fs.mkdtempSync(join(tmpdir(), 'outkey-contract-'));
afterAll(() => fs.rmSync(root, { recursive: true }));

async function openDriver() {
  const folder = fs.mkdtempSync(join(root, 'driver-'));
  const binaries = await checkBinaries(writeFakeFirecracker(folder, '1.16.1'));
  const machines = new Machines(
    new Firecracker(async () => binaries),
    await Cgroups.open(),
    join(folder, 'machines'),
    new Drafts(folder),
  );
  onTestFinished(() => discardAll(machines, folder));
  const file = (name) => {
    fs.writeFileSync(join(folder, name), name);
    return join(folder, name);
  };
  const hardware = {
    resources: { cpus: 2, memoryMiB: 512, diskMiB: 256 },
    kernel: file('k'),
    initramfs: file('i'),
    root: file('r'),
  };
  return { folder, machines, hardware, disk: file('d'), state: { memory: file('m'), devices: file('s') } };
}

/** Takes the driver through all that it can do. */
async function recordRequests() {
  const { folder, machines, hardware, disk, state } = await openDriver();
  const booted = new Machine(await machines.launch(hardware, { disk }));
  await booted.captureFrozen(fs.mkdtempSync(join(folder, 'capture-')));
  await booted.destroy();
  const restored = new Machine(await machines.launch(hardware, { disk, state }));
  const adopted = new Machine(await machines.adopt(restored.id, async () => hardware));
  await adopted.instance.thaw();
  await adopted.destroy();
  expect(await restored.instance.ended).toBe('its VMM ended');
  await restored.destroy();
  return fs
    .readFileSync(join(folder, 'requests.jsonl'), 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
}

function faultsOf({ method, path, body }, { paths, definitions }) {
  const pattern = (template) => new RegExp(`^${template.replace(/\{(\w+)\}/g, '(?<$1>\\w+)')}$`);
  const template = Object.keys(paths).find((each) => pattern(each).test(path));
  const operation = paths[template]?.[method.toLowerCase()];
  if (!operation) return ['no such operation'];
  const schema = operation.parameters?.find((parameter) => parameter.in === 'body')?.schema;
  if (!schema) return body ? ['it takes no body'] : [];
  // Firecracker refuses unknown fields, which its specification leaves unsaid.
  const closed = Object.entries(definitions).map(([name, each]) => [
    name,
    { ...each, additionalProperties: !each.properties },
  ]);
  const validate = new Ajv({ strict: false, validateFormats: false }).compile({
    ...schema,
    definitions: Object.fromEntries(closed),
  });
  const mismatched = Object.entries(pattern(template).exec(path).groups ?? {}).filter(
    ([name, value]) => body[name] !== value,
  );
  return [...(validate(body) ? [] : validate.errors), ...mismatched];
}

test('every request is one that the specification allows', async ({ skip }) => {
  skip(!SPECIFICATION, "set OUTKEY_FIRECRACKER_SPEC to a copy of Firecracker's firecracker.yaml");
  const specification = parse(fs.readFileSync(SPECIFICATION, 'utf8'));
  const requests = await recordRequests();
  expect(requests.map((request) => [request.path, faultsOf(request, specification)])).toEqual(
    requests.map(({ path }) => [path, []]),
  );

  const wrong = [
    { method: 'PATCH', path: '/vm', body: { state: 'Running' } },
    { method: 'PUT', path: '/actions', body: { action_type: 'InstanceStart', extra: 1 } },
    { method: 'PUT', path: '/drives/a', body: { drive_id: 'b', is_root_device: false } },
    { method: 'POST', path: '/vm' },
  ];
  expect(wrong.map((request) => faultsOf(request, specification).length)).toEqual([1, 1, 1, 1]);
});

test('a guest that is adopted after Firecracker was replaced is saved as by the one that runs it', async () => {
  const { folder, machines, hardware, disk } = await openDriver();
  const { id } = await machines.launch(hardware, { disk });
  Object.assign(machines.vmm, { version: '1.17', snapshotFormat: '11.0.0' });
  const adopted = new Machine(await machines.adopt(id, async () => hardware));
  const { running } = await adopted.captureFrozen(fs.mkdtempSync(join(folder, 'capture-')));
  expect(running.savedBy).toMatchObject({ version: '1.16', snapshotFormat: '10.0.0' });
  await adopted.destroy();
});

test('a boot starts last, a load comes first and alone, and both track dirty pages', async () => {
  const requests = await recordRequests();
  expect(requests.map(({ method, path }) => `${method} ${path}`)).toEqual([
    ...[
      'PUT /machine-config',
      'PUT /boot-source',
      'PUT /drives/root',
      'PUT /drives/disk',
      'PUT /network-interfaces/net',
    ],
    ...[
      'PUT /balloon',
      'PUT /actions',
      'PATCH /vm',
      'PUT /snapshot/create',
      'PUT /snapshot/load',
      'GET /',
      'PATCH /vm',
    ],
  ]);
  expect(requests.filter(({ body }) => body?.track_dirty_pages).map(({ path }) => path)).toEqual([
    '/machine-config',
    '/snapshot/load',
  ]);
  // The specification is of a version that is not released yet, and these are new in it.
  expect(JSON.stringify(requests)).not.toMatch(/huge_pages|emit_id/);
});

test('every drive and the network are rate-limited', async () => {
  const devices = (await recordRequests()).filter(({ path }) => /^\/(drives|network-interfaces)\//.test(path));
  const limiters = devices.flatMap(({ body }) => body.rate_limiter ?? [body.rx_rate_limiter, body.tx_rate_limiter]);
  const limit = { size: expect.any(Number), refill_time: expect.any(Number) };
  expect(limiters).toMatchObject(Array(4).fill({ bandwidth: limit, ops: limit }));
});

test("a refusal is passed on in Firecracker's words, and leaves nothing", async () => {
  const { folder, machines, hardware, disk, state } = await openDriver();
  fs.writeFileSync(join(folder, 'requests.jsonl.refuse'), '');
  await expect(machines.launch(hardware, { disk, state })).rejects.toThrow(
    /^Firecracker did not start: .*\/snapshot\/load: Told to refuse\.$/,
  );
  expect(fs.readdirSync(join(folder, 'machines'))).toEqual([]);
  expect(listProcesses().filter(({ argv }) => argv.some((word) => word.startsWith(folder)))).toEqual([]);
});
