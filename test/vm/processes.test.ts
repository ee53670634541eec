import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { CLI, finish } from '../support/home.ts';
import { useWorld } from '../support/use-world.ts';

const world = useWorld();
const ps = async (id) => (await world.api.call('GET', `/v1/sandboxes/${id}/processes`)).processes;

test('a background process can be listed, followed, left, rejoined at its offset and signalled', async () => {
  const id = await world.create();
  const script = 'trap "echo last; exit 9" TERM; echo first; while :; do sleep 0.1; done 2>/dev/null';
  const process = await world.cli(['exec', id, '--detach', '--', 'sh', '-c', script]);
  expect(await ps(id)).toMatchObject([{ id: process, command: `sh -c ${script}`, exitCode: null }]);

  const follower = world.home.spawn(['attach', id, process]);
  expect(String(await once(follower.stdout, 'data'))).toBe('first\n');
  await eventually(async () => expect(await ps(id)).toMatchObject([{ outputBytes: 6 }]));
  follower.kill('SIGINT');
  expect(await finish(follower)).toMatchObject({ code: 130, stderr: expect.stringContaining('--offset 6') });

  await world.cli(['kill', id, process]);
  expect(await world.home.run(['attach', id, process, '--offset', '6'])).toEqual({
    code: 9,
    stdout: 'last\n',
    stderr: '',
  });
  expect(await world.cli(['ps', id])).toContain('exited 9');
  expect((await world.home.run(['attach', id, 'p-0'])).code).toBe(125);
});

test('endless output that nobody reads is bounded, and a late reader is told what was dropped', async () => {
  const id = await world.create();
  const process = await world.cli(['exec', id, '-d', '--', 'head', '-c', '20M', '/dev/zero']);
  await eventually(async () => expect(await ps(id)).toMatchObject([{ exitCode: 0, outputBytes: 20 * 2 ** 20 }]));
  const { stdout, stderr } = await world.home.run(['attach', id, process]);
  expect(stdout.length).toBeLessThanOrEqual(8 * 2 ** 20);
  expect(stdout.length + Number(stderr.match(/(\d+) bytes of output were dropped/)[1])).toBe(20 * 2 ** 20);
});

/** Runs its arguments in a terminal of 30 by 100. A line on its stdin is typed, but for "resize ROWS COLUMNS". */
const TERMINAL = `
import fcntl, os, pty, select, struct, sys, termios
size = lambda fd, rows, columns: fcntl.ioctl(fd, termios.TIOCSWINSZ, struct.pack('HHHH', rows, columns, 0, 0))
pid, fd = pty.fork()
if pid == 0:
    size(0, 30, 100)
    os.execv(sys.argv[1], sys.argv[1:])
try:
    while True:
        for ready in select.select([0, fd], [], [])[0]:
            data = os.read(ready, 4096)
            if ready == fd: os.write(1, data)
            elif data.startswith(b'resize'): size(fd, *map(int, data.split()[1:]))
            else: os.write(fd, data)
except OSError:
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))`;

test('a shell has a terminal that follows ours, takes Ctrl-C, and lasts through a pause', async ({
  onTestFinished,
}) => {
  const id = await world.create();
  const terminal = spawn('python3', ['-c', TERMINAL, process.execPath, CLI, 'shell', id], {
    env: { ...world.home.env, TERM: 'dumb' },
  });
  onTestFinished(() => void terminal.kill());
  let screen = '';
  terminal.stdout.on('data', (data) => (screen += data));
  async function type(keys, shows) {
    screen = '';
    terminal.stdin.write(keys);
    await eventually(() => expect(screen).toMatch(shows));
  }

  await eventually(() => expect(screen).toContain('user@sandbox'));
  await type('tty; stty size\r', /\/dev\/pts\/0\r\n30 100\r\n/);
  await type(
    'echo $((6 * 7)); until [ "$(stty size)" = "40 120" ]; do sleep 0.1; done; echo re$((1))sized\r',
    /42\r\n/,
  );
  await type('resize 40 120', /re1sized/);
  await type("kept=yes; sh -c 'echo $((5 * 5)); exec sleep 1000'\r", /25\r\n/);
  await type('\x03', /user@sandbox/);
  await world.post(id, 'pause');
  await world.post(id, 'resume');
  await type('echo $? $kept\r', /130 yes/);
  terminal.stdin.write('exit 3\r');
  expect(await once(terminal, 'exit')).toEqual([3, null]);
});
