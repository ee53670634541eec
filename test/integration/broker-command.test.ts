import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, statSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { beforeEach, expect, onTestFinished, test } from 'vitest';
import { childrenOf, setSecret, startBroker } from '../support/broker.ts';
import { CLI } from '../support/home.ts';
import { API, KEY, PATIENTLY, policyWith, type Stage, startStage } from '../support/stage.ts';

let stage: Stage;

const isRunning = (pid: number) => existsSync(`/proc/${pid}/exe`);
const chainFile = () => join(stage.home.audit, readdirSync(stage.home.audit).toSorted().at(-1));

beforeEach(async () => {
  stage = await startStage();
  // Unlike afterEach, this runs once the test's brokers have stopped.
  onTestFinished(stage.close);
});

test('a running broker follows the rotation, sealing and removal of a secret', async () => {
  const { broker, home, origin } = stage;
  origin.handler = ({ headers }, response) =>
    response.end(headers.authorization === 'Bearer rotated-key' ? 'new' : 'old');
  const answer = async () => (await broker.curl('-H', `Authorization: Bearer ${broker.env.KEY}`, API)).body;
  expect(await answer()).toBe('old');
  await setSecret(home, 'key', 'rotated-key');
  await expect.poll(answer, PATIENTLY).toBe('new');
  await setSecret(home, 'key', KEY, '--host', 'elsewhere.example.test');
  await expect.poll(answer, PATIENTLY).toContain('sealed_secret');
  await home.run(['secret', 'rm', 'key']);
  await expect.poll(answer, PATIENTLY).toContain('outkey secret set key');
});

test('a broker follows an applied policy, and a faulty file leaves it in force', async () => {
  const apply = (policy: object) => stage.home.run(['policy', 'apply', stage.home.write('applied.yaml', policy)]);
  expect(await apply(policyWith([{ deny: `${API}/a` }]))).toMatchObject({ code: 0, stdout: 'stage\n' });
  expect((await apply(policyWith([{ dney: `${API}/b` }]))).code).toBe(1);
  expect((await apply({ ...policyWith(), tests: [{ deny: `GET ${API}/a` }] })).code).toBe(1);
  const broker = await startBroker(stage.home, 'stage');
  onTestFinished(() => broker.stop());
  expect((await broker.curl(`${API}/a`)).status).toBe(403);
  await apply(policyWith());
  await expect.poll(async () => (await broker.curl(`${API}/a`)).status, PATIENTLY).toBe(200);
});

test('what keeps a broker from starting is named', async () => {
  const { home, broker } = stage;
  const failure = async (...args: string[]) => {
    const { code, stderr } = await home.run(['broker', ...args]);
    return `${code} ${stderr}`;
  };
  const policy = join(home.root, 'policy.yaml');
  const credentials = { a: { secret: 'first', inject: 'bearer' }, b: { secret: 'second', inject: 'bearer' } };
  expect(await failure('--policy', home.write('p.yaml', { credentials }))).toMatch(/^1 .*not set: first, second/);
  expect(await failure('--policy', 'unknown')).toMatch(/^1 .*no applied policy named "unknown"/);
  expect(await failure('--policy', policy, '--listen', '8080')).toMatch(/^1 .*not HOST:PORT/);
  expect(await failure('--policy', policy, '--listen', `127.0.0.1:${broker.port}`)).toMatch(/^1 .*EADDRINUSE/);
  await setSecret(home, 'key', KEY, '--host', '*.example.org');
  expect(await failure('--policy', policy)).toMatch(/^1 .*to api.example.test, but it is sealed to \*.example.org/);
});

test.each([
  ['SIGINT', 0],
  ['SIGTERM', 0],
  ['SIGKILL', null],
])('%s leaves no worker behind', async (signal, code) => {
  const [worker] = childrenOf(stage.broker.process.pid);
  const open = await stage.broker.secure('api.example.test');
  open.on('error', () => {});
  expect(await stage.broker.stop(signal)).toBe(code);
  await expect.poll(() => isRunning(worker), PATIENTLY).toBe(false);
});

