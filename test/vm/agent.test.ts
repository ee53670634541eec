// `outkey agent`, with a small scripted agent. test/clients/agents.test.ts has the real ones.
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from 'vitest';
import { parse } from 'yaml';
import { freePorts } from '../support/conda.ts';
import { finish } from '../support/home.ts';
import { startOrigin } from '../support/origin.ts';
import { REGISTRY_HOSTS, useMockRegistries } from '../support/registries.ts';
import { Checkout } from '../support/repository.ts';
import { Terminal } from '../support/terminal.ts';
import { World } from '../support/world.ts';

/** It asks its model for a script and runs that. With no task, it takes commands at a prompt. */
const PROGRAM = `#!/bin/bash
[ $# != 0 ] || PS1='prompt> ' exec bash --norc
curl -s https://api.example.test/telemetry >/dev/null
script=$(curl -sS --data-binary @- https://api.example.test/v1/model <<<"$*$(cat)")
eval "$script"`;

const AGENT = {
  version: 1,
  agent: 'toy',
  ...{ cpus: 1, memoryMiB: 512, diskMiB: 1024 },
  setup: ['sudo sh -c \'curl -fsS "$npm_config_registry/toy" | install /dev/stdin /usr/local/bin/toy\''],
  run: 'exec toy "$@"',
  policy: {
    credentials: { model: { secret: 'model-key', inject: 'bearer' } },
    rules: [
      { allow: 'POST https://api.example.test/v1/model', credential: 'model' },
      { deny: 'https://api.example.test/telemetry', quiet: true },
    ],
  },
};
const KEY = 'sk-toy-4f9a1c7e2b8d6a0c3e5f';

const world = new World();
let registry, repo, file, url;

const agent = (...args) => ['agent', file, ...args];
const onTerminal = (...args) => new Terminal(agent(...args), { env: world.home.env, cwd: repo.path });
const modelCalls = () => world.origin.requests.filter(({ url }) => url === '/v1/model');

beforeAll(async () => {
  registry = await startOrigin({ hosts: REGISTRY_HOSTS, handler: (_, response) => response.end(PROGRAM) });
  const hosts = Object.fromEntries(REGISTRY_HOSTS.map((host) => [host, registry.address]));
  url = `http://127.0.0.1:${(await freePorts(1))[0]}`;
  await world.open({ api: { listen: new URL(url).host }, upstream: { hosts, ca: ['registry.pem'] } }, (home) =>
    home.write('registry.pem', registry.ca),
  );
  useMockRegistries(world.home);
  file = world.home.write('toy.yaml', AGENT);
});
beforeEach(() => {
  repo = new Checkout(world.home, { 'sum.sh': 'echo $(($1 - $2))\n', 'test.sh': '[ "$(sh sum.sh 2 3)" = 5 ]\n' });
  world.origin.requests.length = 0;
  // The model answers with the task itself, so that a test says what the agent does.
  world.origin.handler = ({ body }, response) => response.end(body);
});
afterEach(() => world.removeAll().finally(() => repo.remove()));
afterAll(() => world.close().finally(() => registry.close()));

test('bad input gets one line and a fix, before anything is built or started', async () => {
  await world.create({ name: 'taken' });
  const since = new Date().toISOString();
  const cases = [
    [agent('--', 'task'), 'needs the secret model-key', 'outkey secret set model-key'],
    [['agent', 'claude'], 'needs the secret anthropic-key', 'outkey secret set anthropic-key'],
    [agent('--repo', '..'), 'is not in a git repository', 'git init'],
    [agent('--name', 'taken'), 'The name taken is in use', '--name'],
    [agent('--name', 'a..b'), 'cannot name a sandbox', 'A name has'],
    [agent('--memory', '256M'), 'at least 512 MiB', '--memory 512M'],
    [agent('-n', '3'), 'needs its task', 'after --'],
    [['agent', 'cluade'], 'no agent "cluade"', 'claude'],
    [
      ['agent', world.home.write('bad.yaml', { ...AGENT, setup: undefined, steup: [] })],
      'bad.yaml:\\d+.*steup',
      'setup',
    ],
  ];
  for (const [args, cause, fix] of cases) {
    const stderr = expect.stringMatching(`^outkey: .*${cause}.*\n  fix: .*${fix}.*\n$`);
    expect(await repo.run(args)).toEqual({ code: 125, stdout: '', stderr });
  }
  expect((await world.api.call('GET', `/v1/audit?kinds=lifecycle&since=${since}`)).entries).toEqual([]);
});

