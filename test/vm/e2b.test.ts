// E2B's own npm package, unmodified, at work in real sandboxes.
import { CommandExitError, FileNotFoundError, Sandbox, SandboxNotFoundError, TimeoutError } from 'e2b';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { E2bWorld } from '../support/e2b.ts';
import { eventually } from '../support/eventually.ts';

const world = new E2bWorld();
beforeAll(async () => void (await world.open()));
afterEach(() => world.removeAll());
afterAll(() => world.close());

const create = (options, template = 'base') => Sandbox.create(template, { ...world.options, ...options });
const run = async (sandbox, script) => (await sandbox.commands.run(script, { timeoutMs: 0 })).stdout.trimEnd();
const CALL = 'curl -so /dev/null -w "%{http_code}" https://api.example.test/v1/me';

test('a command calls an API with a key that it never holds, and the log names the caller', async () => {
  const sandbox = await create({ envs: { COLOUR: 'green' } });
  const [status, placeholder, colour] = (await run(sandbox, `${CALL}; echo " $API_KEY $COLOUR"`)).split(' ');
  expect([status, colour]).toEqual(['200', 'green']);
  expect(placeholder).not.toBe(world.secret);
  expect(world.origin.requests.at(-1).headers.authorization).toBe(`Bearer ${world.secret}`);
  expect((await world.get(sandbox.sandboxId)).createdBy).toMatch(/^e2b:token:sdk:/);

  const failure = await sandbox.commands.run('id -un; echo bad >&2; exit 3', { user: 'root' }).catch((error) => error);
  expect(failure).toBeInstanceOf(CommandExitError);
  expect(failure).toMatchObject({ exitCode: 3, stdout: 'root\n', stderr: 'bad\n' });
});

test('processes take input, are listed, and end at a kill, a timeout or the end of the sandbox', async () => {
  const sandbox = await create();
  const { commands, pty } = sandbox;
  const cat = await commands.run('cat', { background: true, stdin: true, timeoutMs: 0 });
  expect(await commands.list()).toMatchObject([{ pid: cat.pid, args: ['-l', '-c', 'cat'] }]);
  await commands.sendStdin(cat.pid, 'héllo');
  await commands.closeStdin(cat.pid);
  expect((await cat.wait()).stdout).toBe('héllo');
  expect(await commands.kill(cat.pid)).toBe(false);

  let screen = '';
  const onData = (bytes) => void (screen += Buffer.from(bytes));
  const terminal = await pty.create({ cols: 80, rows: 24, onData, timeoutMs: 0 });
  await pty.resize(terminal.pid, { cols: 100, rows: 30 });
  await pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'));
  await terminal.wait();
  expect(screen).toContain('30 100');

  await expect(commands.run('sleep 600', { timeoutMs: 3000 })).rejects.toThrow(TimeoutError);
  await eventually(async () => expect(await commands.list()).toEqual([]));

  const last = await commands.run('sleep 600', { background: true, timeoutMs: 0 });
  await sandbox.kill();
  await expect(last.wait()).rejects.toThrow('was killed');
});

test('files are written, described, moved, watched and fetched by a signed URL', async () => {
  const sandbox = await create();
  const { files } = sandbox;
  const large = Buffer.alloc(3_000_000, 'abc');
  await files.write([
    { path: 'a/ü b.txt', data: 'one' },
    { path: '/etc/large', data: new Blob([large]) },
  ]);
  await files.write('a/packed', 'two', { gzip: true, metadata: { kind: 'note' } });
  expect(large.equals(await files.read('/etc/large', { format: 'bytes' }))).toBe(true);
  expect(await files.list('~/a')).toMatchObject([
    { path: '/home/user/a/packed', metadata: { kind: 'note' }, size: 3 },
    { name: 'ü b.txt', type: 'file', owner: 'user', permissions: '-rw-r--r--' },
  ]);
  expect([await files.makeDir('a'), await files.makeDir('b/c')]).toEqual([false, true]);

  const events = [];
  const watch = await files.watchDir('b', (event) => void events.push(event), { recursive: true, timeoutMs: 0 });
  await files.rename('a/packed', 'b/c/moved');
  await eventually(() => expect(events).toMatchObject([{ name: 'c/moved', type: 'create' }]));
  await watch.stop();
  await files.remove('a');
  await expect(files.read('a/ü b.txt')).rejects.toThrow(FileNotFoundError);

  const url = await sandbox.downloadUrl('b/c/moved', { useSignatureExpiration: 600 });
  const reply = await fetch(url);
  expect([await reply.text(), reply.headers.get('content-disposition')]).toEqual(['two', 'attachment']);
  expect((await fetch(url.replace('moved', 'other'))).status).toBe(401);
  expect((await fetch(url, { method: 'POST', body: 'changed' })).status).toBe(401);

  const [sample] = await sandbox.getMetrics();
  expect(sample.memTotal).toBeGreaterThan(sample.memUsed);
  expect(sample.diskUsed).toBeGreaterThan(large.length);
});

