// The host's owner and two tenants' admins, each at the command line.
import { spawn } from 'node:child_process';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { freePorts } from '../support/conda.ts';
import { eventually } from '../support/eventually.ts';
import { CLI, finish, type Result } from '../support/home.ts';
import { World } from '../support/world.ts';

const API = 'https://api.example.test';
const THEIR_KEY = 'sk_live_other_team_7f3a9c1e5b';
const world = new World();
const tokens: Record<string, string> = {};
let url: string;
let theirs: string;

function attempt(tenant: string, args: string[], stdin?: string): Promise<Result> {
  const env = { ...world.home.env, OUTKEY_URL: url, OUTKEY_TOKEN: tokens[tenant] };
  return finish(spawn(process.execPath, [CLI, ...args], { env }), stdin);
}

async function as(tenant: string, args: string[], stdin?: string): Promise<string> {
  const { code, stdout, stderr } = await attempt(tenant, args, stdin);
  if (code !== 0) throw new Error(`outkey ${args.join(' ')} exited with ${code}: ${stderr}`);
  return stdout.trimEnd();
}

const curl = (path: string): string =>
  `curl -so /dev/null -w '%{http_code} ' -H "Authorization: Bearer $API_KEY" ${API}${path}`;
const statuses = (tenant: string, id: string, ...paths: string[]): Promise<string> =>
  as(tenant, ['exec', id, '--', 'sh', '-c', paths.map(curl).join(';')]);
const layer = (file: string, ...rules: object[]): string => world.home.write(file, { version: 1, name: 'org', rules });

beforeAll(async () => {
  const [port] = await freePorts(1);
  url = `http://127.0.0.1:${port}`;
  await world.open({ api: { listen: `127.0.0.1:${port}` } });
  for (const tenant of ['default', 'other'])
    tokens[tenant] = await world.cli(['token', 'create', 'admin', '--role', 'admin', '--tenant', tenant]);
  await as('other', ['secret', 'set', 'api-key'], THEIR_KEY);
  await as('other', ['policy', 'apply', world.policy]);
  theirs = await as('other', ['create', '--policy', 'agent']);
});
// The last test removes the other tenant, unless it fails.
afterAll(async () => {
  await world.home.run(['tenant', 'rm', 'other', '--force']);
  await world.close();
});

test("a token's commands work in its own tenant, and leave the host's as it was", async () => {
  expect(await statuses('other', theirs, '/v1/theirs')).toBe('200');
  expect(world.origin.requests.at(-1).headers.authorization).toBe(`Bearer ${THEIR_KEY}`);
  expect(JSON.parse(await world.cli(['secret', 'ls', '--json']))).toMatchObject({ name: 'api-key', version: 1 });
  expect(await world.list()).toEqual([]);
  expect(await as('other', ['policy', 'explain', 'agent', 'GET', `${API}/v1/me`])).toMatch(/^allow/);

  const entries = (await as('other', ['audit', 'query', '--all', '--json']))
    .split('\n')
    .map((line) => JSON.parse(line));
  expect(entries.map(({ action }) => action).slice(0, 3)).toEqual(['token.issue', 'secret.set', 'policy.apply']);
  expect(new Set(entries.map(({ tenant }) => tenant))).toEqual(new Set(['other']));
  expect(await attempt('default', ['ls', '--json'])).toEqual({ code: 0, stdout: '', stderr: '' });
  expect(await as('default', ['audit', 'query', '--json', '--secret', 'other/api-key'])).toBe('');
});

test("the owner's listings cover other tenants, or say what they leave out", async () => {
  await statuses('other', theirs, '/v1/seen');
  for (const args of [['ls'], ['secret', 'ls'], ['policy', 'ls'], ['token', 'ls']])
    expect((await world.home.run(args)).stderr).toMatch(/leaves out the \w+ of these tenants: other \(1\)/);
  expect(await world.cli(['audit', 'query'])).toContain(`other/${theirs}`);
  expect(await world.cli(['audit', 'export', '--format', 'csv'])).toMatch(/\/v1\/seen.*"other"/);
  expect(await world.cli(['audit', 'summary'])).toContain('other/api-key');
  const [{ requestId }] = (await world.api.call('GET', '/v1/audit?secret=other/api-key')).entries;
  expect(await world.cli(['audit', 'show', requestId])).toContain('/v1/seen');
});

