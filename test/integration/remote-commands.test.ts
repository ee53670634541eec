// Every command, with OUTKEY_URL and OUTKEY_TOKEN naming a server that refuses all that it is asked.
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { spawn } from 'node:child_process';
import type { Command } from 'commander';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { createProgram } from '../../clients/cli/program.ts';
import { Outkey } from '../../clients/sdk/index.ts';
import { CLI, createTestHome, finish, type Result } from '../support/home.ts';

const ID = 'sb-0123456789abcdef';
const scratch = createTestHome();
const localHome = join(scratch.root, 'home');
const policy = scratch.write('agent.yaml', { version: 1, name: 'agent', rules: [{ allow: 'GET https://a.test/' }] });

/** For the commands that a name in place of each argument does not get past their own checks. */
const ARGUMENTS: Record<string, string[]> = {
  agent: ['claude'],
  cp: [policy, `${ID}:`],
  narrow: [ID, policy],
  untaint: [ID, 'private', '--reason', 'why'],
  grant: [ID, 'GET https://a.test/', '--for', '1m', '--reason', 'why'],
  extend: [ID, '--lifetime', '1h'],
  completion: ['bash'],
  connect: ['gmail', '--policy', 'agent', '--no-open'],
  revoke: ['name'],
  'subject show': ['ada', '--policy', 'agent'],
  init: ['starter.yaml'],
  'token create': ['ci', '--role', 'admin'],
  'policy show': ['agent'],
  'policy replay': ['agent'],
  ...Object.fromEntries(['check', 'test', 'apply'].map((name) => [`policy ${name}`, [policy]])),
  ...Object.fromEntries(['ls', 'stat', 'watch'].map((name) => [`files ${name}`, [`${ID}:`]])),
};
/** These use no daemon and no store. The MCP server calls none until its first tool is used. */
const OFFLINE = [
  'init',
  'completion',
  'mcp',
  'ssh-config',
  'policy check',
  'policy test',
  'policy schema',
  'policy presets',
];

const server = createServer((request, response) => {
  const { headers } = request;
  const body = { error: 'permission_denied', message: `The daemon heard ${headers.authorization}.`, fix: 'None.' };
  request.resume().once('end', () => response.writeHead(403, { connection: 'close' }).end(JSON.stringify(body)));
});
let remote: NodeJS.ProcessEnv;
beforeAll(async () => {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  remote = { OUTKEY_URL: `http://127.0.0.1:${server.address().port}`, OUTKEY_TOKEN: 'their-token' };
});
afterAll(() => void (server.close(), scratch.remove()));

function run(args: string[], variables = remote): Promise<Result> {
  const env = { ...scratch.env, OUTKEY_HOME: localHome, ...variables };
  const child = spawn(process.execPath, [CLI, ...args], { env, cwd: scratch.root, timeout: 120_000 });
  return finish(child, args[0] === 'secret' ? 'a-value' : '');
}

function* commandsOf(parent: Command, path: string[] = []): Generator<[path: string, args: string[]]> {
  for (const command of parent.commands) {
    const words = [...path, command.name()];
    const required = command.registeredArguments.filter((each) => each.required).map(() => 'name');
    if (command.commands.length === 0 || words.join() === 'broker')
      yield [words.join(' '), [...words, ...(ARGUMENTS[words.join(' ')] ?? required)]];
    yield* commandsOf(command, words);
  }
}

function outcomeOf({ code, stderr }: Result): string {
  if (code === 0) return 'offline';
  if (stderr.includes('The daemon heard Bearer their-token.')) return 'remote';
  return stderr.includes('not with OUTKEY_URL and OUTKEY_TOKEN set') ? 'refused' : stderr;
}

test('every command calls that daemon with that token, needs none, or refuses, and none touches this host', async () => {
  const found: Record<string, string[]> = {};
  for (const [path, args] of commandsOf(createProgram())) (found[outcomeOf(await run(args))] ??= []).push(path);
  const { offline = [], remote: called, refused, ...others } = found;
  expect(others).toEqual({});
  expect(offline.toSorted()).toEqual(OFFLINE.toSorted());
  expect(called).toEqual(expect.arrayContaining(['run', 'cp', 'secret set', 'guardrails', 'approve', 'audit query']));
  expect(refused).toEqual(expect.arrayContaining(['serve', 'down', 'key rotate', 'broker', 'audit verify']));
  expect(existsSync(localHome)).toBe(false);
}, 400_000);

test.for([
  ['secret', 'set', 'db', '--from', 'vault:kv/app#key'],
  ['revoke', 'sb-ci-0123456789ab'],
  ['audit', 'export', '--format', 'log'],
])('%s %s refuses the form that only the host can do', async (args) => {
  expect([outcomeOf(await run(args)), existsSync(localHome)]).toEqual(['refused', false]);
});

test('one variable without the other never means this host', async () => {
  for (const half of [{ OUTKEY_TOKEN: 'their-token' }, { ...remote, OUTKEY_TOKEN: '' }]) {
    for (const args of [['ls'], ['secret', 'set', 'key'], ['key', 'rotate']])
      expect(await run(args, half)).toMatchObject({
        code: 1,
        stderr: expect.stringMatching(/OUTKEY_(URL|TOKEN) .*set/),
      });
  }
  expect(existsSync(localHome)).toBe(false);
  expect(() => new Outkey({ token: 'their-token' })).toThrow('no URL');
});
