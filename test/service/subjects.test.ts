// One policy, many end users: each sandbox gets its own subject's key, and nobody else's.
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { Sandbox } from 'e2b';
import { sql } from 'kysely';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { Outkey } from '../../clients/sdk/index.ts';
import { openDatabase } from '../../core/database.ts';
import { startBroker } from '../support/broker.ts';
import { PATIENTLY } from '../support/stage.ts';
import { API, bearerOf, SubjectService } from '../support/subjects.ts';
import { addTeam, idsOf, linesOf } from '../support/teams.ts';

const service = new SubjectService();
const keyOf = (subject) => `key-of-${Buffer.from(subject).toString('hex')}`;
const POLICY = {
  name: 'assistant',
  credentials: {
    crm: { secret: 'crm', perSubject: true, env: 'CRM', inject: 'bearer' },
    few: { secret: 'crm', perSubject: true, inject: 'bearer', budget: '2/day' },
    common: { secret: 'api-key', inject: 'bearer' },
  },
  rules: ['crm', 'few', 'common'].map((name) => ({ allow: `${API}/${name}`, credential: name })),
};
let owner;

beforeAll(async () => {
  await service.openWith();
  ({ owner } = service);
  await owner.secrets.set('crm', 'the-shared-value');
  for (const subject of ['ada', 'bob']) await give(subject);
  await service.apply(POLICY);
});
afterEach(() => service.removeAll());
afterAll(() => service.close());

const give = (subject, value = keyOf(subject)) => owner.secrets.set('crm', value, { subject });
const createFor = (subject, more) => service.create({ policy: 'assistant', subject, ...more });
const refused = (call, code, words = /./) =>
  expect(call).rejects.toMatchObject({ code, message: expect.stringMatching(words) });

/** Gives the key that the origin saw, or the error with which the broker refused. */
async function sent(id, path = 'crm') {
  const { status, body } = await service.fetchAs(id, `${API}/${path}`);
  return status === 200 ? bearerOf(service.origin.requests.at(-1)) : JSON.parse(body).error;
}

test("a sandbox, its branches and its checkpoints' copies send its subject's key, under one placeholder", async () => {
  const [ada, bob] = [await createFor('ada'), await createFor('bob')];
  const [branch] = await service.branch(ada);
  const { id: from } = await service.post(ada, 'checkpoints');
  const copy = await service.create({ from, policy: 'assistant' });
  await refused(service.create({ from, subject: 'bob' }), 'invalid_input');
  await service.restart();
  for (const id of [ada, branch, copy]) expect(await sent(id)).toBe(keyOf('ada'));
  expect([await sent(bob), await sent(bob, 'common')]).toEqual([keyOf('bob'), service.secret]);

  const placeholderOf = async (id) => (await service.exec(id, ['printenv', 'CRM'])).stdout.trim();
  const placeholder = await placeholderOf(ada);
  expect([placeholder.length > 11, await placeholderOf(bob)]).toEqual([true, placeholder]);
  service.origin.handler = (seen, response) => response.end(bearerOf(seen));
  onTestFinished(() => void (service.origin.handler = (_, response) => response.end('ok')));
  expect((await service.fetchAs(ada, `${API}/crm`)).body).not.toContain(keyOf('ada'));
});

test('a subject with no key is told so before a guest starts, and the shared secret never stands in', async () => {
  await refused(createFor(undefined), 'missing_secret', /no subject was named/);
  await expect(createFor("o'brien")).rejects.toMatchObject({
    code: 'missing_secret',
    fix: String.raw`echo "$KEY" | outkey secret set crm --subject 'o'\''brien'`,
  });
  expect(service.remains().guests).toEqual([]);

  await give('cy');
  const cy = await createFor('cy');
  const { id: from } = await service.post(cy, 'checkpoints');
  await owner.secrets.remove('crm', { subject: 'cy' });
  await refused(service.create({ from, policy: undefined }), 'missing_secret');
  await expect.poll(() => sent(cy), PATIENTLY).toBe('missing_secret');

  const shared = {
    name: 'changing',
    credentials: { crm: { secret: 'crm', inject: 'bearer' } },
    rules: [POLICY.rules[0]],
  };
  await service.apply(shared);
  const [nobody, ada] = [await service.create({ policy: 'changing' }), await createFor('ada', { policy: 'changing' })];
  expect([await sent(nobody), await sent(ada)]).toEqual(['the-shared-value', 'the-shared-value']);
  await service.apply({ ...POLICY, name: 'changing' });
  expect([await sent(nobody), await sent(ada)]).toEqual(['missing_secret', keyOf('ada')]);
});