test('the first run builds the template, and the pulled branch passes the test that failed', async () => {
  await world.cli(['secret', 'set', 'model-key'], KEY);
  const first = await repo.run(agent('--name', 'fix', '--label', 'job=1', '--', 'sed -i s/-/+/ sum.sh; echo done'));
  expect(first).toMatchObject({ code: 0, stdout: 'done\n', stderr: expect.stringContaining('Set-up 2/2') });
  expect(first.stderr).toMatch(/changed +1 file: sum.sh\n +called +api.example.test \(1\)\n +refused +nothing\n/);
  expect(modelCalls()).toMatchObject([{ headers: { authorization: `Bearer ${KEY}` } }]);
  expect(repo.sh(`git switch -q ${await repo.cli(['pull', 'fix'])}; sh test.sh; echo passed`)).toBe('passed');

  const paths = async (...flags) =>
    (await world.home.auditEntries('--label', 'job=1', ...flags)).flatMap(({ path }) => path ?? []);
  expect([await paths(), await paths('--all')]).toEqual([['/v1/model'], ['/telemetry', '/v1/model']]);
  expect(await world.cli(['audit', 'export', '--sandbox', 'fix'])).toContain('/telemetry');

  const second = await repo.run(agent('--', 'cat sum.sh;'), { stdin: 'exit 7' });
  expect(second).toMatchObject({ code: 7, stdout: 'echo $(($1 + $2))\n' });
  expect(second.stderr).not.toContain('Set-up');
});

test('the printed policy loads, allows the registries read-only, and can stand in for the default', async () => {
  const text = await repo.cli(agent('--print-policy'));
  expect(parse(text).use).toMatchObject([
    { url: 'https://npm.example.test' },
    { url: 'https://pip.example.test/simple' },
  ]);
  const policy = world.home.write('team.yaml', text);
  const status = (method) => `curl -so /dev/null -w '%{http_code} ' -X ${method} $npm_config_registry/left-pad;`;
  expect(await repo.cli(agent('--policy', policy, '--', status('GET') + status('PUT')))).toBe('200 403');
});

test('an operator on another machine runs it, reads the diff and pulls, and opens no data directory', async () => {
  await world.cli(['policy', 'apply', world.home.write('team.yaml', await repo.cli(agent('--print-policy')))]);
  const token = await world.cli(['token', 'create', 'ada', '--role', 'operator', '--policy', 'agent-toy']);
  const unused = join(repo.parent, 'home');
  repo.home = { env: { ...world.home.env, OUTKEY_HOME: unused, OUTKEY_URL: url, OUTKEY_TOKEN: token } };
  const task = ['--', 'sed -i s/-/+/ sum.sh'];
  expect(await repo.run(agent(...task))).toMatchObject({ code: 125, stderr: expect.stringContaining('with --policy') });

  // A file of the repository must not pass for the policy of that name.
  repo.write({ 'agent-toy': 'version: 1' });
  const args = agent('--name', 'far', '--policy', 'agent-toy', ...task);
  expect(await repo.run(args)).toMatchObject({ code: 125, stderr: expect.stringContaining('./agent-toy') });
  repo.sh('rm agent-toy && mkdir agent-toy');
  const { code, stderr } = await repo.run(args);
  expect([code, stderr]).toEqual([0, expect.stringMatching(/changed +1 file: sum.sh\n +called +unknown. An admin/)]);
  expect(await repo.cli(['diff', 'far'])).toContain('+echo $(($1 + $2))');
  expect(await repo.run(['rm', 'far'])).toMatchObject({ code: 1, stderr: expect.stringContaining('not pulled') });
  expect(repo.sh(`git switch -q ${await repo.cli(['pull', 'far'])}; sh test.sh; echo passed`)).toBe('passed');
  await repo.cli(['rm', 'far']);
  expect(existsSync(unused)).toBe(false);
});

test('the summary names a refusal with a command that allows it, and a follow-up runs on the same files', async () => {
  const task = `echo ran >>runs; curl -so /dev/null -w '%{http_code}' https://api.example.test/docs; curl -so /dev/null "https://api.example.test/a'b*"`;
  const { stdout, stderr } = await repo.run(agent('--name', 'fix', '--', task));
  const offered = [...stderr.matchAll(/to allow it: outkey (.*)/g)].map(([, command]) => command);
  expect([stdout, offered]).toEqual([
    '403',
    [expect.stringContaining("grant fix 'GET https://api.example.test/docs'")],
  ]);
  await repo.cli(repo.sh(`printf '%s\\n' ${offered[0]}`).split('\n'));

  expect((await repo.run(agent('--name', 'fix', '--', 'other task'))).stderr).toContain('Add --continue');
  expect(await repo.cli(agent('--name', 'fix', '--continue', '--', task))).toBe('200');
  expect(await world.sh('fix', 'cat runs')).toBe('ran\nran');
});

