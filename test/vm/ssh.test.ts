// The host's own ssh, scp and rsync, against a guest's own sshd.
import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { chmodSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { findProgram } from '../../core/program.ts';
import { freePorts } from '../support/conda.ts';
import { finish } from '../support/home.ts';
import { Terminal } from '../support/terminal.ts';
import { World } from '../support/world.ts';

const world = new World();
let id, config;

const start = (program, ...args) => spawn(program, args, { env: world.home.env, cwd: world.home.root });
const run = (...args) => finish(start(...args));

beforeAll(async () => {
  await world.open({}, (home) => Object.assign(home.env, { HOME: home.root, SUDO_UID: undefined }));
  id = await world.create({ name: 'Fix', env: { PATH: '/opt/own:/usr/bin:/usr/sbin', ODD: `it's "a"\nb` } });
  config = world.home.write('ssh.conf', await world.cli(['ssh-config']));
});
afterAll(() => world.close());

test("a command wakes the sandbox, has every command's variables, and opens no port", async () => {
  await world.post(id, 'pause');
  // Under gVisor, ss complains that it cannot use netlink, and reads /proc instead.
  const script =
    'cat; echo "$ODD" $USER; curl -sS -H "Authorization: Bearer $API_KEY" https://api.example.test/v1/a; ss -Hlt "not sport 1021" 2>&1 | grep -v netlink; exit 7';
  expect(await world.home.run(['ssh', 'Fix', '--', script], { stdin: 'in\n' })).toEqual({
    code: 7,
    stdout: `in\nit's "a"\nb user\nok`,
    stderr: '',
  });
  expect(world.origin.requests.at(-1).headers.authorization).toBe(`Bearer ${world.secret}`);
});

test('a login has a terminal', async () => {
  const terminal = new Terminal(['ssh', '--user', 'root', id], { env: world.home.env });
  await terminal.waitFor('root@sandbox');
  terminal.type('echo $(tty) $PATH; exit 3\r');
  expect(await terminal.exited).toBe(3);
  expect(terminal.text).toMatch(/\/dev\/pts\/\d+ \/opt\/own:/);
});

test('scp, rsync and a forwarded port work through ssh-config, as an editor needs', async () => {
  const bytes = randomBytes(2_000_000);
  world.home.write('sent', bytes);
  expect(await run('scp', '-F', config, 'sent', 'Fix.outkey:copy')).toMatchObject({ code: 0 });
  expect(await run('rsync', '-e', `ssh -F ${config}`, 'Fix.outkey:copy', 'back')).toMatchObject({ code: 0 });
  expect(readFileSync(join(world.home.root, 'back')).equals(bytes)).toBe(true);

  const [port] = await freePorts(1);
  const serve = `node -e 'require("http").createServer((_, r) => r.end("served")).listen(3000)'`;
  const tunnel = start('ssh', '-F', config, '-L', `127.0.0.1:${port}:127.0.0.1:3000`, 'Fix.outkey', serve);
  onTestFinished(() => void tunnel.kill());
  const answer = () => fetch(`http://127.0.0.1:${port}`).then((reply) => reply.text(), String);
  await expect.poll(answer, { timeout: 120_000, interval: 500 }).toBe('served');
});

test('each sandbox has a host key of its own, and ssh takes no other', async () => {
  const [branch] = await world.branch(id);
  await world.cli(['ssh', branch, '--', 'true']);
  const [own, parents] = await Promise.all([branch, id].map((each) => world.cli(['ssh-proxy', '--host-key', each])));
  expect(own).not.toBe(parents);
  await world.sh(branch, `cd /run/outkey-ssh; sudo cp ${id}/key ${branch}/key`);
  expect(await world.home.run(['ssh', branch, '--', 'true'])).toMatchObject({ code: 255, stdout: '' });

  await world.sh(branch, 'sudo rm /usr/sbin/sshd');
  expect((await world.home.run(['ssh', branch, '--', 'true'])).stderr).toMatch(/has no sshd.*\n.*openssh-server/);
});

test('nothing of this machine is forwarded, and a configuration that would is refused', async () => {
  const { stdout, stderr } = await world.home.run(['ssh-config']);
  expect(stderr).toContain('run code on this one');
  expect((await run('ssh', '-F', config, '-G', 'Fix.outkey')).stdout).toMatch(/^forwardx11 no$[^]*^forwardagent no$/m);

  // ssh finds the user's file through /etc/passwd, so this stands in for that.
  const usual = world.home.write(
    'bin/ssh',
    `#!/bin/sh\nexec ${findProgram('ssh')} -F ${world.home.root}/usual.conf "$@"\n`,
  );
  chmodSync(usual, 0o755);
  const env = { ...world.home.env, PATH: `${world.home.root}/bin:${process.env.PATH}` };
  for (const setting of ['ForwardAgent yes', 'ForwardX11 yes', 'RemoteForward 9000 127.0.0.1:9']) {
    world.home.write('usual.conf', `Host *\n  ${setting}\n${stdout}`);
    expect(await finish(spawn(usual, ['Fix.outkey', 'echo in'], { env }))).toMatchObject({
      code: 255,
      stdout: '',
      stderr: expect.stringContaining(`has "${setting.split(' ')[0].toLowerCase()} `),
    });
  }
});