test("a row that is given another subject's name does not open", async () => {
  for (const subject of ['victim', 'thief']) await give(subject);
  const database = openDatabase(service.home);
  await sql`update secrets set (wrapped_key, sealed_value) =
    (select wrapped_key, sealed_value from secrets where subject = 'victim') where subject = 'thief'`.execute(database);
  await database.destroy();
  expect(await sent(await createFor('thief'))).toBe('corrupt_data');
  await owner.subjects.remove('thief');
});

test("a budget counts for each subject, across that subject's sandboxes", async () => {
  const [first, second, bob] = [await createFor('ada'), await createFor('ada'), await createFor('bob')];
  const outcomes = [];
  for (const id of [first, second, first, bob, bob, bob]) outcomes.push(await sent(id, 'few'));
  expect(outcomes).toEqual([keyOf('ada'), keyOf('ada'), 'rate_limited', keyOf('bob'), keyOf('bob'), 'rate_limited']);
});

test("E2B's metadata names the subject, and a snapshot's name holds within one", async () => {
  const flags = ['--role', 'operator', '--policy', 'assistant', '--e2b'];
  const apiKey = await service.cli(['token', 'create', 'sdk', ...flags]);
  const options = { apiKey, apiUrl: service.e2bUrl, sandboxUrl: service.e2bUrl, domain: 'outkey.invalid' };
  const as = (subject) => ({ ...options, metadata: { 'outkey.subject': subject } });
  const ada = await Sandbox.create(as('ada'));
  expect(await sent(ada.sandboxId)).toBe(keyOf('ada'));
  const { snapshotId } = await ada.createSnapshot({ name: 'ready' });
  expect(await sent((await Sandbox.create('ready', as('ada'))).sandboxId)).toBe(keyOf('ada'));
  await expect(Sandbox.create('ready', as('bob'))).rejects.toThrow(/no template/);
  await expect(Sandbox.create(snapshotId, as('bob'))).rejects.toThrow(/its size, policy and subject/);
  expect(await Sandbox.deleteSnapshot(snapshotId, options)).toBe(true);
  await expect(Sandbox.create(options)).rejects.toThrow(/no subject was named/);
  await expect(Sandbox.create(as('a\nb'))).rejects.toThrow(/not a valid subject/);
});

test("a workload's token carries its subject, whose revocation reaches it", async () => {
  const broker = await startBroker(service.home);
  onTestFinished(() => broker.stop());
  await give('eve');
  const tokenFor = (subject) => service.cli(['broker', 'token', 'assistant', '--subject', subject]);
  const [eve, bob] = await Promise.all([tokenFor('eve'), tokenFor('bob')]);
  const call = async (token) => {
    const { status } = await broker.curl('--proxy-user', `any:${token}`, `${API}/crm`);
    return status === 200 ? bearerOf(service.origin.requests.at(-1)) : status;
  };
  expect([await call(eve), await call(bob)]).toEqual([keyOf('eve'), keyOf('bob')]);
  await expect(service.cli(['broker', 'token', 'assistant'])).rejects.toThrow('no subject was named');
  await owner.subjects.revoke('eve', 'why');
  await expect.poll(() => call(eve), PATIENTLY).toBe(403);
  // That call may have been allowed, and then cut by the revocation.
  expect([await call(eve), await call(bob)]).toEqual([403, keyOf('bob')]);
  const denied = await service.home.auditEntries('--subject', 'eve', '--verdict', 'deny');
  expect(new Set(denied.map(({ error }) => error))).toEqual(new Set(['revoked']));
});