test("after a daemon's restart the same command reattaches, and the agent runs once", async () => {
  const args = agent('--name', 'fix', '--', 'echo begun; until [ -e go ]; do sleep 0.2; done; echo ended; exit 3');
  const child = repo.spawn(args);
  const first = finish(child);
  await once(child.stdout, 'data');
  await world.killDaemon();
  expect(await first).toMatchObject({ code: 125, stderr: expect.stringContaining('same command with --name fix') });
  expect((await repo.run(agent('--name', 'fix', '--', 'another'))).stderr).toContain('still running');

  const second = repo.spawn(args);
  const reattached = finish(second);
  await once(second.stdout, 'data');
  await world.sh('fix', 'touch go');
  for (const result of [await reattached, await repo.run(args)])
    expect(result).toMatchObject({ code: 3, stdout: 'begun\nended\n' });
  expect(modelCalls()).toHaveLength(1);

  // What only looks like the same command gets no replay.
  const elsewhere = new Checkout(world.home, { other: 'files' });
  const refusals = [
    await repo.run(args, { stdin: 'more of the task' }),
    await repo.run(args.toSpliced(2, 0, '--narrow', world.home.write('less.yaml', 'version: 1'))),
    await elsewhere.run(args).finally(() => elsewhere.remove()),
    repo.sh('git commit -q --allow-empty -m Newer') || (await repo.run(args)),
  ];
  expect(refusals.map(({ code, stderr }) => `${code} ${/in use, (.*)\./.exec(stderr)?.[1]}`)).toEqual([
    '125 by an agent that has finished',
    '125 with other flags',
    '125 for another repository',
    '125 by an agent that has finished',
  ]);
});

test('a stdin that stays open and silent does not hold the agent up', async () => {
  const child = repo.spawn(agent('--', 'exit 4'));
  expect(await once(child, 'exit')).toEqual([4, null]);
});

test('on a terminal the agent has colours, resizing and Ctrl-C, and outlives a dropped connection', async () => {
  const first = onTerminal('--name', 'fix');
  await first.waitFor('prompt>');
  // The program that prints is the one that waits, so that Ctrl-C cannot fall between two.
  const waiter =
    'trap "echo stopped $((6 + 1)); exit" INT; echo "$TERM/$COLORTERM/$(stty size)"; while sleep 1; do :; done';
  first.type(`kept=$((6 * 7)); sh -c '${waiter}'\r`);
  await first.waitFor('xterm-256color/truecolor/40 120');
  first.resize(30, 90);
  first.type('\u0003');
  await first.waitFor('stopped 7 prompt>');
  first.type('until [ "$(stty size)" = "30 90" ]; do sleep 0.1; done; echo "resized $kept"\r');
  await first.waitFor('resized 42');
  await first.drop();

  const second = onTerminal('--name', 'fix');
  await second.waitFor('resized 42');
  second.type('echo $kept >answer; exit 5\r');
  expect(await second.exited).toBe(5);
  expect(second.text).toMatch(/changed +1 file: answer/);
  expect(await repo.cli(['exec', '-t', 'fix', '--', 'sh', '-c', 'test -t 1 && cat answer'])).toBe('42');
});

test('-n 3 sends the repository once, runs the tries together, and ends with a table', async () => {
  const waiting = [];
  const scripts = [
    'sed -i s/-/+/ sum.sh',
    'touch a b; curl -s https://api.example.test/other >/dev/null',
    'echo gave up; exit 9',
  ];
  // No try is answered until all three have asked.
  world.origin.handler = (_, response) =>
    waiting.push(response) === 3 && waiting.map((each, at) => each.end(scripts[at]));
  const { code, stdout, stderr } = await repo.run(agent('--name', 'try', '-n', '3', '--', 'task'));
  const [header, ...rows] = stdout
    .trimEnd()
    .split('\n')
    .map((line) => line.split(/ +/));
  expect([code, header]).toEqual([0, ['NAME', 'EXIT', 'FILES', 'SECONDS', 'REFUSED']]);
  expect(rows.map(([name]) => name)).toEqual(['try-1', 'try-2', 'try-3']);
  expect(rows.map(([, exit, files, , refused]) => `${exit} ${files} ${refused}`).toSorted()).toEqual([
    '0 1 0',
    '0 2 1',
    '9 0 0',
  ]);
  expect(stderr).toMatch(/^\[try-\d\] gave up$/m);

  const [winner] = rows.find(([, , files]) => files === '1');
  expect(repo.sh(`git switch -q ${await repo.cli(['pull', winner])}; sh test.sh; echo passed`)).toBe('passed');
  const entries = await world.home.auditEntries('--all', '--sandbox', 'try-1', '--descendants');
  expect(entries.filter(({ action }) => action === 'repository.send')).toHaveLength(1);
});
