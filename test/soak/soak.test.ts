// Random lifecycle operations and brokered traffic, through an upgrade, while everything that can fail does.
import { randomInt } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { CLI } from '../support/home.ts';
import { assertNoLeaks } from '../support/leaks.ts';
import { startOrigin } from '../support/origin.ts';
import { buildRelease } from '../support/release.ts';
import { filesHolding, memoryHolds } from '../support/search.ts';
import { makeVolume } from '../support/volume.ts';
import { VMM, World } from '../support/world.ts';
import { injectFaults } from './faults.ts';
import { Load } from './load.ts';
import { Run } from './run.ts';
import { MODEL_HOST, Subjects } from './subjects.ts';

const minutes = Number(process.env.OUTKEY_SOAK_MINUTES ?? 30);
const seed = process.env.OUTKEY_SOAK_SEED ?? `${randomInt(1e9)}`;
const vendor = await startOrigin({ hosts: [MODEL_HOST] });
const CONFIG = {
  sandbox: { memoryMiB: 256 },
  broker: { workers: 2 },
  audit: { rotateMiB: 1 },
  upstream: { hosts: { [MODEL_HOST]: vendor.address }, ca: ['vendor.pem'] },
};
const DRIVERS = 3;
/** The last release runs this share of the soak. It has no gVisor. */
const RELEASE_SHARE = VMM === 'gvisor' ? 0 : 1 / 6;

const CHECKS = [
  ...['states checked', 'echoes checked', "subjects' keys checked"],
  ...['chats sent', 'chats stopped', 'model calls stopped'],
];

const volume = makeVolume(6144);
const world = new World();

beforeAll(async () => {
  const program = RELEASE_SHARE > 0 ? await buildRelease() : CLI;
  await world.open({ ...CONFIG, pool: { size: 1 } }, (home) => {
    volume.mount(home);
    home.program = program;
    home.write('vendor.pem', vendor.ca);
  });
  await world.create().then(() => world.removeAll());
}, 1_200_000);
afterAll(() => vendor.close());
afterAll(() => volume.close(world));

const tally = (items) => items.reduce((counts, item) => counts.set(item, (counts.get(item) ?? 0) + 1), new Map());

test(`${minutes} minutes of faults lose nothing, leak nothing and leave a whole log (seed ${seed})`, async () => {
  const run = new Run(world, { seed, minutes });
  const subjects = new Subjects(run);
  const load = new Load(run, subjects);
  const machines = new Set();
  vendor.handler = (request, response) => subjects.answer(request, response);
  world.origin.handler = (request, response) => {
    if (!request.url.startsWith('/v1/')) return subjects.answer(request, response);
    const { authorization } = request.headers;
    if (!load.secrets.includes(authorization?.slice('Bearer '.length))) run.violate(`${request.url} had another key`);
    return response.setHeader('x-echo', authorization).end(authorization);
  };

  /** The callers go on meanwhile. The faults wait, since the release's own recovery is not on trial. */
  async function upgrade() {
    await sleep(RELEASE_SHARE * minutes * 60_000);
    world.home.program = CLI;
    await world.cli(['restart']);
    run.counts['sandboxes at the upgrade'] = load.guests.size;
    await subjects.prepare();
  }

  let isCalm = false;
  const supervisor = (async () => {
    for (; !isCalm; await sleep(500)) {
      for (const machine of world.machines()) machines.add(machine);
      await world.daemonPid().catch(() => world.home.run(['ls']));
    }
  })();
  await Promise.all([
    upgrade().then(() => injectFaults(run, load)),
    load.administer(),
    ...Array.from({ length: DRIVERS }, () => load.drive()),
  ]);
  isCalm = true;
  await supervisor;
  await world.cli(['ls']);

  // Nothing acknowledged is lost, and every sandbox works.
  await load.checkSettings();
  for (const guest of load.guests.values()) {
    if (!(await guest.write())) run.violate(`${guest.id} cannot be written to`);
    const { reply } = await run.call('last call', 'POST', `${guest.path}/exec`, {
      command: ['curl', '-so/dev/null', '-w%{http_code}', 'https://api.example.test/v1/last'],
    });
    if (reply?.stdout !== '200') run.violate(`${guest.id} has no network`);
    const names = (await world.checkpoints(guest.id)).map(({ name }) => name);
    expect.soft(names).toEqual(expect.arrayContaining([...guest.checkpoints.keys()]));
  }
  const strangers = (await world.list()).filter(({ id }) => !load.guests.has(id));
  const requests = [...world.origin.requests, ...vendor.requests];
  Object.assign(run.counts, {
    'requests at the origin': requests.length,
    VMs: machines.size,
    'sandboxes unheard of': strangers.length,
  });
  for (const name of Object.keys(run.counts).sort()) process.stderr.write(`${run.counts[name]}\t${name}\n`);
  expect.soft(run.violations).toEqual([]);
  const operations = [
    'create',
    'write',
    'pause',
    'resume',
    'checkpoints',
    'rollback',
    'branch',
    'delete',
    'secret',
    'policy',
  ];
  const wanted = [...operations.map((name) => `${name}: acknowledged`), ...CHECKS];
  expect.soft(wanted.filter((name) => !run.counts[name])).toEqual([]);
  expect.soft(strangers.filter(({ id }) => load.removed.has(id))).toEqual([]);
  expect.soft(strangers.length).toBeLessThanOrEqual(load.unheard);
  expect.soft(Object.keys(run.counts).filter((name) => name.startsWith('fault: '))).toHaveLength(5);

  // No version of a secret is anywhere but at the origin.
  expect.soft(filesHolding(world.home.root, world.secret)).toEqual([]);
  expect.soft(world.vmms().filter(({ pid }) => memoryHolds(pid, world.secret))).toEqual([]);

  // The log is intact, and has every request that the origin saw.
  expect.soft(JSON.parse((await world.home.run(['audit', 'verify', '--json'])).stdout).problems).toEqual([]);
  const recorded = tally((await world.home.auditEntries()).flatMap(({ secret, path }) => (secret ? path : [])));
  const seen = tally(requests.map(({ url }) => url));
  expect.soft([...seen].filter(([path, count]) => count > (recorded.get(path) ?? 0))).toEqual([]);

  // Nothing is left over, but for the pool's one VM. It is looked for before a restart could sweep it up.
  await world.create();
  await world.removeAll();
  expect.soft(['scratch', 'snapshots/default'].flatMap((name) => readdirSync(join(world.home.root, name)))).toEqual([]);
  await eventually(() => expect([world.machines(), world.vmms()].map(({ length }) => length)).toEqual([1, 1]));
  await world.cli(['down']);
  world.configure(CONFIG);
  await world.cli(['ls']);
  await assertNoLeaks(world, [...machines]);
});