test('a token that is held to subjects acts for those alone, and sees no other sandbox', async () => {
  const wanted = { name: 'site', role: 'operator', policies: ['assistant', 'agent'], shared: true };
  const { token } = await owner.tokens.create({ ...wanted, subjects: ['ada'] });
  const held = new Outkey({ url: service.url, token });
  const bob = await createFor('bob', { name: 'bobs' });
  const { id: from } = await service.post(bob, 'checkpoints');
  const own = await held.create({ policy: 'assistant', subject: 'ada' });
  expect(await idsOf(held)).toEqual([own.id]);
  for (const request of [{ policy: 'assistant', subject: 'bob' }, { policy: 'agent' }])
    await refused(held.create(request), 'permission_denied');
  for (const call of [() => held.get(bob), () => held.get('bobs'), () => held.create({ from })])
    await refused(call(), 'not_found');
  await refused(held.subjects.credentials('bob', { policy: 'assistant' }), 'permission_denied');
  expect(await held.subjects.credentials('ada', { policy: 'assistant' })).toMatchObject([
    { state: 'set' },
    { state: 'set' },
  ]);
  await refused(owner.tokens.create({ name: 'a', role: 'admin', subjects: ['ada'] }), 'invalid_input');
});

test("revoking a subject covers its later sandboxes, and no other tenant's subject of that id", async () => {
  const other = await addTeam(service, 'other');
  const [ada, bob] = [await createFor('ada'), await createFor('bob')];
  expect(await other.owner.subjects.revoke('bob', 'theirs')).toEqual([]);
  expect(await service.cli(['revoke', '--subject', 'ada', '--reason', 'Under review.'])).toBe(ada);
  const later = await createFor('ada');
  expect([await sent(ada, 'common'), await sent(later), await sent(bob)]).toEqual(['revoked', 'revoked', keyOf('bob')]);
  await service.cli(['revoke', '--subject', 'ada', '--undo']);
  expect(await sent(later)).toBe(keyOf('ada'));
});

test("one call destroys a subject's secrets and cuts off its sandboxes, and the log selects all of it", async () => {
  await give('dan', 'an-earlier-value');
  await give('dan');
  const [dan, bob] = [await createFor('dan'), await createFor('bob')];
  await sent(dan);
  await (await owner.get(dan)).access.grant({ rule: { allow: `${API}/x` }, seconds: 60, reason: 'why' });
  expect(await service.cli(['subject', 'rm', 'dan'])).toBe(dan);
  expect([await sent(dan, 'common'), await sent(bob)]).toEqual(['revoked', keyOf('bob')]);
  const database = openDatabase(service.home);
  const { rows } = await sql`select name from retired_secrets where name like '%dan'
    union all select name from secrets where subject = 'dan' and sealed_value is not null`.execute(database);
  await database.destroy();
  expect(rows).toEqual([]);
  await refused(owner.subjects.remove('nobody'), 'not_found');

  await give('dan');
  expect([await sent(await createFor('dan')), await sent(dan)]).toEqual([keyOf('dan'), 'revoked']);
  const { entries } = await owner.audit.page({ subject: 'dan', kinds: ['request', 'admin'] });
  expect(entries.toSorted((a, b) => a.time.localeCompare(b.time)).map((entry) => entry.action ?? entry.status)).toEqual(
    ['secret.set', 'secret.set', 200, 'grant.add', 'subject.remove', 403, 'secret.set', 200, 403],
  );
  const requestsOf = async () =>
    (await owner.usage.report({ by: 'subject' })).usage.find(({ subject }) => subject === 'dan');
  expect(await requestsOf()).toMatchObject({ requests: 4 });
});

test("no file that is written into a sandbox may hold its subject's key", async () => {
  const value = `sk_live_${randomBytes(24).toString('base64url')}Zx81mQv7`;
  await give('fay', value);
  const path = `/v1/sandboxes/${await createFor('fay')}/files/content?path=.env`;
  await expect(service.api.call('PUT', path, { bytes: Readable.from([`KEY=${value}`]) })).rejects.toThrow(/secret/);
});

