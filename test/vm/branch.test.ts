import { once } from 'node:events';
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { finish } from '../support/home.ts';
import { assertNoLeaks } from '../support/leaks.ts';
import { useWorld } from '../support/use-world.ts';
import { DROP_CACHES, VMM } from '../support/world.ts';

const world = useWorld();
const FROM_DISK = `sync; ${DROP_CACHES};`;

describe('branch', () => {
  test('S2: ten branches share one memory file, and each has the processes and its own randomness', async () => {
    const parent = await world.create();
    await world.remember(parent, 'inherited');
    const children = (await world.cli(['branch', parent, '-n', '10'])).split('\n');
    const all = [parent, ...children];
    const random = await Promise.all(all.map((id) => world.exec(id, ['od', '-An', '-N16', '-tx8', '/dev/urandom'])));
    expect(new Set(random.map(({ stdout }) => stdout)).size).toBe(11);
    expect(await Promise.all(all.map((id) => world.recall(id)))).toEqual(Array(11).fill('inherited'));
    // Under gVisor, each branch has a copy of its own.
    if (VMM === 'gvisor') return;
    const machines = (await world.list()).slice(1).map(({ machine }) => machine);
    expect(
      new Set(machines.map((machine) => statSync(join(world.home.root, 'machines', machine, 'base-memory')).ino)).size,
    ).toBe(1);
  });

  test('paused branches have no machine, outlive their parent, and wake with its memory', async () => {
    const parent = await world.create();
    await world.remember(parent, 'kept');
    const children = (await world.cli(['branch', parent, '-n', '2', '--paused'])).split('\n');
    await world.api.call('DELETE', `/v1/sandboxes/${parent}`);
    expect([(await world.list()).map(({ state }) => state), world.machines()]).toEqual([['paused', 'paused'], []]);
    expect(await world.recall(children[1])).toBe('kept');
  });

  test('S4: parent and children each read their own file, and the children outlive it under their own identity', async () => {
    const parent = await world.create();
    await world.sh(parent, 'echo common >common; echo before >path');
    const children = await world.branch(parent, 2);
    for (const id of [parent, ...children]) await world.sh(id, `echo ${id} >path; ${FROM_DISK}`);
    expect(await world.sh(parent, 'cat path')).toBe(parent);
    const [grandchild] = await world.branch(children[0]);
    await world.cli(['rm', parent]);

    await world.post(children[1], 'pause');
    for (const id of children) {
      expect(await world.sh(id, `${FROM_DISK} cat common path; curl -sS https://api.example.test/v1/${id}`)).toBe(
        `common\n${id}\nok`,
      );
      expect(await world.home.auditEntries('--sandbox', id)).toMatchObject([{ path: `/v1/${id}` }]);
    }
    const tree = (await world.cli(['ls', '--tree']))
      .split('\n')
      .slice(1)
      .map((line) => line.replace(/ +(running|removed).*/, ' $1'));
    expect(tree).toEqual([
      `${parent} removed`,
      `├─ ${children[0]} running`,
      `│  └─ ${grandchild} running`,
      `└─ ${children[1]} running`,
    ]);
    await assertNoLeaks(world);
    await world.removeAll();
    await assertNoLeaks(world);
  });

  test('of a paused sandbox leaves it paused, and a child can read the output of a process that it inherited', async () => {
    const parent = await world.create();
    const process = await world.cli([
      'exec',
      parent,
      '-d',
      '--',
      'sh',
      '-c',
      'echo early; until [ -e name ]; do sleep 0.1; done; cat name; exit 4',
    ]);
    await world.post(parent, 'pause');
    const [child] = await world.branch(parent);
    expect((await world.get(parent)).state).toBe('paused');
    await world.sh(child, 'echo child >new; mv new name');
    expect(await world.home.run(['attach', child, process, '--offset', '2'])).toEqual({
      code: 4,
      stdout: 'rly\nchild\n',
      stderr: '',
    });
  });

  test('S6: a request in flight fails in a branch and after a resume, goes on in the source, and is sent once', async ({
    onTestFinished,
  }) => {
    const { handler } = world.origin;
    onTestFinished(() => void (world.origin.handler = handler));
    const held = [];
    world.origin.handler = ({ url }, response) => held.push({ url, response });
    const call = (id, name) =>
      world.sh(
        id,
        `(set +e; curl -s --http1.1 -d x https://api.example.test/v1/${name} >${name}; echo $? >${name}.exit) >/dev/null &`,
      );
    const outcome = (id, name) =>
      world.sh(id, `until [ -s ${name}.exit ]; do sleep 0.1; done; cat ${name}.exit ${name}`);
    // Not timed: the connection must be gone by the first command, which is stricter than within a second.
    const connections = (id) =>
      world.sh(id, 'ss -Htn dport = :443 | wc -l; ss -Htn state established dport = :7000 | wc -l');

    const parent = await world.create();
    const local =
      'import socket, time; s = socket.create_server(("", 7000)); c = socket.create_connection(("127.0.0.1", 7000)); open("up", "w"); time.sleep(999)';
    await world.sh(parent, `python3 -c '${local}' & until [ -e up ]; do sleep 0.1; done`);
    await call(parent, 'branched');
    await eventually(() => expect(held).toHaveLength(1));
    for (const child of await world.branch(parent, 2)) {
      expect(await connections(child)).toBe('0\n1');
      expect(await outcome(child, 'branched')).toBe('56');
    }
    held[0].response.end('answer');
    expect(await outcome(parent, 'branched')).toBe('0\nanswer');

    await call(parent, 'paused');
    await eventually(() => expect(held).toHaveLength(2));
    await Promise.all([once(held[1].response, 'close'), world.post(parent, 'pause')]);
    expect(await connections(parent)).toBe('0\n1');
    expect(await outcome(parent, 'paused')).toBe('56');
    expect(held.map(({ url }) => url)).toEqual(['/v1/branched', '/v1/paused']);
  });
});

