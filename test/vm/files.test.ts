import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { CLI } from '../support/home.ts';
import { Terminal } from '../support/terminal.ts';
import { useWorld } from '../support/use-world.ts';

const world = useWorld();
const local = (name) => join(world.home.root, 'local', name);
const jsonLines = async (...args) => (await world.cli([...args, '--json'])).split('\n').map((line) => JSON.parse(line));

describe('cp', () => {
  test('carries a tree in and out again whole, and wakes a paused sandbox', async () => {
    const odd = `odd name ✓ & ${'long'.repeat(40)}\n`;
    world.home.write('local/tree/deep/er/large', randomBytes(9 * 2 ** 20));
    world.home.write(`local/tree/${odd}`, '');
    fs.chmodSync(world.home.write('local/tree/run.sh', '#!/bin/sh\necho ran'), 0o755);
    fs.mkdirSync(local('tree/empty'));
    fs.symlinkSync('deep/er/large', local('tree/link'));
    const id = await world.create();
    await world.post(id, 'pause');

    await world.cli(['cp', local('tree'), `${id}:`]);
    expect(await world.sh(id, 'tree/run.sh; find tree -printf "%u\\n" | sort -u')).toBe('ran\nuser');
    await world.cli(['cp', `${id}:tree`, local('back')]);
    const listing = (name) =>
      execFileSync('find', [local(name), '-printf', '%P %y %m %l\\0'])
        .toString()
        .split('\0')
        .toSorted();
    expect(listing('back')).toEqual(listing('tree'));
    expect(fs.readFileSync(local('back/link')).equals(fs.readFileSync(local('tree/link')))).toBe(true);
  });

  test('keeps what cp -a keeps, under names that are not UTF-8, with progress on a terminal', async () => {
    const id = await world.create();
    const sh = (script) =>
      execFileSync('bash', ['-ec', script], { cwd: world.home.root, env: world.home.env }).toString();
    // File systems differ in how they count a folder's links.
    const list = String.raw`find . -printf '%p %y %m %T@ %l\n' -type f -printf '%p %n\n' -exec cksum {} + | LC_ALL=C sort | cat -v`;
    sh(String.raw`umask 0; mkdir -p $'t\xe9'/{a/b,real}; cd $'t\xe9'; echo 1 >$'caf\xe9'; echo 2 >$'caf\xe8'; echo 3 >real/f
      ln -s $'caf\xe9' link; ln -s b/../../real/f a/f; ln real/f twin; chmod 666 twin; chmod 555 real; chmod 1777 a/b
      touch -hd @1000000000.123456789 link real twin; cd ..
      ${process.execPath} ${CLI} cp $'t\xe9' ${id}:; ${process.execPath} ${CLI} cp ${id}:$'t\xe9' $'u\xe8'`);
    const original = sh(String.raw`cd $'t\xe9'; ${list}`).trimEnd();
    expect(await world.sh(id, String.raw`cd $'t\xe9'; ${list}`)).toBe(original);
    expect(sh(String.raw`cd $'u\xe8'; ${list}`).trimEnd()).toBe(original);

    const terminal = new Terminal(['cp', world.policy, `${id}:`], { env: world.home.env });
    expect([await terminal.exited, terminal.text]).toEqual([0, expect.stringContaining('Copying: 0 of 1 file')]);
  });

  test('names each unreadable file, and no archive route loses one silently', async () => {
    const id = await world.create();
    await world.sh(id, 'mkdir -p t/shut; touch t/{a,b,c,shut/d}; chmod 0 t/b t/shut');
    const { code, stderr } = await world.home.run(['cp', `${id}:t`, local('part')]);
    expect([code, fs.readdirSync(local('part'))]).toEqual([1, ['a', 'c', 'shut']]);
    for (const name of ['b', 'shut']) expect(stderr).toContain(`part/${name}: it could not be read: permission denied`);

    const archive = `/v1/sandboxes/${id}/files/archive?path=`;
    await expect(world.api.open('GET', `${archive}t`)).rejects.toThrow('t/b: permission denied');
    const tar = String.raw`mkdir item; mkfifo item/pipe; echo x >item/$'\xe9'; tar -c --format=gnu item`;
    const bytes = Readable.from([execFileSync('bash', ['-ec', tar], { cwd: local('part') })]);
    await expect(world.api.call('PUT', `${archive}new`, { bytes })).rejects.toThrow('item/pipe: it is a pipe');
    expect(await world.sh(id, 'ls -b new')).toBe(String.raw`\351`);
  });

  test('names its target as cp does', async () => {
    const id = await world.create();
    const source = world.home.write('local/names/a.txt', 'a');
    for (const target of ['renamed', '/tmp', 'made/for/it/']) await world.cli(['cp', source, `${id}:${target}`]);
    await world.cli(['cp', `${local('names')}/.`, `${id}:made`]);
    expect(await world.sh(id, 'cat renamed /tmp/a.txt made/for/it/a.txt made/a.txt')).toBe('aaaa');

    await world.cli(['cp', `${id}:renamed`, local('names')]);
    await world.cli(['cp', `${id}:made/for/.`, local('names')]);
    await world.cli(['cp', `${id}:made/for/it/`, `${local('names/new')}/`]);
    const found = fs.readdirSync(local('names'), { recursive: true });
    expect(found.toSorted()).toEqual(['a.txt', 'it', 'it/a.txt', 'new', 'new/it', 'new/it/a.txt', 'renamed']);
  });

  test("has the user's rights, and says what went wrong", async () => {
    const id = await world.create();
    const large = world.home.write('local/large', randomBytes(4 * 2 ** 20));
    for (const [args, complaint] of [
      [[large, `${id}:/etc/large`], /\/etc\/large: permission denied/],
      [[`${id}:/etc/shadow`, local('shadow')], /permission denied/],
      [[`${id}:nothing`, local('nothing')], /no such file/],
      [[local('nothing'), `${id}:`], /Cannot read/],
      [[large, local('copy')], /ID:PATH/],
    ]) {
      expect(await world.home.run(['cp', ...args])).toMatchObject({
        code: 1,
        stderr: expect.stringMatching(complaint),
      });
    }
    await world.cli(['cp', '--user', 'root', large, `${id}:/etc/large`]);
    expect(await world.sh(id, 'stat -c "%U %s" /etc/large; whoami')).toBe('root 4194304\nuser');
  });

  test('leaves out a link that would lead outside, and says so as text', async () => {
    const id = await world.create();
    await world.sh(id, String.raw`mkdir out; echo ok >out/file; mkfifo out/pipe; ln -s $'/etc/\e[2J' out/escape`);
    const { code, stderr } = await world.home.run(['cp', `${id}:out`, local('hostile')]);
    expect([code, fs.readdirSync(local('hostile'))]).toEqual([1, ['file']]);
    expect(stderr).toContain('pipe: it is a pipe');
    expect(stderr).toContain(String.raw`/etc/\u{1b}[2J, which is outside`);
  });
});

