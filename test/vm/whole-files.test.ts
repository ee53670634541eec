// What goes into a guest arrives whole or not at all, and never with a secret's value in it.
import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { PassThrough, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { pack } from 'tar-stream';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { Transport } from '../../clients/sdk/transport.ts';
import { freePorts } from '../support/conda.ts';
import { eventually } from '../support/eventually.ts';
import { Checkout } from '../support/repository.ts';
import { World } from '../support/world.ts';

const KEY = 'sk_live_Zx81mQv7Lr0aTt5NcWb3HhYe';
const PASSWORD = 'correct-horse-battery-staple';
const world = new World();
let url: URL;
let id: string;

beforeAll(async () => {
  const [port] = await freePorts(1);
  url = new URL(`http://127.0.0.1:${port}`);
  await world.open({ api: { listen: url.host } });
  id = await world.create();
});
afterAll(() => world.close());

const setSecret = (name: string, value: string): Promise<void> =>
  world.api.call('PUT', `/v1/secrets/${name}`, { json: { value } });
const put = (daemon: Transport, kind: string, path: string, bytes: Readable, signal?: AbortSignal): Promise<void> =>
  daemon.call('PUT', `/v1/sandboxes/${id}/files/${kind}?path=${path}`, { bytes, signal });

function archiveOf(content: Buffer | string): Promise<Buffer> {
  const archive = pack();
  archive.entry({ name: 'item' }, content);
  archive.finalize();
  return buffer(archive);
}

test.for(['content', 'archive'])(
  'a transfer of %s that breaks off leaves the old file, and nothing else',
  async (kind) => {
    await world.sh(id, `mkdir ${kind}; echo old >${kind}/file`);
    const start = (await archiveOf(Buffer.alloc(2 ** 20))).subarray(0, 2 ** 19);
    const openInAgent = (): Promise<string> =>
      world.sh(id, `find /proc/1/fd -lname '*/${kind}/*' -o -lname '*/outkey/staging/*' | wc -l`, { user: 'root' });
    for (const name of ['file', 'new']) {
      const [bytes, breaker] = [new PassThrough(), new AbortController()];
      bytes.write(start);
      const sending = put(world.api, kind, `${kind}/${name}`, bytes, breaker.signal).catch(() => {});
      await eventually(async () => expect(await openInAgent()).not.toBe('0'));
      breaker.abort();
      await sending;
      await eventually(async () => expect(await openInAgent()).toBe('0'));
    }
    expect(await world.sh(id, `cd ${kind}; ls -A; sudo find /var/lib -path '*/outkey/staging/*'; head -c 9 file`)).toBe(
      'file\nold',
    );
  },
);

test('a watcher hears of a written file, and not of its staging', async () => {
  await world.sh(id, 'mkdir watched');
  const watcher = world.home.spawn(['files', 'watch', `${id}:watched`]);
  onTestFinished(() => void watcher.kill());
  let seen = '';
  watcher.stdout.on('data', (data) => (seen += String(data).replaceAll('/home/user/watched/', '')));
  await once(watcher.stderr, 'data');
  await put(world.api, 'content', 'watched/a', Readable.from(['one']));
  await put(world.api, 'archive', 'watched/a', Readable.from([await archiveOf('two')]));
  await eventually(() => expect(seen).toBe('create a\nwrite a\ncreate a\nwrite a\n'));
});

test('cp leaves out and names each file that holds a stored value', async () => {
  const pem = generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey.export({ type: 'pkcs8', format: 'pem' });
  await Promise.all([setSecret('key', KEY), setSecret('password', PASSWORD), setSecret('pem', String(pem))]);
  const [earlier, awsSecret] = ['sk_test_0aB1cD2eF3gH4iJ5kL6m', 'wJa1rXUtnFEM1/K7MDENG/bPxRf1CY7EST0NLYKEY'];
  await setSecret('rotated', earlier);
  await setSecret('rotated', `AKIATESTONLY00000000:${awsSecret}`);
  const files = {
    'a.env': `KEY=${KEY}\n`,
    'b.ini': `password=${PASSWORD}`,
    'c.json': JSON.stringify({ pem }),
    'd.credentials': `aws_secret_access_key = ${awsSecret}`,
    'e.old': earlier,
    plain: 'x',
  };
  const [first = ''] = Object.entries(files).map(([name, text]) => world.home.write(`app/${name}`, text));
  const { code, stderr } = await world.home.run(['cp', first.replace('/a.env', ''), `${id}:`]);
  expect([code, await world.sh(id, 'ls -A app')]).toEqual([0, 'plain']);
  expect(stderr).toMatch(/value of a stored secret: \S+a.env, \S+b.ini, \S+c.json, \S+d.credentials, \S+e.old\./);

  const large = world.home.write('large', Buffer.concat([Buffer.alloc(9 * 2 ** 20 - 7), Buffer.from(KEY)]));
  for (const named of [first, large])
    expect(await world.home.run(['cp', named, `${id}:app`])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('stored secret'),
    });
  expect(await world.sh(id, 'ls -A app')).toBe('plain');
});

