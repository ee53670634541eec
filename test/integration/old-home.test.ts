// A home that an earlier version wrote still opens. See test/fixtures/README.md.
import { hash, X509Certificate } from 'node:crypto';
import { cpSync, createReadStream, mkdtempSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { openChunks } from '../../broker/secrets/object-frames.ts';
import { Authority } from '../../broker/authority.ts';
import { checkSecrets } from '../../broker/secrets/policy-secrets.ts';
import { decide } from '../../broker/policy/decide.ts';
import { targetOf } from '../../broker/policy/pattern.ts';
import { Transport } from '../../clients/sdk/transport.ts';
import { loadConfig } from '../../core/config.ts';
import { type Database, openDatabase } from '../../core/database.ts';
import { Snapshots } from '../../orchestrator/snapshots/snapshots.ts';
import { Store } from '../../orchestrator/store/store.ts';
import { readTemplate } from '../../orchestrator/templates/template.ts';
import { freePorts } from '../support/conda.ts';
import { createTestHome, type TestHome } from '../support/home.ts';
import { filesOf, snapshotBaseOf } from '../../orchestrator/runtime/microvm/template-files.ts';

const FIXTURE = join(import.meta.dirname, '../fixtures/home-v1');
const SHIFT_CLOCK = join(import.meta.dirname, '../support/shift-clock.js');
const FACTS = JSON.parse(readFileSync(`${FIXTURE}.json`, 'utf8'));
const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
/** Its certificates, token, grant and budget all run out, so every clock is set to just after it was written. */
const THEN = Date.parse(FACTS.writtenAt) + HOUR_MS;

let home: TestHome;
let database: Database | undefined;

beforeEach(() => {
  home = createTestHome();
  cpSync(FIXTURE, home.root, { recursive: true });
  Object.assign(home.env, { NODE_OPTIONS: `--import=${SHIFT_CLOCK}`, SHIFT_DAYS: `${(THEN - Date.now()) / DAY_MS}` });
  vi.useFakeTimers({ toFake: ['Date'], now: THEN, shouldAdvanceTime: true });
});

afterEach(async () => {
  vi.useRealTimers();
  await database?.destroy();
  database = undefined;
  await home.run(['down']);
  home.remove();
});

function openAuthority(): Promise<Authority> {
  return Authority.open({ home, config: loadConfig(home), database: (database ??= openDatabase(home)) });
}

async function cli(...args: string[]): Promise<string> {
  const { code, stdout, stderr } = await home.run(args);
  if (code !== 0) throw new Error(`outkey ${args.join(' ')} exited with ${code}: ${stdout}${stderr}`);
  return stdout.trimEnd();
}

const listing = async (...args: string[]) => (await cli(...args, '--json')).split('\n').map((line) => JSON.parse(line));

test('its secrets open, with their versions, sealed hosts and placeholders', async () => {
  const { secrets } = await openAuthority();
  const opened = await Promise.all(['api-key', 'pay-key'].map((name) => secrets.open({ tenant: 'default', name })));
  const { API_KEY, PAY_KEY } = FACTS.placeholders;
  expect(opened.map((secret) => ({ ...secret, value: secret.value.reveal() }))).toMatchObject([
    { value: 'test-only-plain-value-0002', version: 2, hosts: [], placeholder: API_KEY },
    { value: 'test-only-sealed-value-0003', version: 1, hosts: ['pay.example.test'], placeholder: PAY_KEY },
  ]);
});

test('its policy and guardrails load, and the budget that was spent stays spent', async () => {
  const authority = await openAuthority();
  const policy = await authority.policies.get('default', 'agent');
  await checkSecrets(authority.secrets, { tenant: 'default' }, policy);
  expect((await authority.guestValues('default', policy)).env).toEqual(FACTS.placeholders);
  expect(await authority.overrides.guardrails('default')).toContain('deny: https://api.example.test/v1/admin/**');
  const { limits } = decide(policy, targetOf('POST', 'https://pay.example.test/v1/charges'));
  expect(await authority.reserve('default', limits)).toMatchObject({ retryAfterSeconds: expect.any(Number) });
});

test('its root stays, and signs a new intermediate once the stored one has expired', async () => {
  const root = await (await openAuthority()).caCertificate('default');
  expect(hash('sha256', root.trimEnd())).toBe(FACTS.rootSha256);
  const stored = await (await openAuthority()).certificateAuthorities.issuer({ tenant: 'default' });
  expect(stored.expiresAt).toBeLessThan(Date.parse(FACTS.writtenAt) + 7 * DAY_MS);

  vi.setSystemTime(THEN + 30 * DAY_MS);
  const renewed = await (await openAuthority()).certificateAuthorities.issuer({ tenant: 'default' });
  expect(renewed.expiresAt).toBeGreaterThan(Date.now());
  expect(new X509Certificate(renewed.cert).verify(new X509Certificate(root).publicKey)).toBe(true);
});

test('its checkpoint, and the pause that leans on it, unpack to the bytes that were saved', async () => {
  const { keys } = await openAuthority();
  const store = await Store.open(database);
  const sandbox = await store.sandbox(FACTS.sandbox);
  const [checkpoint] = await store.checkpoints(FACTS.sandbox);
  const template = await readTemplate(join(home.root, 'templates', sandbox.template));
  // The fixture's memory is three blocks that stand in for a guest's.
  const resources = { ...template.resources, memoryMiB: 48 / 1024 };
  const origin = { ...template, base: snapshotBaseOf(filesOf({ ...template, resources })) };
  const snapshots = new Snapshots(join(home.root, 'snapshots'), keys, template.runtime);
  const blocks = (...texts: string[]) => texts.map((text) => Buffer.alloc(16 * 1024, `${text} `));
  const digests = (disk: Buffer, memory: Buffer) => [disk, memory].map((bytes) => hash('sha256', bytes));

  for (const [id, disk, memory, devices] of [
    [checkpoint.snapshot, blocks('kept', 'before'), blocks('template', 'heap', 'template'), 'the checkpoint'],
    [sandbox.snapshot, blocks('kept', 'after'), blocks('template', 'heap', 'stack'), 'the pause'],
  ]) {
    const found = await snapshots.unpack(origin, id, mkdtempSync(join(home.root, 'unpacked-')));
    expect(readFileSync(found.state.devices, 'utf8')).toBe(`registers at ${devices}`);
    expect(digests(readFileSync(found.disk), readFileSync(found.state.memory))).toEqual(
      digests(Buffer.concat(disk, 1024 * 1024), Buffer.concat(memory)),
    );
  }
});

test("its bucket's object opens", async () => {
  const { keys } = await openAuthority();
  const name = 'default/example';
  const unwrap = (wrapped: Buffer) => keys.unwrap({ tenant: 'default', kind: 'object', id: name }, wrapped);
  const pieces = [];
  for await (const piece of openChunks(name, createReadStream(join(home.root, 'bucket', name)), unwrap))
    pieces.push({ ...piece, data: piece.data.toString() });
  expect(pieces).toEqual([
    { file: 'notes', size: 100, offset: 0, data: 'first piece' },
    { file: 'notes', size: 100, offset: 64, data: 'second piece' },
  ]);
});

test('its audit log reads and verifies, also once this version has added to it, and so does its export', async () => {
  expect(await listing('audit', 'query')).toMatchObject([
    { method: 'GET', host: 'api.example.test', path: '/v1/me', verdict: 'allow', secret: 'api-key', status: 200 },
    { method: 'POST', host: 'pay.example.test', path: '/v1/charges', verdict: 'allow', secret: 'pay-key', status: 200 },
    { method: 'DELETE', verdict: 'deny', error: 'no_matching_rule', secret: null, status: 403 },
  ]);
  expect(await listing('audit', 'query', '--all', '--sandbox', FACTS.sandbox)).toMatchObject([
    { action: 'checkpoint.take', actor: 'local:alice' },
    { action: 'grant.add', actor: 'local:alice' },
  ]);
  await cli('secret', 'rm', 'pay-key');
  expect(await cli('audit', 'verify')).toContain('15 records in 9 chains');
  const key = home.write('audit.pem', FACTS.auditKey);
  const exported = join(home.root, 'exported-audit.jsonl');
  expect(await cli('audit', 'verify', exported, '--key', key)).toContain('13 records in 8 chains');
});

test('a daemon starts in it, keeps its sandbox, checkpoint, grant and snapshots, and takes its token', async () => {
  const [port] = await freePorts(1);
  home.write('config.yaml', `${readFileSync(home.config, 'utf8')}api: { listen: '127.0.0.1:${port}' }\n`);
  const sandbox = { id: FACTS.sandbox, state: 'paused', policy: 'agent' };
  expect(await listing('ls')).toMatchObject([sandbox]);
  expect(await listing('checkpoints', FACTS.sandbox)).toMatchObject([{ name: 'clean' }]);
  expect(await listing('grants', FACTS.sandbox)).toMatchObject([{ reason: 'Ticket 812' }]);
  expect(await listing('token', 'list')).toMatchObject([{ name: 'ci', role: 'operator', policies: ['agent'] }]);
  const remote = new Transport({ url: new URL(`http://127.0.0.1:${port}`), token: FACTS.token, ca: undefined });
  expect(await remote.call('GET', '/v1/sandboxes')).toMatchObject({ sandboxes: [sandbox] });
  for (const folder of ['snapshots/default', 'templates/default.tiny'])
    expect(readdirSync(join(home.root, folder)).sort()).toEqual(readdirSync(join(FIXTURE, folder)).sort());
});