test('the log is a hash chain that holds no query', async () => {
  await stage.broker.curl(`${API}/v1/me?token=private`, 'https://other.example.test/?token=private');
  await stage.broker.stop();
  const lines = readFileSync(chainFile(), 'utf8').trimEnd().split('\n');
  let prev = basename(chainFile(), '.jsonl');
  for (const [seq, line] of lines.entries()) {
    const { hash, ...record } = JSON.parse(line);
    expect(record).toMatchObject({ v: 1, seq, prev });
    expect(hash).toBe(createHash('sha256').update(JSON.stringify(record)).digest('hex'));
    prev = hash;
  }
  expect(lines.map((line) => JSON.parse(line).type)).toEqual(['start', 'end', 'refusal']);
  expect(lines.join()).not.toContain('private');
  const entry = {
    method: 'GET',
    host: 'api.example.test',
    path: '/v1/me',
    rule: `${API}/**`,
    secret: 'key',
    status: 200,
  };
  expect((await stage.home.auditEntries())[0]).toMatchObject(entry);
  await expect(stage.home.auditEntries('--sandbox', 'another')).rejects.toThrow('never mentions');
});

test('query passes over a torn last line, and reports a damaged one', async () => {
  await stage.broker.curl(API);
  await stage.broker.stop();
  const whole = readFileSync(chainFile(), 'utf8');
  stage.home.write(`audit/${basename(chainFile())}`, `${whole}{"v":1,"se`);
  expect(await stage.home.auditEntries()).toHaveLength(1);
  stage.home.write(`audit/${basename(chainFile())}`, `damage\n${whole}`);
  const { code, stdout, stderr } = await stage.home.run(['audit', 'query']);
  expect([code, stdout, stderr]).toEqual([
    1,
    expect.stringContaining('GET api.example.test/'),
    expect.stringContaining('.jsonl:1'),
  ]);
});

test('nothing is sent once the log cannot be written, and no part of a record is left', async () => {
  const { home, origin } = stage;
  await stage.broker.stop();
  // The limit on a file's size stands in for a full disk. It leaves room for the database.
  const limited = {
    ...home,
    spawn: (args) => spawn('prlimit', ['--fsize=262144', process.execPath, CLI, ...args], { env: home.env }),
  };
  const broker = await startBroker(limited, join(home.root, 'policy.yaml'));
  onTestFinished(() => broker.stop());
  const { stdout } = await broker.curl(...Array(120).fill(`${API}/${'a'.repeat(2000)}`));
  expect(stdout).toMatch(/200 OK.*503.*audit_unavailable/s);
  expect((await home.auditEntries()).filter(({ secret }) => secret === 'key')).toHaveLength(origin.requests.length);
});

test('a worker needs no file once it has started, as when the package lies under /root', async () => {
  const { home } = stage;
  const repository = join(import.meta.dirname, '../..');
  const modules = realpathSync(join(repository, 'node_modules'));
  const copy = join(home.root, 'package');
  mkdirSync(join(copy, 'node_modules'), { recursive: true });
  for (const name of ['dist', 'policies', 'package.json'])
    cpSync(join(repository, name), join(copy, name), { recursive: true });
  for (const name of readdirSync(modules)) {
    if (name === 'undici') cpSync(join(modules, name), join(copy, 'node_modules', name), { recursive: true });
    else symlinkSync(join(modules, name), join(copy, 'node_modules', name));
  }
  expect(statSync(home.root).mode & 0o077).toBe(0);
  const cli = join(copy, 'dist/clients/cli/main.js');
  const hidden = { ...home, spawn: (args) => spawn(process.execPath, [cli, ...args], { env: home.env }) };
  const broker = await startBroker(hidden, join(home.root, 'policy.yaml'));
  onTestFinished(() => broker.stop());
  expect((await broker.curl(API)).body).toBe('ok');
});
