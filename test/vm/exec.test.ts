import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { buffer } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { finish } from '../support/home.ts';
import { eventually } from '../support/eventually.ts';
import { useWorld } from '../support/use-world.ts';

const world = useWorld();
const exec = (id, script, options) => world.home.run(['exec', id, '--', 'bash', '-c', script], options);

/** Starts the CLI, and waits for the first thing that the command prints. */
async function started(...args) {
  const child = world.home.spawn(args);
  await once(child.stdout, 'data');
  return child;
}

describe('outkey exec', () => {
  test('keeps the streams apart, and gives the exit code that a shell would', async () => {
    const id = await world.create();
    expect(await exec(id, 'echo out; echo err >/dev/stderr; exit 42')).toEqual({
      code: 42,
      stdout: 'out\n',
      stderr: 'err\n',
    });
    expect((await exec(id, 'kill -KILL $$')).code).toBe(137);
    expect(await world.home.run(['exec', id, '--', 'nope'])).toMatchObject({
      code: 127,
      stderr: 'nope: command not found\n',
    });
    expect((await world.home.run(['exec', id, '--', '/etc/passwd'])).code).toBe(126);
  });

  test('exits with 125 for a failure of its own', async () => {
    const id = await world.create();
    for (const [args, complaint] of [
      [['nobody', '--', 'true'], /no sandbox nobody/],
      [[id, '--user', 'ghost', '--', 'true'], /no user "ghost"/],
      [[id, '--cwd', '/nowhere', '--', 'true'], /no folder "\/nowhere"/],
      [[id, 'ls', '-l'], /Put -- before the command/],
    ]) {
      expect(await world.home.run(['exec', ...args])).toMatchObject({
        code: 125,
        stderr: expect.stringMatching(complaint),
      });
    }
  });

  test('passes arguments as they are, as the user and in the folder asked for', async () => {
    const id = await world.create();
    const words = ['two words', '$HOME', '', '--help', "'; id #", 'naïve ✓'];
    expect(await world.cli(['exec', id, '--', 'printf', '[%s]', ...words])).toBe(
      words.map((word) => `[${word}]`).join(''),
    );
    expect(await world.cli(['exec', id, '--', 'sh', '-c', 'whoami; pwd; sudo whoami'])).toBe('user\n/home/user\nroot');
    expect(
      await world.cli([
        'exec',
        id,
        '-u',
        'root',
        '-w',
        '/tmp',
        '-e',
        'A=b=c',
        '--',
        'sh',
        '-c',
        'whoami; pwd; echo $A',
      ]),
    ).toBe('root\n/tmp\nb=c');
  });

  test('carries 12 MiB of any bytes in and out, more than the guest buffers', async () => {
    const bytes = randomBytes(12 * 1024 * 1024);
    const child = world.home.spawn(['exec', await world.create(), '--', 'cat']);
    child.stdin.end(bytes);
    expect((await buffer(child.stdout)).equals(bytes)).toBe(true);
  });

  test('streams both ways while the command runs, and ends though stdin stays open', async () => {
    const child = await started(
      'exec',
      await world.create(),
      '--',
      'sh',
      '-c',
      'echo ready; read word; echo got $word',
    );
    child.stdin.write('it\n');
    expect(String(await once(child.stdout, 'data'))).toBe('got it\n');
    expect(await once(child, 'exit')).toEqual([0, null]);
  });

  test('returns when the command does, and lets its background children go on', async () => {
    const id = await world.create();
    const child = '(until [ -e go ]; do sleep 0.1; done; echo late; touch survived) & echo done';
    expect(await exec(id, child)).toEqual({ code: 0, stdout: 'done\n', stderr: '' });
    expect(await world.sh(id, 'touch go; until [ -e survived ]; do sleep 0.1; done; echo yes')).toBe('yes');
  });

  test.for([
    ['SIGINT', 'echo ready; exec sleep 1000', 130],
    ['SIGTERM', 'trap "exit 7" TERM; echo ready; while :; do sleep 0.1; done', 7],
  ])('passes %s on', async ([signal, script, code]) => {
    const child = await started('exec', await world.create(), '--', 'sh', '-c', script);
    child.kill(signal);
    expect((await finish(child)).code).toBe(code);
  });

  test('ends a command whose reader has gone, as a pipe would', async () => {
    const child = await started('exec', await world.create(), '--', 'yes');
    child.stdout.destroy();
    expect(await once(child, 'exit')).toEqual([141, null]);
  });
});

describe('POST /exec', () => {
  test('takes stdin, cuts long output, and kills at the timeout', async () => {
    const id = await world.create();
    expect(await world.sh(id, 'tr a-z A-Z', { stdin: 'abc' })).toBe('ABC');
    const long = await world.exec(id, ['head', '-c', '5M', '/dev/zero']);
    expect([long.exitCode, long.stdout.length, long.truncated]).toEqual([0, 4 * 1024 * 1024, true]);
    expect((await world.exec(id, ['sleep', '1000'], { timeoutSeconds: 0.5 })).exitCode).toBe(124);
    await eventually(async () => expect((await world.exec(id, ['pgrep', 'sleep'])).exitCode).toBe(1));
  });
});

describe('outkey run leaves nothing behind', () => {
  async function expectNothing() {
    expect(await world.list()).toEqual([]);
    expect(world.machines()).toEqual([]);
    expect(world.vmms()).toEqual([]);
  }

  test('after Ctrl-C', async () => {
    const child = await started('run', '--', 'sh', '-c', 'echo ready; exec sleep 1000');
    expect(world.vmms()).toHaveLength(1);
    child.kill('SIGINT');
    expect((await finish(child)).code).toBe(130);
    await expectNothing();
  });

  test.for([['run', '--', 'sleep', '1000'], ['create']])('after Ctrl-C while the VM starts: %s', async (args) => {
    const daemon = await world.daemonPid();
    const child = world.home.spawn(args);
    // Holding the daemon keeps the VM from coming up before the signal lands.
    await eventually(() => expect(world.machines()).toHaveLength(1));
    process.kill(daemon, 'SIGSTOP');
    child.kill('SIGINT');
    await finish(child).finally(() => process.kill(daemon, 'SIGCONT'));
    await eventually(expectNothing);
  });

  test('after kill -9', async () => {
    const child = await started('run', '--', 'sh', '-c', 'echo ready; exec sleep 1000');
    child.kill('SIGKILL');
    await eventually(expectNothing);
  });
});

test('a command is killed at its timeout though the daemon has died', async () => {
  const own = await world.create();
  const cut = world.exec(own, ['sleep', '987'], { timeoutSeconds: 8 }).catch(() => {});
  const sleepers = async () => (await world.exec(own, ['pgrep', '-xc', 'sleep'])).stdout;
  await eventually(async () => expect(await sleepers()).toBe('1\n'));
  await world.killDaemon();
  await cut;
  await world.cli(['ls']);
  await eventually(async () => expect(await sleepers()).toBe('0\n'));
});
