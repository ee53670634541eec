// Many subjects on two workers, while keys rotate and tokens are refreshed. The origin checks whose key each request has.
import fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { API, bearerOf, formOf, sendJson, SubjectService } from '../support/subjects.ts';

const SEED = Number(process.env.OUTKEY_SEED ?? 22);
const SUBJECTS = ['ada', 'Ada', 'ada/1', 'bob', 'bob@1', 'cy', 'dan', 'mail'];
const service = new SubjectService();
/** The refresh token that each subject must send next. The issuer takes each once. */
const expected = new Map();
const faults = [];
const counts = { plain: 0, minted: 0, refreshes: 0 };
let serial = 0;

const valueFor = (kind, subject) => `${kind}.${Buffer.from(subject).toString('hex')}.${serial++}.padding`;
const subjectOf = (value = '') => Buffer.from(value.split('.')[1] ?? '', 'hex').toString();

function serve(seen, response) {
  const url = new URL(seen.url, API);
  if (url.pathname === '/token') {
    const { refresh_token } = formOf(seen);
    const subject = subjectOf(refresh_token);
    if (!expected.get(subject)?.delete(refresh_token)) faults.push(`${refresh_token} was spent twice`);
    const next = valueFor('refresh', subject);
    expected.get(subject)?.add(next);
    counts.refreshes++;
    // So short a life has tokens renewed throughout the test.
    return sendJson(response, { access_token: valueFor('minted', subject), refresh_token: next, expires_in: 1 });
  }
  const kind = url.pathname.slice(1);
  const key = bearerOf(seen);
  if (!key?.startsWith(kind) || subjectOf(key) !== url.searchParams.get('as')) faults.push(`${seen.url} had ${key}`);
  counts[kind]++;
  return response.end(key);
}

async function rotate(kind, subject) {
  const value = valueFor(kind, subject ?? 'everybody');
  if (kind === 'refresh') expected.set(subject, (expected.get(subject) ?? new Set()).add(value));
  await service.owner.secrets.set(kind, value, { subject });
}

beforeAll(async () => {
  await service.openWith({ hosts: ['auth.example.test'], config: { broker: { workers: 2 } } });
  service.origin.handler = serve;
  const oauth2 = { tokenUrl: 'https://auth.example.test/token', clientId: 'agent', refreshToken: 'refresh' };
  await service.owner.secrets.set('client', 'the-client-secret');
  for (const subject of [undefined, ...SUBJECTS]) for (const kind of ['plain', 'refresh']) await rotate(kind, subject);
  await service.apply({
    name: 'assistant',
    credentials: {
      plain: { secret: 'plain', perSubject: true, inject: 'bearer' },
      minted: { secret: 'client', perSubject: true, mint: { oauth2 } },
    },
    rules: ['plain', 'minted'].map((name) => ({ allow: `${API}/${name}`, credential: name })),
  });
});
afterAll(() => service.close());

test(`every request carries its own subject's key (seed ${SEED})`, async () => {
  const sandboxes = [];
  const create = async (subject) =>
    sandboxes.push({ subject, id: await service.create({ policy: 'assistant', subject }) });
  for (const subject of SUBJECTS) await create(subject);
  async function request(kind, { id, subject }) {
    const { status, body } = await service.fetchAs(id, `${API}/${kind}?as=${encodeURIComponent(subject)}`);
    if (status !== 200 || body.includes('.padding')) faults.push(`${subject} got ${status} ${body}`);
  }
  const steps = {
    plain: [10, (sandbox) => request('plain', sandbox)],
    minted: [14, (sandbox) => request('minted', sandbox)],
    rotatePlain: [2, ({ subject }) => rotate('plain', subject)],
    reconnect: [2, ({ subject }) => rotate('refresh', subject)],
    rotateShared: [1, () => rotate('plain', undefined)],
    create: [1, ({ subject }) => create(subject)],
    branch: [1, async ({ id, subject }) => sandboxes.push({ subject, id: (await service.branch(id))[0] })],
  };
  const step = fc.oneof(...Object.values(steps).map(([weight, run]) => ({ weight, arbitrary: fc.constant(run) })));
  const batches = fc.sample(fc.array(fc.tuple(step, fc.nat()), { minLength: 16, maxLength: 16 }), {
    seed: SEED,
    numRuns: 40,
  });
  for (const batch of batches) await Promise.all(batch.map(([run, pick]) => run(sandboxes[pick % sandboxes.length])));

  expect(faults).toEqual([]);
  expect(Math.min(counts.plain, counts.minted)).toBeGreaterThan(100);
  expect(counts.refreshes).toBeGreaterThan(SUBJECTS.length);
});
