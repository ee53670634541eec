// What is particular to gVisor, on the real runsc.
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { afterAll, describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { assertNoLeaks } from '../support/leaks.ts';
import { startOrigin } from '../support/origin.ts';
import { listProcesses } from '../support/processes.ts';
import { useWorld } from '../support/use-world.ts';

/** This sends the start of a reply that has no length, and never ends it. */
const endless = await startOrigin({ plain: true, handler: (_, response) => response.write('the start') });
const world = useWorld({ upstream: { hosts: { 'files.example.test': endless.address } } });
afterAll(() => endless.close());

const diskOf = async (id) => join(world.home.root, 'machines', (await world.get(id)).machine, 'disk');
const goferOf = (machine) => listProcesses().find(({ argv }) => argv[0] === 'runsc-gofer' && argv.includes(machine));

describe('files outlive', () => {
  const WRITE = `mkdir tree; cd tree; echo synced >a; sync a; echo unsynced >b; ln b c; ln -s b d
    sudo chown 65534:1500000000 a; sudo chmod 4750 a; sudo rm /usr/bin/jq; sudo rm -r /etc/apt; sudo mkdir /etc/apt`;
  const READ = 'cd tree; echo $(sudo cat a d) $(stat -c "%u:%g %a" a) $(stat -c %h c) $(ls /etc/apt) $(type -t jq)';

  test.for([
    ['its kernel', (vmm) => process.kill(vmm.pid, 'SIGKILL')],
    ['its gofer', (vmm) => process.kill(goferOf(vmm.machine).pid, 'SIGKILL')],
    ['its init', (_, id) => world.exec(id, ['sudo', 'kill', '-9', '1']).catch(() => {})],
  ])('the end of %s, synced or not', async ([, kill]) => {
    const id = await world.create();
    await world.sh(id, WRITE);
    const vmm = await world.vmmOf(id);
    await kill(vmm, id);
    await eventually(async () =>
      expect(await world.get(id)).toMatchObject({ state: 'running', notice: expect.stringContaining('from its disk') }),
    );
    expect(await world.sh(id, READ)).toBe('synced unsynced 65534:1500000000 4750 2');
    await assertNoLeaks(world, [vmm.machine]);
    expect(String(execFileSync('losetup'))).not.toContain(vmm.machine);
  });

  // The disk's file holds only what the host's ext4 has written out, so a copy of it is what a power cut leaves.
  test.for([
    ['fsync', 'echo kept >note; sync note .'],
    ['sync, long after they were closed', 'echo kept >note; mkdir many; touch many/{1..3000}; sync'],
  ])('a power cut, after %s', async ([, script]) => {
    const id = await world.create();
    await world.sh(id, script);
    const copy = join(world.home.root, 'after-the-cut');
    execFileSync('cp', ['--sparse=always', await diskOf(id), copy]);
    execFileSync('e2fsck', ['-p', '-E', 'journal_only', copy]);
    expect(String(execFileSync('debugfs', ['-R', 'cat /upper/home/user/note', copy], { stdio: 'pipe' }))).toBe(
      'kept\n',
    );
  });

  test('a pause, when they are open and deleted or replaced', async () => {
    const id = await world.create();
    const reader =
      'exec 3<gone 4<replaced; rm gone; echo new >next; mv next replaced; read -r _ </dev/shm/go; cat <&3; cat <&4';
    await world.sh(id, `echo one >gone; echo two >replaced; mkfifo /dev/shm/go; (${reader}) >seen 2>&1 &`);
    await eventually(async () => expect(await world.sh(id, 'cat replaced')).toBe('new'));
    await world.post(id, 'pause');
    await world.sh(id, 'echo >/dev/shm/go');
    await eventually(async () =>
      expect(await world.sh(id, 'cat seen replaced; ls')).toBe('one\ntwo\nnew\nreplaced\nseen'),
    );
  });
});

test('a program that was just written through the API runs, and takes links and attributes', async () => {
  const id = await world.create();
  await world.api.call('PUT', `/v1/sandboxes/${id}/files/content?path=hello`, {
    bytes: Readable.from([Buffer.from('#!/bin/sh\necho hello')]),
  });
  const script = `chmod +x hello; ln hello again; python3 -c 'import os; os.setxattr("hello", "user.a", b"b")'; ./again`;
  expect(await world.sh(id, `set -e; ${script}`)).toBe('hello');
});

test("the image's symbolic links, and their folders, can be renamed and given away", async () => {
  const id = await world.create();
  const script = `mv /usr/local/bin/npm /usr/local/bin/older; touch -h /etc/localtime; chown -hR user /etc/alternatives
    mv /usr/share/zoneinfo /usr/share/zones; echo $(stat -c '%U %a' /usr/local/bin /usr/bin) $(older --version | wc -l)`;
  expect(await world.sh(id, script, { user: 'root' })).toBe('user 755 root 755 1');
});

test("a new commit's objects can be linked", async () => {
  const id = await world.create();
  await world.sh(id, 'git init -q a; cd a; echo one >file; git add .; git commit -qm One; git clone -q --local . ../b');
  expect(await world.sh(id, 'cp -al a c; cat b/file c/file')).toBe('one\none');
});

test('open deleted files are saved up to what memory allows. Beyond it a save is refused, and the guest runs on', async () => {
  const id = await world.create({ memoryMiB: 256 });
  await world.remember(id, 'a bystander');
  const hold = (name, size) =>
    world.sh(id, `exec 3>${name}; rm ${name}; yes | head -c ${size} >&3; sleep 999 &>/dev/null & echo $!`);
  const holder = await hold('large', '100M');
  for (const action of ['checkpoints', 'pause'])
    await expect(world.post(id, action)).rejects.toThrow(
      /100 MiB of deleted files open, such as .home.user.large, .* 2\d MiB/,
    );
  await world.sh(id, `kill ${holder}`);
  await hold('small', '26M');
  for (const action of ['checkpoints', 'checkpoints', 'pause']) await world.post(id, action);
  expect([await world.recall(id), (await world.get(id)).notice]).toEqual(['a bystander', null]);
});

test('a rolling checkpoint that is refused leaves a notice, until one is taken again', async () => {
  const id = await world.create({ memoryMiB: 256, checkpointSeconds: 1 });
  const holder = await world.sh(id, 'yes | head -c 100M >a; exec 3<a; rm a; sleep 999 &>/dev/null & echo $!');
  const notice = async () => (await world.get(id)).notice;
  await eventually(async () => expect(await notice()).toMatch(/no rolling checkpoints.* deleted files open/));
  await world.sh(id, `kill ${holder}`);
  await eventually(async () => expect(await notice()).toBeNull());
});

test('past its memory, a guest loses its largest process and nothing else', async () => {
  const id = await world.create({ memoryMiB: 256 });
  expect(await world.sh(id, "free -m | awk '/Mem/ { print $2 }'")).toBe('256');
  await world.remember(id, 'a bystander');
  for (let round = 0; round < 3; round++) {
    const hog = await world.exec(id, ['python3', '-c', "held = []\nwhile True: held.append(b'x' * 2**24)"]);
    expect(hog).toMatchObject({ exitCode: 137, outOfMemory: true });
  }
  // Files are not memory, even while they are mapped, and they hide no hog.
  await world.sh(id, 'head -c 1G /dev/zero >large');
  const mapper = `import mmap
with open('large') as file: pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
print(pages.find(b'x'), flush=True)
held = []
while True: held.append(b'x' * 2**24)`;
  expect(await world.exec(id, ['python3', '-c', mapper])).toMatchObject({ stdout: '-1\n', outOfMemory: true });
  expect([await world.recall(id), (await world.get(id)).notice]).toEqual(['a bystander', null]);
});

test('a download that a restore cut ends in an error, and goes on in the source of a branch', async () => {
  const rules = [{ allow: 'GET http://files.example.test/**' }];
  const id = await world.create({ policy: { text: JSON.stringify({ version: 1, name: 'files', rules }) } });
  // With HTTP/1.0 only the connection's end marks the reply's. The second reader has an IPv6 socket, as Java's are.
  const mapped = `import socket
s = socket.socket(socket.AF_INET6); s.connect(("::ffff:" + socket.gethostbyname("files.example.test"), 80))
s.sendall(b"GET / HTTP/1.0\\r\\nHost: files.example.test\\r\\n\\r\\n")
while data := s.recv(999): print(data, flush=True)`;
  const start = `(curl -sN --http1.0 http://files.example.test/ >a || echo "curl $?" >>ends) >/dev/null 2>&1 &
    (python3 -c "$MAPPED" >b 2>why || echo "python $?" >>ends) >/dev/null 2>&1 &
    touch ends; until grep -qs start a && grep -qs start b; do sleep 0.1; done`;
  await world.sh(id, start, { env: { MAPPED: mapped } });
  const expectReset = (sandbox) =>
    eventually(async () =>
      expect(await world.sh(sandbox, 'sort ends; tail -1 why')).toMatch(/^curl 56\npython 1\nConnectionResetError/),
    );

  const [branch] = await world.branch(id);
  await expectReset(branch);
  expect(await world.sh(id, 'cat ends; pgrep -c "curl|python"')).toBe('2');
  await world.post(id, 'pause');
  await expectReset(id);
});

test('a checkpoint stores little when pages have only moved', async () => {
  const id = await world.create();
  const bytesOf = (snapshot) => {
    const folder = join(world.home.root, 'snapshots/default', snapshot);
    return readdirSync(folder).reduce((sum, name) => sum + statSync(join(folder, name)).size, 0);
  };
  const checkpoint = async () => bytesOf((await world.post(id, 'checkpoints')).snapshot);
  await world.sh(id, 'cd /dev/shm; head -c 12K /dev/urandom >first; head -c 100M /dev/urandom >large');
  const digest = await world.sh(id, 'sha256sum /dev/shm/large');
  expect(await checkpoint()).toBeGreaterThan(100e6);
  await world.sh(id, 'rm /dev/shm/first');
  expect(await checkpoint()).toBeLessThan(2e6);
  await world.post(id, 'pause');
  expect(await world.sh(id, 'sha256sum /dev/shm/large')).toBe(digest);
  expect(await checkpoint()).toBeLessThan(2e6);
});

test('no process that reads what a guest sends has a user or a capability of the host', async () => {
  const { pid, machine } = await world.vmmOf(await world.create());
  for (const each of [pid, goferOf(machine).pid]) {
    const status = readFileSync(`/proc/${each}/status`, 'utf8');
    expect(Number(status.match(/^Uid:\t(\d+)/m)[1])).toBeGreaterThanOrEqual(0x7000_0000);
    expect(status).toMatch(/^Seccomp:\t2$/m);
    expect(readFileSync(`/proc/${each}/uid_map`, 'utf8')).not.toMatch(/^ *\d+ +0 /m);
  }
  expect(readFileSync('/proc/self/mountinfo', 'utf8')).not.toContain('/run/disk');
});

test('the template for Docker is refused with a way out', async () => {
  await expect(world.create({ template: 'docker' })).rejects.toMatchObject({
    fix: expect.stringContaining('vmm: qemu'),
  });
});