test('memory lasts through a pause, a killed daemon, a fork, and a snapshot that outlives its sandbox', async () => {
  const metadata = { 'a b': 'c&d=%' };
  const sandbox = await create({ metadata, envs: { A: '1', B: '1' } });
  await world.remember(sandbox.sandboxId, 'kept');
  expect([await sandbox.pause(), await sandbox.pause(), await sandbox.isRunning()]).toEqual([true, false, false]);
  await expect(run(sandbox, 'true')).rejects.toThrow(SandboxNotFoundError);

  await world.killDaemon();
  await world.cli(['ls']);
  const listed = await Sandbox.list({ ...world.options, query: { metadata, state: ['paused'] } }).nextItems();
  expect(listed).toMatchObject([{ sandboxId: sandbox.sandboxId, metadata }]);
  await sandbox.connect();
  const [fork] = await sandbox.fork();
  const { snapshotId } = await sandbox.createSnapshot({ name: 'ready' });
  await sandbox.kill();

  const restored = await create({ envs: { B: '2' } }, snapshotId);
  for (const { sandboxId } of [fork, restored]) expect(await world.recall(sandboxId)).toBe('kept');
  expect(await run(restored, 'echo $A $B')).toBe('1 2');
  const pages = Sandbox.list({ ...world.options, limit: 1 });
  const ids = [...(await pages.nextItems()), ...(await pages.nextItems())].map(({ sandboxId }) => sandboxId);
  expect([ids, pages.hasNext]).toEqual([[restored.sandboxId, fork.sandboxId], false]);
  expect(await world.recall((await create({}, 'ready')).sandboxId)).toBe('kept');
  const remove = () => Sandbox.deleteSnapshot(snapshotId, world.options);
  expect([await remove(), await remove()]).toEqual([true, false]);
});

test('a timeout kills or pauses, and only a sandbox that asked for it is woken by a call', async () => {
  const [dying, napping] = [await create(), await create({ lifecycle: { onTimeout: 'pause', autoResume: true } })];
  const { endAt } = await dying.getInfo();
  await dying.connect({ timeoutMs: 1000 });
  expect((await dying.getInfo()).endAt).toEqual(endAt);
  for (const sandbox of [napping, dying]) await sandbox.setTimeout(3000);
  // As when its guest keeps crashing.
  await world.post(dying.sandboxId, 'pause').catch(() => {});
  await eventually(async () => expect(await world.list()).toMatchObject([{ id: napping.sandboxId, state: 'paused' }]));
  expect(await run(napping, 'echo awake')).toBe('awake');
});

test('a pause without memory keeps what was written just before it', async () => {
  const sandbox = await create();
  await run(sandbox, 'echo kept >file; echo lost >/dev/shm/file');
  await sandbox.pause({ keepMemory: false });
  await expect(sandbox.fork()).rejects.toThrow('without its memory');
  await sandbox.connect();
  expect(await run(sandbox, 'cat file; ls /dev/shm')).toBe('kept');
});

test('network options narrow the policy, and an update lifts no more than they took', async () => {
  const denyOut = ['0.0.0.0/0'];
  const sandbox = await create({ network: { denyOut, allowOut: ['api.example.test', 'other.example.test'] } });
  expect(await run(sandbox, `${CALL}; ${CALL.replace('api.', 'other.')}`)).toBe('200403');
  await sandbox.updateNetwork({ denyOut, allowOut: ['other.example.test'] });
  expect(await run(sandbox, CALL)).toBe('403');
  expect(await run((await sandbox.fork())[0], CALL)).toBe('403');
  await sandbox.updateNetwork({});
  expect(await run(sandbox, CALL)).toBe('200');
  expect(await run(await create({ allowInternetAccess: false }), CALL)).toBe('403');
});

test('a command is killed at its timeout though the daemon has died', async () => {
  const sandbox = await create();
  const sleepers = async () => (await world.exec(sandbox.sandboxId, ['pgrep', '-xc', 'sleep'])).stdout;
  const command = await sandbox.commands.run('sleep 987', { background: true, timeoutMs: 8000 });
  const cut = command.wait().catch(() => {});
  await eventually(async () => expect(await sleepers()).toBe('1\n'));
  await world.killDaemon();
  await cut;
  await world.cli(['ls']);
  await eventually(async () => expect(await sleepers()).toBe('0\n'));
});