describe('checkpoints', () => {
  test('a rollback brings back memory and disk, by name or id, and ends the commands of the future that it undid', async () => {
    const id = await world.create();
    await world.remember(id, 'then');
    await world.sh(id, 'echo one >note');
    const first = await world.cli(['checkpoint', id, '--name', 'clean']);
    await world.sh(id, 'echo two >note; sync');
    const second = await world.cli(['checkpoint', id]);
    await world.sh(id, 'rm /dev/shm/ask note; sync');
    const attached = world.home.spawn(['exec', id, '--', 'sh', '-c', 'echo ready; sleep 1000']);
    await once(attached.stdout, 'data');

    const [ending] = await Promise.all([finish(attached), world.cli(['rollback', id, 'clean'])]);
    expect(ending).toMatchObject({ code: 125, stderr: expect.stringContaining('rolled back') });
    expect([await world.sh(id, `${FROM_DISK} cat note`), await world.recall(id)]).toEqual(['one', 'then']);
    await world.post(id, 'pause');
    await world.cli(['rollback', id, second]);
    expect((await world.get(id)).state).toBe('paused');
    expect(await world.sh(id, `${FROM_DISK} cat note`)).toBe('two');

    const copy = await world.cli(['create', '--from', first]);
    expect(await world.get(copy)).toMatchObject({ parent: id, policy: 'agent' });
    expect((await world.home.run(['checkpoint', id, '--name', 'clean'])).stderr).toContain('has a checkpoint named');
    await world.cli(['checkpoints', id, '--rm', 'clean']);
    expect(JSON.parse(await world.cli(['checkpoints', id, '--json'])).id).toBe(second);
    expect((await world.home.run(['rollback', id, 'clean'])).stderr).toContain('no checkpoint clean');
    await world.cli(['rm', id]);
    await world.post(copy, 'pause');
    expect([await world.sh(copy, 'cat note'), await world.recall(copy)]).toEqual(['one', 'then']);
    await assertNoLeaks(world);
  });

  test('rolling ones are taken on an interval and pruned, and a manual one stays', async () => {
    const id = await world.cli(['create', '--checkpoint-every', '1s', '--keep', '2']);
    const manual = await world.cli(['checkpoint', id]);
    const seen = new Set();
    await eventually(async () => {
      for (const checkpoint of await world.checkpoints(id)) seen.add(checkpoint.id);
      expect(seen.size).toBeGreaterThan(4);
    });
    await world.post(id, 'pause');
    const kept = await world.checkpoints(id);
    expect(kept.map(({ kind }) => kind)).toEqual(['manual', 'rolling', 'rolling']);
    expect(kept[0].id).toBe(manual);
    await assertNoLeaks(world);
  });
});