test('list and stat describe files, and content goes in and out as bytes', async () => {
  const id = await world.create();
  const content = `/v1/sandboxes/${id}/files/content?path=`;
  await world.api.call('PUT', `${content}d/file`, { bytes: Readable.from([Buffer.from('five!')]) });
  await world.sh(id, String.raw`cd d; mkdir sub; ln -s file link; mkfifo $'pipe\e[2J'`);
  expect(await text(await world.api.open('GET', `${content}d/link`))).toBe('five!');
  await expect(world.api.open('GET', `${content}/dev/zero`)).rejects.toThrow(/not a regular file/);

  expect(await jsonLines('files', 'ls', `${id}:d`)).toMatchObject([
    { name: 'file', type: 'file', size: 5, mode: 0o644, uid: 1000 },
    { name: 'link', type: 'symlink', target: 'file' },
    { type: 'other' },
    { name: 'sub', type: 'directory' },
  ]);
  expect(await world.cli(['files', 'ls', `${id}:d`])).toContain(String.raw`pipe\u{1b}[2J`);
  expect(await jsonLines('files', 'stat', `${id}:/etc/passwd`)).toMatchObject([{ name: 'passwd', uid: 0 }]);
  expect((await world.home.run(['files', 'ls', `${id}:/root`])).stderr).toContain('permission denied');
});

test('watch reports changes, in folders made after it began too', async ({ onTestFinished }) => {
  const id = await world.create();
  const watcher = world.home.spawn(['files', 'watch', '-r', `${id}:/tmp`]);
  onTestFinished(() => void watcher.kill());
  let seen = '';
  watcher.stdout.on('data', (data) => (seen += data));
  await once(watcher.stderr, 'data');

  await world.sh(id, 'mkdir -p /tmp/a/b; touch /tmp/a/b/first');
  await eventually(() => expect(seen).toContain('create /tmp/a/b/first\n'));
  await world.sh(id, 'cd /tmp/a/b; echo x >>first; mv first second; rm second');
  const last = [
    'write /tmp/a/b/first',
    'rename /tmp/a/b/first',
    'create /tmp/a/b/second',
    'remove /tmp/a/b/second',
    '',
  ];
  await eventually(() => expect(seen.split('\n').slice(-5)).toEqual(last));
});