test("cp leaves out a git folder whose history holds a secret, and copies another's", async () => {
  await setSecret('password', PASSWORD);
  const repo = new Checkout(world.home, { 'db.ini': `password=${PASSWORD}`, plain: 'x' });
  onTestFinished(() => repo.remove());
  repo.sh(
    'git rm -q db.ini; git commit -qm Undo; git gc -q; git init -q lib; git -C lib commit -q --allow-empty -m One',
  );
  const { code, stderr } = await repo.run(['cp', '.', `${id}:history`]);
  expect([code, stderr]).toEqual([0, expect.stringContaining('history in it holds a stored secret: .git.')]);
  expect(await world.sh(id, 'ls -A history; git -C history/lib log --format=%s')).toBe('lib\nplain\nOne');
  for (const named of ['.git', '.git/objects', '.git/objects/pack'])
    expect(await repo.run(['cp', named, `${id}:history`])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('stored secret'),
    });
});

test('a token cannot send a key in, and learns nothing by trying passwords', async () => {
  await Promise.all([setSecret('key', KEY), setSecret('password', PASSWORD)]);
  const token = await world.cli(['token', 'create', 'ci', '--role', 'operator', '--policy', 'agent', '--shared']);
  const operator = new Transport({ url, token, ca: undefined });
  await expect(put(operator, 'content', 'key', Readable.from([KEY.slice(0, 9), KEY.slice(9)]))).rejects.toThrow(
    'stored secret',
  );
  await expect(put(operator, 'archive', 'key', Readable.from([await archiveOf(KEY)]))).rejects.toThrow('stored secret');
  await put(operator, 'content', 'guess', Readable.from([PASSWORD]));
  await put(operator, 'archive', 'guess', Readable.from([await archiveOf(PASSWORD)]));
  expect(await world.sh(id, 'test ! -e key; cat guess')).toBe(PASSWORD);
});

test('floods of unread output share one limit, and cost the guest none of its processes', async () => {
  const start = (script: string): Promise<{ id: string }> =>
    world.post(id, 'processes', { command: ['sh', '-c', script], background: true });
  const quiet = await start('echo the result');
  for (let count = 0; count < 20; count++)
    await start('head -c 9000000 /dev/zero; while [ ! -e /tmp/end ]; do sleep 5; done');
  await eventually(async () => {
    const { processes } = await world.api.call('GET', `/v1/sandboxes/${id}/processes`);
    expect(processes.filter((each) => each.outputBytes === 9_000_000 && each.exitCode === null)).toHaveLength(20);
  });
  const agentMiB = async (): Promise<number> =>
    Number(await world.sh(id, "awk '/RssAnon/ { print $2 }' /proc/1/status")) / 1024;
  await eventually(async () => expect(await agentMiB()).toBeLessThan(64));
  expect(await world.cli(['attach', id, quiet.id])).toBe('the result');
});
