import { createPrivateKey, generateKeyPairSync, X509Certificate } from 'node:crypto';
import { renameSync, rmSync } from 'node:fs';
import { sql } from 'kysely';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Authority } from '../../broker/authority.ts';
import { RefreshTokens } from '../../broker/mint/refresh-tokens.ts';
import { POLICY_LEVEL } from '../../broker/store/nodes.ts';
import { openBrokerStore } from '../../broker/store/tables.ts';
import { loadConfig } from '../../core/config.ts';
import { type Database, openDatabase } from '../../core/database.ts';
import { pemBlocksOf } from '../../core/pem.ts';
import { Secret } from '../../core/secret.ts';
import { NodeStore } from '../../orchestrator/store/nodes.ts';
import { Store } from '../../orchestrator/store/store.ts';
import { createTestHome, type TestHome } from '../support/home.ts';

const DAY_MS = 86_400_000;

let home: TestHome;
let database: Database;

const open = () => Authority.open({ home, config: loadConfig(home), database });

beforeEach(() => {
  home = createTestHome();
  database = openDatabase(home);
});

afterEach(async () => {
  vi.useRealTimers();
  await database.destroy();
  home.remove();
});

test('a placeholder and sealed hosts outlive rotation; removal frees the hosts and the shape', async () => {
  const { secrets } = await open();
  const first = await secrets.set({ tenant: 't', name: 'key' }, new Secret(`ghp_${'a'.repeat(36)}`), [
    'API.GitHub.com.',
  ]);
  const { placeholder } = first;
  const rotated = await secrets.set({ tenant: 't', name: 'key' }, new Secret('much-shorter'));
  expect(rotated).toMatchObject({ version: 2, placeholder, hosts: ['api.github.com'] });
  await secrets.remove({ tenant: 't', name: 'key' });
  expect([await secrets.list({ tenant: 't' }), await secrets.open({ tenant: 't', name: 'key' })]).toEqual([
    [],
    undefined,
  ]);
  expect(await secrets.set({ tenant: 't', name: 'key' }, new Secret(`ghp_${'b'.repeat(36)}`))).toMatchObject({
    version: 3,
    placeholder,
    hosts: [],
  });
  await secrets.remove({ tenant: 't', name: 'key' });
  expect((await secrets.set({ tenant: 't', name: 'key' }, new Secret('xoxb-1234567890123456'))).placeholder).toMatch(
    /^xoxb-/,
  );
});

test.each([
  ['its hosts are widened', sql`update secrets set hosts = '[]'`, 't', 'key'],
  ['it is renamed', sql`update secrets set name = 'other'`, 't', 'other'],
  ['it is given to another tenant', sql`update secrets set tenant = 'u'`, 'u', 'key'],
])('a secret does not open once %s in the database', async (_, edit, tenant, name) => {
  const { secrets } = await open();
  await secrets.set({ tenant: 't', name: 'key' }, new Secret('the-value'), ['a.example.test']);
  await edit.execute(database);
  await expect(secrets.open({ tenant, name })).rejects.toMatchObject({ code: 'corrupt_data' });
  await expect(secrets.set({ tenant, name }, new Secret('next-value'))).rejects.toMatchObject({ code: 'corrupt_data' });
});

test('a rotation is stored only over the version that was spent, and does not undo a removal', async () => {
  const { secrets, refreshTokens } = await open();
  const id = { tenant: 't', name: 'key' };
  const rotate = (spent, value) => refreshTokens.spend(spent, (store) => store(new Secret(value)));
  const { placeholder, hosts } = await secrets.set(id, new Secret('first-value'), ['a.example.test']);
  const first = await secrets.open(id);
  expect(await rotate(first, 'b')).toMatchObject({ version: 2, placeholder, hosts });
  expect(await rotate(first, 'c')).toBeUndefined();
  const second = await secrets.open(id);
  expect(second.value.reveal()).toBe('b');
  await secrets.remove(id);
  expect([await rotate(second, 'd'), await secrets.open(id)]).toEqual([undefined, undefined]);
});

