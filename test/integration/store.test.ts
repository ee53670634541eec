// The same queries and migrations on both databases. Each connection stands for another process or node.
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { sql } from 'kysely';
import { afterEach, beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { Authority } from '../../broker/authority.ts';
import { loadConfig } from '../../core/config.ts';
import { exclusively, openOwnState, openPostgres } from '../../core/database.ts';
import { DatabaseDown } from '../../core/errors.ts';
import { Secret } from '../../core/secret.ts';
import { newRecord } from '../../orchestrator/sandbox/settings.ts';
import { Moved } from '../../orchestrator/store/states.ts';
import { AccessStore } from '../../orchestrator/store/access.ts';
import { NodeStore } from '../../orchestrator/store/nodes.ts';
import { batchesOf } from '../../orchestrator/store/released.ts';
import { Store } from '../../orchestrator/store/store.ts';
import { copyTables, createTables } from '../../orchestrator/backup/tables.ts';
import { createTestHome } from '../support/home.ts';
import { usePostgres } from '../support/use-postgres.ts';

const server = usePostgres();
const SETTINGS = {
  ...{ policyName: 'agent', policyText: null, narrowing: '[]', template: 'tp', maxProcesses: 16 },
  ...{ idleSeconds: null, expiresAt: null, checkpointSeconds: null, keepCheckpoints: 3, state: 'running' },
  ...{ labels: '{}', subject: null, repository: null, taints: '[]', holdsWrites: 0 },
};
const sandbox = (id, more = {}) => newRecord('a', { tenant: 't', name: 'test' }, id, { ...SETTINGS, ...more });
const snapshot = (id, ...older) => ({ id, tenant: 't', createdAt: id, layers: [id, ...older] });
const checkpoint = (id, of) => ({
  id,
  tenant: 't',
  sandbox: 'sb',
  snapshot: of,
  name: null,
  kind: 'manual',
  isPrunable: 0,
  callDigest: null,
  taints: '[]',
  createdAt: id,
});
const node = (id, occupant = 'first') => ({
  ...{ id, name: id, address: `${id}:1`, vmm: 'qemu', isolation: 'emulation', occupant },
  ...{ isDraining: 0, running: 0, freeSandboxes: 1, freeMemory: 2 ** 40 },
});
const times = (count, make) => Promise.all(Array.from({ length: count }, (_, at) => make(at)));

let home;
beforeEach(() => void (home = createTestHome()));
afterEach(() => home.remove());

function closing(database) {
  onTestFinished(() => database.destroy());
  return database;
}

/** A database whose owner has changed these defaults. */
async function createWith(settings) {
  const url = await server.postgres.createDatabase();
  const database = openPostgres(url);
  for (const [name, value] of Object.entries(settings))
    await sql`alter database ${sql.id(new URL(url).pathname.slice(1))} set ${sql.raw(name)} = ${sql.lit(value)}`.execute(
      database,
    );
  await database.destroy();
  return url;
}

describe.each(['SQLite', 'PostgreSQL'])('%s', (dialect) => {
  let database, store, nodes, authorities;
  beforeEach(async () => {
    const url = dialect === 'PostgreSQL' && (await server.postgres.createDatabase());
    database = closing(url ? openPostgres(url) : openOwnState(home));
    // A second connection to a file would block this thread while the first is in a transaction.
    const connections = [database, url ? closing(openPostgres(url)) : database];
    const config = loadConfig(home);
    authorities = await Promise.all(connections.map((each) => Authority.open({ home, config, database: each })));
    [store] = await Promise.all(connections.map((each) => Store.open(each, 'a')));
    nodes = new NodeStore(database);
  });
  const racing = (count, act) => times(count, (at) => act(authorities[at % 2], at));

  test('a name is unique within its tenant, and sandboxes are found by name, prefix, label, state and subject', async () => {
    const labels = (all) => ({ labels: JSON.stringify(all) });
    await store.addSandboxes([
      sandbox('sb-a1', {
        createdAt: '1',
        name: 'fix',
        subject: 'ann',
        ...labels({ team: 'Web', note: '%"team":"db"' }),
      }),
      sandbox('sb-a2', { createdAt: '2', state: 'paused', ...labels({ team: 'db', 'a-team': 'web' }) }),
      sandbox('sb-b1', { createdAt: '3', name: 'fix', tenant: 'other' }),
    ]);
    await expect(store.addSandboxes([sandbox('sb-c1', { name: 'fix' })])).rejects.toThrow('The name fix is in use');
    const ids = async (search) => (await store.search({ tenant: 't', ...search })).map(({ id }) => id).join();
    const searches = [
      ...[{ name: 'fix' }, { idPrefix: 'sb-a' }, { state: 'paused' }, { subject: 'ann' }],
      ...[{ team: 'db' }, { team: 'web' }, { team: 'Web', note: '%' }].map((wanted) => ({ labels: wanted })),
    ];
    expect(await Promise.all(searches.map(ids))).toEqual(['sb-a1', 'sb-a1,sb-a2', 'sb-a2', 'sb-a1', 'sb-a2', '', '']);
  });

  test('sandboxes come back as they were stored, and are found by page, policy and family', async () => {
    const records = [
      sandbox('sb-1', { createdAt: '1', notice: 'ü\'"\\' }),
      sandbox('sb-2', { createdAt: '1', parent: 'sb-1', ancestors: '["sb-1"]', node: 'b', state: 'paused' }),
      sandbox('sb-10', { createdAt: '2', policyText: 'version: 1' }),
    ];
    await store.addSandboxes([...records, sandbox('sb-3', { tenant: 'other', createdAt: '3' })]);
    const ids = async (search) => (await store.search({ tenant: 't', ...search })).map(({ id }) => id).join();
    expect(await store.search({ tenant: 't' })).toEqual(records);
    expect(await ids({ after: records[0], limit: 1 })).toBe('sb-2');
    expect([await ids({ policies: ['agent'] }), await ids({ policies: [] })]).toEqual(['sb-1,sb-2', '']);
    expect([await ids({ family: 'sb-1' }), await ids({ onlyBranches: true })]).toEqual(['sb-1,sb-2', 'sb-2']);
    expect((await store.sandboxes()).map(({ id }) => id)).toEqual(['sb-1', 'sb-10', 'sb-3']);
    expect(await nodes.counts()).toEqual(new Map(Object.entries({ a: 3, b: 1 })));
  });

  test('a snapshot lasts while a sandbox, its fallback or a checkpoint needs it, as itself or as a layer', async () => {
    await store.addSandboxes([sandbox('sb')]);
    const take = (taken, changes, more) =>
      store.updateSandboxes([{ id: 'sb', epoch: 0, changes: { snapshot: taken.id, ...changes } }], {
        snapshot: taken,
        ...more,
      });
    const collect = async () => (await store.removeUnreachableSnapshots()).map(({ id }) => id).sort();
    await take(snapshot('s1'));
    await take(snapshot('s2', 's1'), {}, { checkpoint: checkpoint('cp', 's2') });
    await take(snapshot('s3', 's2'));
    await take(snapshot('s4'), { uploaded: 's4' });
    await take(snapshot('s5'));
    expect(await collect()).toEqual(['s3']);
    await store.removeCheckpoints(['cp']);
    expect(await collect()).toEqual(['s1', 's2']);
    await store.removeSandbox({ id: 'sb', epoch: 0 });
    expect(await collect()).toEqual(['s4', 's5']);
  });

  test("only one node takes a sandbox, only after the lease, and the old owner's writes are then refused", async () => {
    const record = sandbox('sb');
    await store.addSandboxes([record]);
    await store.updateSandboxes([{ ...record, changes: { snapshot: 's1' } }], {
      snapshot: snapshot('s1'),
      checkpoint: checkpoint('unsent', 's1'),
    });
    const take = (taker) => nodes.takeOver(record, taker, () => ({ state: 'paused' }));
    await nodes.renew(node('a'), 3_600_000);
    expect([await take('b'), await nodes.remove('a')]).toEqual([undefined, false]);

    await nodes.renew(node('a'), -1);
    expect(await nodes.list()).toMatchObject([{ id: 'a', isLive: false, freeMemory: 2 ** 40 }]);
    const winners = (await times(8, (at) => take(`n${at}`))).filter(Boolean);
    expect(winners).toMatchObject([{ epoch: 1, state: 'paused' }]);
    const late = store.updateSandboxes([{ ...record, changes: { snapshot: 's2' } }], { snapshot: snapshot('s2') });
    await expect(late).rejects.toThrow(Moved);
    await store.removeSandbox(record);
    expect([await store.sandbox('sb'), await store.snapshotsAmong(['s1', 's2'])]).toEqual([
      winners[0],
      new Set(['s1']),
    ]);
    // What only the lost node has is kept for its return.
    expect(await store.checkpoints('sb')).toMatchObject([{ snapshot: 's1', kind: 'rescue' }, { id: 'unsent' }]);
    expect([await store.claims(), await nodes.remove('a')]).toEqual([[], true]);
  });

  test('a copy of a home gets no lease while the first holds it', async () => {
    await nodes.renew(node('a'), 3_600_000);
    await expect(nodes.renew(node('a', 'copy'), 1000)).rejects.toMatchObject({ code: 'conflict' });
    await nodes.renew(node('a'), 3_600_000, { isStopping: true });
    await nodes.renew(node('a', 'copy'), 3_600_000);
    await expect(nodes.renew(node('a'), 1000)).rejects.toMatchObject({ code: 'conflict' });
  });

  test('callers that race spend a budget once, join one approval, and number chains without a gap', async () => {
    const limits = ['x', 'y'].map((key) => ({ kind: 'budget', count: 10, periodMs: 3_600_000, key, label: key }));
    const spent = await racing(40, (authority, at) => authority.reserve('t', at % 3 ? limits : limits.toReversed()));
    expect(spent.filter(({ requests }) => requests)).toHaveLength(10);

    const asker = { tenant: 't', sandbox: 'sb' };
    const asked = await racing(10, ({ approvals }) => approvals.open(asker, 'same', { method: 'POST' }));
    expect(asked.filter(({ isNew }) => isNew)).toHaveLength(1);
    const { id } = asked[0].approval;
    await authorities[0].approvals.answer('t', id, { state: 'approved', actor: 'someone' });
    const claims = await racing(10, ({ approvals }) => approvals.claim({ ...asker, id }));
    expect(claims.filter(({ state }) => state === 'approved')).toHaveLength(1);

    const chains = await racing(10, ({ auditService }) => auditService.chains.register());
    expect(chains.map(({ number }) => number).sort((a, b) => a - b)).toEqual([1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
  });

  test('callers that race agree on one key and one CA, give each secret its own version, and take turns at a lock', async () => {
    expect(new Set(await racing(4, (authority) => authority.caCertificate('t'))).size).toBe(1);
    const stored = await racing(6, ({ secrets }, at) =>
      secrets.set({ tenant: 't', name: 'key' }, new Secret(`the-value-${at}`)),
    );
    expect(stored.map(({ version }) => version).sort()).toEqual([1, 2, 3, 4, 5, 6]);
    const last = await authorities[1].secrets.open({ tenant: 't', name: 'key' });
    expect(last.value.reveal()).toBe(`the-value-${stored.findIndex(({ version }) => version === 6)}`);

    const inside = [];
    await racing(4, async (authority) => {
      const unlock = await authority.lock('t', 'name');
      inside.push('in');
      await sleep(5);
      inside.push('out');
      await unlock();
    });
    expect(inside.join(' ')).toBe('in out in out in out in out');
  });

  test('policies, revocations, tokens and kept replies are seen by the others', async () => {
    const [first, second] = authorities;
    const { hash } = await first.policies.apply('t', 'version: 1\nname: agent\n', 'agent.yaml');
    expect(await second.policies.list('t')).toMatchObject([{ name: 'agent', hash, updatedAt: expect.any(String) }]);
    await first.overrides.revoke('t', 'sb', 'astray');
    expect((await second.overrides.load('t'))({ lineage: ['sb', 'child'], narrowing: [] }).revoked).toBe('astray');

    const access = new AccessStore(database);
    const token = { id: 'tok', tenant: 't', name: 'n', role: 'admin', policies: '[]', createdBy: 'me', expiresAt: '9' };
    const reply = { key: 'k', tenant: 't', fingerprint: 'f', status: 201, body: '{}', expiresAt: '9' };
    await Promise.all([
      access.addToken(token),
      access.addToken({ ...token, id: 'old', expiresAt: '1' }),
      access.addReply(reply),
    ]);
    expect([await access.tokens('t'), await access.reply('k')]).toEqual([
      [{ ...token, isSuspended: 0, isShared: 0, subjects: '[]' }],
      reply,
    ]);
  });

  test("a budget is counted under a rule's longest id", async () => {
    const id = String.fromCodePoint(...Array.from({ length: 2048 }, () => randomInt(0x4e00, 0x9fff)));
    const limits = [{ kind: 'budget', count: 1, periodMs: 3_600_000, key: `budget 3600000 rule ${id}`, label: 'long' }];
    expect((await racing(2, (authority) => authority.reserve('t', limits))).filter(({ label }) => label)).toHaveLength(
      1,
    );
  });

  test('a store that a newer Outkey wrote is refused', async () => {
    await sql`update schema_versions set version = version + 1`.execute(database);
    await expect(Store.open(database)).rejects.toThrow('A newer Outkey');
  });
});

test('the tables go from SQLite to PostgreSQL and back unchanged', async () => {
  const other = createTestHome();
  onTestFinished(other.remove);
  const chain = [openOwnState(home), openPostgres(await server.postgres.createDatabase()), openOwnState(other)].map(
    closing,
  );
  for (const database of chain) await createTables(database);
  const open = (database) => Authority.open({ home, config: loadConfig(home), database });
  await (await open(chain[0])).secrets.set({ tenant: 't', name: 'key' }, new Secret('the-value'));
  const records = Array.from({ length: 1200 }, (_, at) => sandbox(`sb-${at}`, { createdAt: `${10_000 + at}` }));
  const first = await Store.open(chain[0]);
  for (const batch of batchesOf(records)) await first.addSandboxes(batch);

  for (const [from, to] of [chain.slice(0, 2), chain.slice(1)])
    await from.transaction().execute((source) => to.transaction().execute((target) => copyTables(source, target)));
  expect(await (await Store.open(chain[2])).sandboxes()).toEqual(records);
  expect((await (await open(chain[2])).secrets.open({ tenant: 't', name: 'key' })).value.reveal()).toBe('the-value');
});

describe('PostgreSQL with other defaults', () => {
  test('in isolation and dates still lets racing callers spend a budget once', async () => {
    const url = await createWith({ default_transaction_isolation: 'repeatable read', datestyle: 'German' });
    const authority = await Authority.open({ home, config: loadConfig(home), database: closing(openPostgres(url)) });
    const limits = [{ kind: 'budget', count: 10, periodMs: 3_600_000, key: 'k', label: 'k' }];
    expect((await times(30, () => authority.reserve('t', limits))).filter(({ requests }) => requests)).toHaveLength(10);
  });

  test('in timeouts does not cut a copy short', async () => {
    const url = await createWith({ statement_timeout: '1min', idle_in_transaction_session_timeout: '1min' });
    const instant = closing(openPostgres(url, { deadlineMs: 0 }))
      .transaction()
      .setIsolationLevel('repeatable read');
    const settings = sql`select current_setting('statement_timeout') a,
      current_setting('idle_in_transaction_session_timeout') b, current_setting('transaction_isolation') c`;
    expect((await instant.execute((tx) => settings.execute(tx))).rows).toEqual([
      { a: '0', b: '0', c: 'repeatable read' },
    ]);
  });
});

test('the loser of a deadlock gets a 503', async () => {
  const database = closing(openPostgres(await server.postgres.createDatabase()));
  let holders = 0;
  const cross = (first, second) =>
    exclusively(database, [first], async (tx) => {
      for (holders++; holders < 2;) await sleep(5);
      await sql`select pg_advisory_xact_lock(hashtextextended(${second}, 0))`.execute(tx);
    }).catch((error) => error);
  expect((await Promise.all([cross('a', 'b'), cross('b', 'a')])).filter(Boolean)).toMatchObject([
    { status: 503, message: expect.stringContaining('deadlock') },
  ]);
});

test.for([
  ['sslmode=verify-full', 'does not support SSL'],
  ['sslrootcert=/no/such.pem', '/no/such.pem'],
])('with %s, nothing goes to a server without TLS', async ([query, cause]) => {
  const database = closing(openPostgres(`${await server.postgres.createDatabase()}?${query}`));
  await expect(Store.open(database)).rejects.toMatchObject({ status: 503, message: expect.stringContaining(cause) });
});

test('a database on another host is reached only over TLS, unless its URL says otherwise', async () => {
  // This address leads to loopback, and is not spelt as it.
  const url = await server.postgres.createDatabase();
  const byName = `${url}?host=::ffff:127.0.0.1`;
  await expect(Store.open(closing(openPostgres(byName)))).rejects.toThrow('does not support SSL');
  expect(await (await Store.open(closing(openPostgres(`${byName}&sslmode=disable`)))).sandboxes()).toEqual([]);
});

describe('a way to PostgreSQL that breaks', () => {
  /** `fault` sees what the client sends, and says what becomes of the connection. */
  async function throughRelay(fault, options) {
    const url = new URL(await server.postgres.createDatabase());
    const relay = createServer((client) => {
      const upstream = connect(server.postgres.port, '127.0.0.1');
      for (const socket of [client, upstream]) socket.on('error', () => {}).on('close', () => client.destroy());
      upstream.pipe(client);
      client.on('data', (bytes) => {
        const fate = fault(bytes.toString('latin1'));
        if (fate)
          upstream
            .unpipe(client)
            .once('data', () => fate === 'break' && upstream.destroy())
            .resume();
        upstream.write(bytes);
      });
      client.on('close', () => upstream.end());
    }).listen(0, '127.0.0.1');
    await once(relay, 'listening');
    onTestFinished(() => void relay.close());
    url.port = relay.address().port;
    return Store.open(closing(openPostgres(url.href, options)), 'a');
  }

  test('a change whose commit went through unanswered counts as made', async () => {
    let commitsToLose = 0;
    const store = await throughRelay((sent) => sent.includes('commit\0') && commitsToLose-- > 0 && 'break');
    await store.addSandboxes([sandbox('sb')]);
    commitsToLose = 2;
    const additions = { snapshot: snapshot('s1'), checkpoint: checkpoint('cp', 's1') };
    await store.updateSandboxes([{ id: 'sb', epoch: 0, changes: { snapshot: 's1' } }], additions);
    expect([commitsToLose, await store.checkpoints('sb')]).toEqual([-1, [additions.checkpoint]]);
    commitsToLose = 1;
    await store.updateSandboxes([{ id: 'sb', epoch: 0, changes: { node: 'b', epoch: 1 } }]);
    expect(await store.sandbox('sb')).toMatchObject({ node: 'b', epoch: 1 });
  });

  test('silence is a 503 without the password, and the next call gets a new connection', async () => {
    let isSilent = false;
    const store = await throughRelay(() => isSilent && 'silence', { deadlineMs: 3000 });
    isSilent = true;
    const error = await store.claims().catch((thrown) => thrown);
    expect([error instanceof DatabaseDown, error.status]).toEqual([true, 503]);
    expect(error.message).not.toContain(server.postgres.password);
    isSilent = false;
    expect(await store.claims()).toEqual([]);
    await expect(store.sandbox('\0')).rejects.toMatchObject({ code: 'invalid_input' });
  });
});
