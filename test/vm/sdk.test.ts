// The SDK, the MCP server and the examples, as their users run them.
import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { Connection } from '../../dist/clients/sdk/connection.js';
import { Outkey, OutkeyError } from '../../dist/clients/sdk/index.js';
import { Sandbox } from '../../dist/clients/sdk/sandbox.js';
import { freePorts } from '../support/conda.ts';
import { eventually } from '../support/eventually.ts';
import { startGitServer } from '../support/git.ts';
import { CLI, finish } from '../support/home.ts';
import { startOrigin } from '../support/origin.ts';
import { World } from '../support/world.ts';

const KEYS = { 'github-token': 'ghp_realTokenForTheForge', 'anthropic-key': 'sk-ant-realKeyForTheModel' };
const world = new World();
let forge, model, outkey;

beforeAll(async () => {
  forge = await startGitServer({
    hosts: ['github.com'],
    authorization: `Basic ${btoa(`x-access-token:${KEYS['github-token']}`)}`,
  });
  model = await startOrigin({
    hosts: ['api.anthropic.com'],
    handler: (_, response) => response.end('{"content":[{"text":"Better."}]}'),
  });
  await world.open({ upstream: { hosts: { 'github.com': forge.address, 'api.anthropic.com': model.address } } });
  world.home.write('origin.pem', world.origin.ca + forge.ca + model.ca);
  for (const [name, value] of Object.entries(KEYS))
    await world.api.call('PUT', `/v1/secrets/${name}`, { json: { value } });
  await world.cli(['down']);
  outkey = new Outkey({ home: world.home.root });
});
afterEach(() => world.removeAll());
afterAll(() => Promise.all([world.close(), forge.close(), model.close()]));

const example = (name, ...args) =>
  finish(
    spawn(process.execPath, [join(import.meta.dirname, '../../examples', name), ...args], { env: world.home.env }),
  );

test('it starts the daemon, runs commands, moves files, branches and rolls back, and disposes', async () => {
  {
    await using sandbox = await outkey.create({ policy: 'agent' });
    expect(await sandbox.exec('cat; echo é >&2; exit 3', { stdin: 'in' })).toEqual({
      exitCode: 3,
      stdout: 'in',
      stderr: 'é\n',
      truncated: false,
    });
    await sandbox.files.write('a b/c&d', 'first');
    await sandbox.checkpoint('saved');
    await sandbox.files.write('a b/c&d', 'second');
    await sandbox.pause();
    const [child] = await sandbox.branch();
    await sandbox.rollback('saved');
    expect([await sandbox.files.readText('a b/c&d'), await child.files.readText('a b/c&d')]).toEqual([
      'first',
      'second',
    ]);
    expect(await child.files.list('a b')).toMatchObject([{ name: 'c&d', size: 6 }]);
    const failure = await child.files.read('missing').catch((error) => error);
    expect([failure instanceof OutkeyError, failure.code]).toEqual([true, 'not_found']);
  }
  const left = [];
  for await (const { info } of outkey.list()) left.push(info.parent);
  expect(left).toEqual([expect.stringMatching(/^sb-/)]);
});

test("output goes on through the daemon's death, and cancelling kills the command", async () => {
  const sandbox = await outkey.create();
  const counter = await sandbox.start('seq 3; until [ -e go ]; do sleep 0.1; done; seq 4 6');
  let text = '';
  for await (const { data } of counter.output()) {
    if ((text += data) !== '1\n2\n3\n') continue;
    await world.killDaemon();
    await sandbox.exec('touch go');
  }
  expect([text, await counter.wait()]).toEqual(['1\n2\n3\n4\n5\n6\n', 0]);

  const stop = new AbortController();
  await expect(
    sandbox.exec('echo $$ | tee pid; exec sleep 600', { signal: stop.signal, onOutput: () => stop.abort('enough') }),
  ).rejects.toBe('enough');
  await eventually(async () => expect((await sandbox.exec('kill -0 $(cat pid)')).exitCode).toBe(1));
});

test('a real MCP client works in a sandbox, and cannot leave its policy or its session', async () => {
  const stranger = await outkey.create();
  const client = new Client({ name: 'test', version: '1' });
  await client.connect(
    new StdioClientTransport({
      command: process.execPath,
      args: [CLI, 'mcp', '--policy', world.policy],
      env: world.home.env,
    }),
  );
  const call = async (name, args) =>
    (await client.callTool({ name, arguments: args }, undefined, { timeout: 170_000 })).content[0].text;
  const run = async (command, more) => JSON.parse(await call('run_command', { command, ...more }));

  await call('write_file', { path: 'note', content: 'first' });
  await call('checkpoint', { name: 'saved' });
  expect((await run('echo second >note; curl -s https://api.example.test/{v1/me,admin}')).stdout).toMatch(
    /^ok.*no_matching_rule/,
  );
  const [branch] = JSON.parse(await call('branch', {})).sandboxes;
  await call('rollback', { checkpoint: 'saved' });
  expect([
    await call('read_file', { path: 'note' }),
    await call('read_file', { path: 'note', sandbox: branch }),
  ]).toEqual(['first', 'second\n']);
  expect((await run('seq 20000')).stdout).toMatch(/^1\n.*characters left out.*20000\n$/s);
  expect(await run('sleep 600', { timeoutSeconds: 1 })).toMatchObject({ exitCode: null });

  expect(await call('read_file', { path: 'note', sandbox: stranger.id })).toContain('no such sandbox');
  expect(await call('branch', { policy: 'agent' })).toContain('Unrecognized key');
  await client.close();
  await eventually(async () => expect((await world.list()).map(({ id }) => id)).toEqual([stranger.id]));
});

test('the coding agent calls a model and pushes a branch, with neither key', async () => {
  const { stdout, stderr } = await example('coding-agent.js', 'acme/app', 'a-model', 'Improve it.');
  expect(stderr).toBe('');
  expect(forge.git('acme/app.git', 'show', `${/agent\/[\w-]+/.exec(stdout)}:README`)).toBe('Better.');
  expect(model.requests[0].headers['x-api-key']).toBe(KEYS['anthropic-key']);
});

test('of three fixes, the branch that passes is kept', async () => {
  const { stdout } = await example('three-fixes.js');
  expect(stdout).toBe(`Kept ${(await world.list()).map(({ id }) => id)}: echo $(($1 + $2))\n\n`);
});

test('exec gives up at its signal while the daemon cannot be reached', async () => {
  const [port] = await freePorts(1);
  const connection = new Connection({ url: `http://127.0.0.1:${port}`, reconnectMs: 1000 });
  const sandbox = new Sandbox(connection, { id: 'sb-0' });
  await expect(sandbox.exec('true', { signal: AbortSignal.timeout(50) })).rejects.toMatchObject({
    name: 'TimeoutError',
  });
});