test('a PEM file is stored on one line, from which its blocks can be read again', async () => {
  const { privateKey, publicKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const encrypted = privateKey.export({ type: 'sec1', format: 'pem', cipher: 'aes-128-cbc', passphrase: 'pass' });
  const blocks = [publicKey.export({ type: 'spki', format: 'pem' }), encrypted];
  await home.run(['secret', 'set', 'key'], { stdin: blocks.join('Bag Attributes\n').replaceAll('\n', '\r\n') });
  const { value, placeholder } = await (await open()).secrets.open({ tenant: 'default', name: 'key' });
  expect(value.reveal()).toBe(blocks.join('').trim().replace(/\n+/g, ' '));
  expect(placeholder).toMatch(/^[A-Za-z\d]{40}$/);
  const read = pemBlocksOf(value.reveal());
  expect(read).toEqual([
    { label: 'PUBLIC KEY', pem: blocks[0] },
    { label: 'EC PRIVATE KEY', pem: encrypted },
  ]);
  expect(createPrivateKey({ key: read[1].pem, passphrase: 'pass' }).equals(privateKey)).toBe(true);
});

test('a JSON object is stored minified, with its strings and numbers as they were', async () => {
  const text = `a \\" b\\n${'c'.repeat(20_000)}`;
  await home.run(['secret', 'set', 'key'], { stdin: `{\n\t"id": 12345678901234567890,\n\t"key": "${text}"\n}\n` });
  const { value, placeholder } = await (await open()).secrets.open({ tenant: 'default', name: 'key' });
  expect([value.reveal(), placeholder.length]).toEqual([`{"id":12345678901234567890,"key":"${text}"}`, 40]);
});

test('a data key unwraps after a restart, under its own context only', async () => {
  const context = { tenant: 't', kind: 'snapshot', id: 'a' };
  const { key, wrapped } = await (await open()).keys.generate(context);
  const { keys } = await open();
  expect(await keys.unwrap(context, wrapped)).toEqual(key);
  await expect(keys.unwrap({ ...context, id: 'b' }, wrapped)).rejects.toMatchObject({ code: 'corrupt_data' });
});

test('the intermediate is renewed under the same root, and outlasts an outage until it expires', async () => {
  const issuer = async () => (await (await open()).certificateAuthorities.issuer({ tenant: 't' })).cert;
  const first = await issuer();
  const root = new X509Certificate(await (await open()).caCertificate('t'));
  rmSync(home.issuerKey);
  const second = await issuer();
  vi.setSystemTime(Date.now() + 2 * DAY_MS);
  const third = await issuer();
  expect(new Set([first, second, third]).size).toBe(3);
  expect(new X509Certificate(third).verify(root.publicKey)).toBe(true);

  renameSync(home.masterKey, `${home.masterKey}.away`);
  vi.setSystemTime(Date.now() + 6 * DAY_MS);
  expect(await issuer()).toBe(third);
  vi.setSystemTime(Date.now() + 2 * DAY_MS);
  await expect(issuer()).rejects.toMatchObject({ code: 'kms_unavailable' });
});

test('commands that race on a new home all succeed', async () => {
  const fresh = createTestHome();
  const results = await Promise.all(
    [1, 2, 3, 4].map((n) => fresh.run(['secret', 'set', 'key'], { stdin: `the-value-${n}` })),
  );
  const { stdout } = await fresh.run(['secret', 'list', '--json']);
  fresh.remove();
  expect(results.map(({ stderr }) => stderr).sort()).toEqual([1, 2, 3, 4].map((n) => `Stored key, version ${n}.\n`));
  expect(JSON.parse(stdout)).toEqual({
    ...{ subject: null, account: null, lapsedAt: null },
    name: 'key',
    version: 4,
    hosts: [],
    source: null,
    updatedAt: expect.any(String),
  });
});

test.each(['hunter22', 'hunter22\n', 'hunter22\n\n', '\ufeffhunter22\r\n'])(
  'secret set reads %j as the bare value',
  async (stdin) => {
    await home.run(['secret', 'set', 'key'], { stdin });
    expect((await (await open()).secrets.open({ tenant: 'default', name: 'key' })).value.reveal()).toBe('hunter22');
  },
);

test.each([
  ['is empty', ['key'], '\n'],
  ['fewer than 8 characters', ['key'], 'hunter2'],
  ['line break', ['key'], 'hunter2\nhunter2\n'],
  ['ends with a space', ['key'], 'hunter2 \n'],
  ['longer than 8192', ['key'], 'hunter2'.repeat(100_000)],
  ['longer than 8192', ['key'], 'hunter2'.repeat(2000)],
  ['32768 for PEM and JSON', ['key'], JSON.stringify({ key: 'hunter2'.repeat(5000) })],
  ['a whole PEM file', ['key'], '-----BEGIN A-----\nAAAA\n-----END A-----\n-----BEGIN B-----\nhunter2\n'],
  ['looks like JSON, but does not parse', ['key'], '{\n"key": "hunter2",\n}\n'],
  ['without comments', ['key'], '// mine\n{\n"key": "hunter2"\n}\n'],
  ['not UTF-8', ['key'], Buffer.from('hunter2\xff', 'latin1')],
  ['cannot be an argument', ['key', 'hunter2'], ''],
  ['the only options are', ['key', '--value=hunter2'], ''],
  ['not a valid name', ['key=hunter2'], 'x'],
  ['is not a host', ['key', '--host', 'https://a.example.test/'], 'hunter2'],
])('secret set refuses, without quoting the value: %s', async (cause, args, stdin) => {
  const { code, stderr } = await home.run(['secret', 'set', ...args], { stdin });
  expect([code, stderr]).toEqual([1, expect.stringContaining(cause)]);
  expect(stderr).not.toContain('hunter2');
});

async function startNode(fields) {
  await Store.open(database);
  const node = { id: 'a', name: 'host-a', address: 'a:1', vmm: 'qemu', isolation: 'emulation', isDraining: 0 };
  await new NodeStore(database).renew({ ...node, running: 0, freeSandboxes: 1, freeMemory: 1, ...fields }, DAY_MS / 2);
}

test("nothing is stored that a running node of the first release would misread: a new key, or a subject's secret", async () => {
  const { policies, secrets } = await open();
  const changes = [
    () => policies.apply('t', 'rules: [{ allow: "https://a.test/", taint: private }]', 'p.yaml'),
    () => secrets.set({ tenant: 't', subject: 'ada', name: 'key' }, new Secret('a-long-value')),
  ];
  await startNode({ occupant: 'first', policyLevel: 0 });
  for (const change of changes) await expect(change()).rejects.toThrow(/does not know .*: host-a/);
  await startNode({ occupant: 'first', policyLevel: POLICY_LEVEL });
  for (const change of changes) await change();
});

test('a refresh token that a node was trading is not sent again while that node is down, however long', async () => {
  vi.useFakeTimers({ toFake: ['Date'] });
  const { secrets, keys } = await open();
  await startNode({ occupant: 'first' });
  const id = { tenant: 't', name: 'mail' };
  await secrets.set(id, new Secret('refresh-token'));
  await sql`update secrets set spent_by = 'a'`.execute(database);
  const other = new RefreshTokens(await openBrokerStore(database), keys, { folder: home.rotations, node: 'b' });
  const spendAfter = async (ms) => {
    vi.advanceTimersByTime(ms);
    return other.spend(await secrets.open(id), async () => 'sent').catch((error) => error.fix);
  };
  expect(await spendAfter(0)).toBe('Try again in a few minutes.');
  expect(await spendAfter(DAY_MS)).toContain('outkey node rm host-a');
  // A node that is back, and stores no successor, never had one.
  await startNode({ occupant: 'second' });
  expect([await spendAfter(0), await spendAfter(6 * 60_000)]).toEqual(['Try again in a few minutes.', 'sent']);
});
