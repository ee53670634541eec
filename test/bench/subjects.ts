// Creating a sandbox and its first request, among 100,000 subjects and among 10. Each subject has a key of its own.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { Authority } from '../../broker/authority.ts';
import { prepareRow } from '../../broker/secrets/secret-rows.ts';
import { loadConfig } from '../../core/config.ts';
import { openDatabase } from '../../core/database.ts';
import { Secret } from '../../core/secret.ts';
import { MIB } from '../../core/units.ts';
import { eventually } from '../support/eventually.ts';
import { childrenOf } from '../support/processes.ts';
import { POLICY, World } from '../support/world.ts';
import { interleave, time } from './measure.ts';

const SUBJECTS = { large: 100_000, small: 10 };
const ROUNDS = 21;
const ROWS_AT_ONCE = 500;

export async function* subjects() {
  const worlds = { large: new World(), small: new World() };
  const sides = (measure) => ({ large: () => measure('large'), small: () => measure('small') });
  const row = (measure, { large, small }, unit, maxRatio?) => ({
    ...{ measure: `${measure}, 100,000 subjects`, value: large, unit },
    ...{ beside: '10 subjects', baseline: small, maxRatio },
  });
  try {
    for (const [size, world] of Object.entries(worlds))
      await fill(await world.open({ pool: { size: 1 } }), SUBJECTS[size]);
    let turn = 0;
    const firstRequest = (size) =>
      createAndCall(worlds[size], `user-${(turn++ * 7919) % SUBJECTS[size]}`, Object.values(worlds));
    await interleave(1, sides(firstRequest));
    const times = await interleave(ROUNDS, sides(firstRequest));
    for (const part of ['create', 'create and first request'])
      yield row(part, { large: times.large[part], small: times.small[part] }, 'ms', 1.2);
    yield row(
      "the worker's memory after those",
      await interleave(
        1,
        sides((size) => workerMiB(worlds[size])),
      ),
      'MB',
      1.2,
    );
    const page = (size) => time(() => worlds[size].api.call('GET', '/v1/subjects?limit=5&after=user-4'));
    yield row('a page of subjects', await interleave(101, sides(page)), 'ms', 2);
    const secrets = (size) => time(() => worlds[size].api.call('GET', '/v1/secrets?limit=5'));
    yield row('the first page of secrets', await interleave(101, sides(secrets)), 'ms', 2);
  } finally {
    for (const world of Object.values(worlds)) await world.close();
  }
}

async function createAndCall(world, subject, all) {
  for (const { api } of all) await eventually(async () => assert.equal((await api.call('GET', '/healthz')).warm, 1));
  let id;
  const create = await time(async () => (id = await world.create({ subject })));
  const request = await time(() => world.exec(id, ['curl', '-sSf', 'https://api.example.test/v1/me']));
  if (world.origin.requests.at(-1)?.headers.authorization !== `Bearer key-of-${subject}`)
    throw new Error('The key is wrong.');
  await world.api.call('DELETE', `/v1/sandboxes/${id}`);
  return { create, 'create and first request': create + request };
}

async function workerMiB(world) {
  const worker = childrenOf(await world.daemonPid()).find(({ argv }) =>
    argv.some((word) => /workers\/main/.test(word)),
  );
  return (Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${worker.pid}/status`, 'utf8'))[1]) * 1024) / MIB;
}

/** These are the rows that `secret set --subject` would have written, each under a key of its own. */
async function fill(world, count) {
  const { home } = world;
  // The pool is stocked once the first sandbox has booted the template.
  await world.api.call('DELETE', `/v1/sandboxes/${await world.create()}`);
  await world.cli([
    'policy',
    'apply',
    home.write('own.yaml', POLICY.replace('secret: api-key', 'secret: api-key, perSubject: true')),
  ]);
  const database = openDatabase(home);
  const { keys, secrets } = await Authority.open({ home, config: loadConfig(home), database });
  const shared = await secrets.describe({ tenant: 'default', name: 'api-key' });
  for (let first = 0; first < count; first += ROWS_AT_ONCE) {
    const names = Array.from({ length: Math.min(ROWS_AT_ONCE, count - first) }, (_, at) => `user-${first + at}`);
    const rows = names.map(async (subject) =>
      (await prepareRow(keys, { ...shared, subject }))(new Secret(`key-of-${subject}`)),
    );
    await database
      .insertInto('secrets')
      .values(await Promise.all(rows))
      .execute();
  }
  await database.destroy();
}