test("a repository is checked for its subject's key too, and only by a caller that may act for that subject", async () => {
  const folder = join(service.home.root, 'repo');
  execFileSync('git', ['init', '-q', folder]);
  const key = randomBytes(24).toString('hex');
  await give('ada', key);
  onTestFinished(() => give('ada'));
  writeFileSync(join(folder, 'key.txt'), key);
  for (const words of ['add .', '-c user.name=a -c user.email=a@a.test commit -qm Oops'])
    execFileSync('git', words.split(' '), { cwd: folder });
  await expect(owner.create({ policy: 'assistant', subject: 'ada', repo: folder })).rejects.toThrow(
    'committed in key.txt',
  );
  const checkpoint = await (await owner.create({ policy: 'assistant', subject: 'ada' })).checkpoint();
  await expect(owner.create({ from: checkpoint.id, name: 'heir', repo: folder })).rejects.toThrow('in key.txt');
  await refused(owner.get('heir'), 'not_found', /heir/);
  const { token } = await owner.tokens.create({
    name: 'b',
    role: 'operator',
    policies: ['assistant'],
    subjects: ['bob'],
  });
  await refused(
    new Outkey({ url: service.url, token }).create({ policy: 'assistant', subject: 'ada', repo: folder }),
    'permission_denied',
    /subjects/,
  );
});

test('an id stays text in paths, listings and the log, and one that cannot is refused', async () => {
  const odd = ['a/b', '../crm', 'a?b#c%2F', '<b>"\\', '=1+1', 'Ada', 'ada ada', '__proto__', '𝒜'.repeat(256)];
  for (const subject of odd) {
    await give(subject);
    const id = await createFor(subject);
    expect(await sent(id)).toBe(keyOf(subject));
    expect(await owner.secrets.list({ subject })).toMatchObject([{ name: 'crm', subject }]);
    expect((await owner.audit.page({ subject })).entries).toMatchObject([{ subject, sandbox: id }]);
    expect(await owner.subjects.remove(subject)).toEqual({ secrets: ['crm'], sandboxes: [id] });
  }
  for (const subject of ['', '.', '..', ' ada', 'ada\n', 'a\0b', '\ud800', 'a'.repeat(257)]) {
    await refused(createFor(subject), 'invalid_input');
    await refused(
      Promise.resolve().then(() => give(subject)),
      'invalid_input',
    );
  }
  await refused(owner.secrets.remove('crm/ada'), 'not_found');
  await refused(service.api.call('DELETE', '/v1/secrets/crm?subject=ada'), 'invalid_input');
  expect(await owner.secrets.list({ subject: 'ada' })).toHaveLength(1);
});

test('listings page, with the shared secrets first', async () => {
  const { owner: paged } = await addTeam(service, 'paged');
  const subjects = ['a', 'a/z', 'b', 'c'];
  for (const subject of subjects)
    for (const name of ['x', 'y']) await paged.secrets.set(name, keyOf(subject), { subject });
  const pagesOf = async (path, field) => {
    const pages = [];
    for (let after = ''; after !== null;) {
      const headers = { 'x-outkey-tenant': 'paged' };
      const page = await service.api.call('GET', `${path}?limit=3&after=${encodeURIComponent(after)}`, { headers });
      pages.push(page[field].map(({ subject, name }) => `${subject} ${name ?? ''}`.trim()));
      after = page.next;
    }
    return pages;
  };
  expect(await pagesOf('/v1/subjects', 'subjects')).toEqual([['a', 'a/z', 'b'], ['c']]);
  expect(await pagesOf('/v1/secrets', 'secrets')).toEqual([
    ['null api-key', 'a x', 'a y', 'a/z x'],
    ['a/z y', 'b x', 'b y'],
    ['c x', 'c y'],
  ]);
  expect(linesOf(await service.cli(['--tenant', 'paged', 'subject', 'ls', '--json']))).toEqual(
    subjects.map((subject) => ({ subject, secrets: 2, lapsed: 0 })),
  );
});