test("the owner's guardrails hold for every tenant, whose admins can only add to them", async () => {
  const ours = await world.create();
  const counted = { allow: `${API}/v1/counted`, id: 'counted', budget: '1/day' };
  await world.cli(['guardrails', layer('host.yaml', { deny: `${API}/v1/host` }, { allow: `${API}/**` }, counted)]);
  for (const [tenant, id] of Object.entries({ other: theirs, default: ours })) {
    // The same name and id as the owner's, which must not give it the owner's counter.
    const decoy = { ...counted, allow: `${API}/v1/decoy` };
    await as(tenant, ['guardrails', layer('own.yaml', { deny: `${API}/v1/own` }, { allow: `${API}/**` }, decoy)]);
    const paths = ['/v1/host', '/v1/own', '/v1/decoy', '/v1/counted', '/v1/counted'];
    expect(await statuses(tenant, id, ...paths)).toBe('403 403 200 200 429');
    expect((await world.home.run(['guardrails'])).stderr).toContain(`${tenant} (1)`);
    await as(tenant, ['guardrails', '--remove']);
    expect(await statuses(tenant, id, '/v1/host', '/v1/own')).toBe('403 200');
  }
  expect((await attempt('other', ['guardrails', '--remove', '--tenant', 'default'])).stderr).toContain('No token may');
  await world.cli(['guardrails', '--remove']);
  expect(await statuses('other', theirs, '/v1/host')).toBe('200');
});

test("usage counts a tenant's requests once, by their sandbox's owner, also after the daemon is killed", async () => {
  const used = async () => JSON.parse(await as('other', ['usage', '--by', 'token', '--json']));
  const before = await used();
  expect(await statuses('other', theirs, '/v1/one', '/refused')).toBe('200 403');
  await world.killDaemon();
  await world.cli(['ls']);
  const after = await used();
  expect(after).toMatchObject({ tenant: 'other', token: 'admin', requests: before.requests + 2 });
  expect(after.cpuSeconds).toBeGreaterThan(before.cpuSeconds);
  const { owners } = JSON.parse(await as('other', ['audit', 'summary', '--json']));
  expect(owners).toMatchObject([{ name: 'token:admin', requests: after.requests }]);
});

test("a shared template's guest trusts the broker, gets its own tenant's key, and pauses", async () => {
  await world.cli(['template', 'build', 'common', '--setup', 'echo built >note']);
  await world.cli(['template', 'share', 'common']);
  const id = await as('other', ['create', '--policy', 'agent', '--template', 'common']);
  await as('other', ['pause', id]);
  expect([await as('other', ['exec', id, '--', 'cat', 'note']), await statuses('other', id, '/v1/shared')]).toEqual([
    'built',
    '200',
  ]);
  expect(world.origin.requests.at(-1).headers.authorization).toBe(`Bearer ${THEIR_KEY}`);
  await as('other', ['rm', id]);
});

test("a suspension ends a tenant's job at once, and its removal leaves no VM", async () => {
  await as('other', ['exec', '--detach', theirs, '--', 'sh', '-c', `while :; do ${curl('/v1/job')}; done`]);
  const sent = () => world.origin.requests.filter(({ url: path }) => path === '/v1/job').length;
  await eventually(() => expect(sent()).toBeGreaterThan(0));
  expect(await as('other', ['policy', 'replay', 'agent'])).toContain('as before');
  await world.cli(['tenant', 'suspend', 'other']);
  const atSuspension = sent();
  await eventually(async () => expect(await world.cli(['--tenant', 'other', 'ls'])).toContain('paused'));
  expect(sent()).toBe(atSuspension);
  const { machine } = JSON.parse(await world.cli(['ls', '--json']));
  await world.cli(['tenant', 'rm', 'other']);
  expect(world.machines()).toEqual([machine]);
  expect(await world.cli(['audit', 'verify'])).toContain('intact');
});
