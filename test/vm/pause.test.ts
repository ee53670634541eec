import { once } from 'node:events';
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { finish } from '../support/home.ts';
import { assertNoLeaks } from '../support/leaks.ts';
import { filesHolding } from '../support/search.ts';
import { useWorld } from '../support/use-world.ts';
import { DROP_CACHES, POLICY, VMM, World } from '../support/world.ts';

const world = useWorld();
const untilPaused = (id) => eventually(async () => expect((await world.get(id)).state).toBe('paused'));

describe('pause', () => {
  test('frees the VM, leaves nothing in the clear, and keeps the processes', async () => {
    const id = await world.create();
    const { machine } = await world.get(id);
    await world.remember(id, 'only-in-memory-4f1c');
    await world.sh(id, 'echo only-on-disk-9b2e >note; sync');
    await world.cli(['pause', id]);
    await world.cli(['pause', id]);

    expect(await world.get(id)).toMatchObject({ state: 'paused', machine: null });
    await assertNoLeaks(world, [machine]);
    for (const text of ['only-in-memory-4f1c', 'only-on-disk-9b2e'])
      expect(filesHolding(world.home.root, text)).toEqual([]);

    await world.cli(['resume', id]);
    await world.cli(['resume', id]);
    expect((await world.get(id)).state).toBe('running');
    expect(await world.recall(id)).toBe('only-in-memory-4f1c');
  });

  test.for(['by hand', 'by idle timeout'])('S3: five rounds of unsynced writes are intact, paused %s', async (how) => {
    const id = await world.create(how === 'by hand' ? {} : { idleSeconds: 1 });
    const sums = [];
    for (let round = 0; round < 5; round++) {
      sums.push(await world.sh(id, `head -c 300K /dev/urandom >file${round}; md5sum file${round}`));
      await (how === 'by hand' ? world.post(id, 'pause') : untilPaused(id));
    }
    expect(await world.sh(id, `sync; ${DROP_CACHES}; md5sum file*`)).toBe(sums.join('\n'));
  });

  test('S5: fifty cycles lose and repeat nothing, in either direction, attached or reattaching', async () => {
    const id = await world.create();
    // One command echoes a stream that we feed it and stays attached. The other counts in the background.
    const echo = world.home.spawn(['exec', id, '--', 'cat']);
    let [sent, echoed] = ['', ''];
    echo.stdout.on('data', (data) => (echoed += data));
    const feed = () => {
      const line = `${sent.length} ${'x'.repeat(200)}\n`;
      sent += line;
      echo.stdin.write(line);
    };
    feed();
    await once(echo.stdout, 'data');
    const feeder = setInterval(feed, 20);
    const counter = await world.cli([
      'exec',
      id,
      '-d',
      '--',
      'bash',
      '-c',
      'mkfifo f; until [ -e stop ]; do echo $((n++)); read -t 0.02 <>f; done',
    ]);

    let counted = '';
    const follow = () =>
      world.api.lines('GET', `/v1/sandboxes/${id}/processes/${counter}/output?offset=${counted.length}`);
    for (let cycle = 0; cycle < 50; cycle++) {
      for await (const { data } of follow()) {
        counted += Buffer.from(data, 'base64');
        break;
      }
      await world.post(id, 'pause');
      await world.post(id, 'resume');
    }
    clearInterval(feeder);
    await world.sh(id, 'touch stop');
    for await (const { data = '' } of follow()) counted += Buffer.from(data, 'base64');
    const lines = counted.trimEnd().split('\n');
    expect(lines.length).toBeGreaterThanOrEqual(50);
    expect(lines).toEqual(lines.map((_, index) => String(index)));
    expect((await finish(echo)).code).toBe(0);
    expect(echoed).toBe(sent);

    // What fifty pauses leave is no more than a few would.
    const shelf = join(world.home.root, 'snapshots/default');
    expect(readdirSync(shelf).length).toBeLessThanOrEqual(16);
    await assertNoLeaks(world);
  });

  test('a second snapshot holds only what changed since the first', async () => {
    const id = await world.create();
    const storedMiB = async () => {
      const { snapshot } = await world.post(id, 'pause');
      const sizes = ['memory', 'disk'].map(
        (name) => statSync(join(world.home.root, 'snapshots/default', snapshot, name)).size,
      );
      return (sizes[0] + sizes[1]) / 2 ** 20;
    };
    await world.sh(id, 'head -c 40M /dev/urandom >/dev/shm/big; yes disk | head -c 20M >big; sync');
    expect(await storedMiB()).toBeGreaterThan(60);
    await world.sh(id, 'echo small >note');
    expect(await storedMiB()).toBeLessThan(25);
  });
});

describe('timers', () => {
  test('a sandbox is not idle while a command is attached or its guest calls out, and a file call wakes it', async () => {
    const id = await world.create({ idleSeconds: 3 });
    const { machine } = await world.get(id);
    await world.sh(
      id,
      'sleep 4; (for i in $(seq 25); do echo >/dev/udp/api.example.test/9; sleep 0.2; done; touch finished) >/dev/null 2>&1 &',
    );
    expect((await world.get(id)).machine).toBe(machine);
    await untilPaused(id);
    expect(await world.api.call('GET', `/v1/sandboxes/${id}/files/stat?path=finished`)).toMatchObject({ type: 'file' });
  });

  test('a lifetime removes a sandbox, paused or not', async () => {
    await world.cli(['create', '--lifetime', '3s']);
    await world.post(await world.create({ lifetimeSeconds: 8 }), 'pause');
    await eventually(async () => expect(await world.list()).toEqual([]));
    await eventually(() => assertNoLeaks(world));
  });
});

test("S1: after a week, a sandbox resumes with the right time, under today's policy, secret and certificates", async ({
  onTestFinished,
}) => {
  const lastWeek = {
    NODE_OPTIONS: `--import ${join(import.meta.dirname, '../support/shift-clock.js')}`,
    SHIFT_DAYS: '-7.1',
  };
  const old = await new World().open({}, (home) => Object.assign(home.env, lastWeek));
  onTestFinished(() => old.close());
  const id = await old.create();
  await old.remember(id, 'a week ago');
  // gVisor's guests read the host's clock, which this test does not move.
  const lagMs = VMM === 'gvisor' ? Infinity : Date.now() - Number(await old.sh(id, 'date +%s%3N'));
  expect(lagMs).toBeGreaterThan(7 * 86_400_000);
  await old.cli(['pause', id]);
  await old.cli(['down']);

  delete old.home.env.NODE_OPTIONS;
  await old.cli(['secret', 'set', 'api-key'], 'sk_live_rotated_since_then');
  await old.cli(['policy', 'apply', old.home.write('today.yaml', POLICY.replace('/v1/', '/v2/'))]);
  await old.cli(['resume', id]);
  const before = Date.now();
  const clock = Number((await old.exec(id, ['date', '+%s%3N'])).stdout);
  expect(clock).toBeGreaterThan(before - 1000);
  expect(clock).toBeLessThan(Date.now() + 1000);
  expect(
    await old.sh(
      id,
      'curl -sS -w "%{http_code} " -o/dev/null -o/dev/null https://api.example.test/v1/ https://api.example.test/v2/',
    ),
  ).toBe('403 200');
  expect(old.origin.requests.map(({ headers }) => headers.authorization)).toEqual([
    'Bearer sk_live_rotated_since_then',
  ]);
  expect(await old.recall(id)).toBe('a week ago');
});
