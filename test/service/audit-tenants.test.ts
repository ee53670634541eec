// Three tenants' auditors over TCP: who used which key, and exports that someone else verifies offline.
import { spawn } from 'node:child_process';
import { createPublicKey, generateKeyPairSync } from 'node:crypto';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { verifyTenantExport } from '../../broker/audit/export/tenant-format.ts';
import { fileOf } from '../../broker/audit/files.ts';
import { openIndexDb } from '../../broker/audit/query/index-db.ts';
import { KINDS } from '../../broker/audit/query/entry.ts';
import * as signed from '../../broker/audit/sign/signed-head.ts';
import { Audit } from '../../clients/sdk/audit.ts';
import { Connection } from '../../clients/sdk/connection.ts';
import { appendRequest, withChains, writeChain } from '../support/audit-records.ts';
import { eventually } from '../support/eventually.ts';
import { CLI, createTestHome, finish } from '../support/home.ts';
import { Service } from '../support/service.ts';
import { POLICY } from '../support/world.ts';

const TENANTS = ['amber', 'birch', 'cedar'];
const service = new Service();
/** This is someone else's machine, which has no installation. */
const desk = createTestHome();
const teams = {};
let host, requestsChain, pem;

beforeAll(async () => {
  await service.open();
  host = new Audit(new Connection({ home: service.home.root }));
  for (const tenant of TENANTS) {
    const admin = await service.client({ name: 'nightly', role: 'admin', tenant });
    const other = await service.client({ name: `${tenant}-ci`, role: 'admin', tenant });
    await admin.call('PUT', '/v1/secrets/api-key', { json: { value: service.secret } });
    await admin.call('POST', '/v1/policies', { json: { text: POLICY } });
    const { id } = await admin.call('POST', '/v1/sandboxes', { json: { policy: 'agent', labels: { team: tenant } } });
    const { id: second } = await other.call('POST', '/v1/sandboxes', { json: { policy: 'agent', name: 'fix' } });
    await admin.call('POST', `/v1/sandboxes/${id}/exec`, { json: { command: ['false'] } });
    await other.call('DELETE', `/v1/sandboxes/${second}`);
    const { token } = await service.api.call('POST', '/v1/tokens', { json: { name: 'eye', role: 'auditor', tenant } });
    const audit = new Audit(new Connection({ url: service.url, token }));
    teams[tenant] = { tenant, sandbox: id, second, token, audit, admin };
  }
  requestsChain = await writeChain(service.home, (writer) => {
    for (const path of ['/one', '/two']) for (const team of Object.values(teams)) appendRequest(writer, team, path);
    for (const { tenant, second } of Object.values(teams))
      appendRequest(writer, { tenant, sandbox: second }, '/three', `${tenant}-key`);
  });
  pem = await teams.amber.audit.publicKey();
});
afterAll(() => service.close().then(desk.remove));

const start = (env, args) => spawn(process.execPath, [CLI, 'audit', ...args], { env });
const remoteEnv = (tenant) => ({ ...desk.env, OUTKEY_URL: service.url, OUTKEY_TOKEN: teams[tenant].token });
const remote = (tenant, ...args) => finish(start(remoteEnv(tenant), args));
const direct = (tenant, ...args) => finish(start({ ...service.home.env, OUTKEY_TENANT: tenant }, args));
const parsed = (lines) => lines.split('\n').flatMap((line) => (line ? JSON.parse(line) : []));
const counts = (tallies) => Object.fromEntries(tallies.map(({ name, requests }) => [name, requests]));
const exportOf = async (tenant, period) => text(await teams[tenant].audit.export(period));
const verified = (content) => verifyTenantExport(desk.write('export.jsonl', content), createPublicKey(pem));

async function all(audit, query) {
  const entries = [];
  for await (const entry of audit.entries(query)) entries.push(entry);
  return entries;
}

describe('who used which key', () => {
  test("a request has its sandbox's owner, also once the sandbox is gone", async () => {
    const { audit } = teams.amber;
    const entries = await all(audit);
    expect(entries.map(({ tenant, owner, secret }) => `${tenant} ${owner} ${secret}`)).toEqual([
      ...['amber token:nightly api-key', 'amber token:nightly api-key', 'amber token:amber-ci amber-key'],
    ]);
    expect(await audit.get(entries[2].requestId)).toEqual(entries[2]);
    for (const owner of ['nightly', 'token:nightly']) expect(await all(audit, { owner })).toEqual(entries.slice(0, 2));
    expect(counts((await audit.summary({ secret: 'api-key' })).owners)).toEqual({ 'token:nightly': 2 });
  });

  test("a tenant learns nothing of another's owners", async () => {
    const { audit, admin } = teams.amber;
    expect(await audit.page({ owner: 'birch-ci' })).toMatchObject({ entries: [], unknown: { kind: 'owner' } });
    expect(JSON.stringify(await audit.page({ owner: 'birch-cj' }))).not.toContain('birch-ci');
    expect(await all(audit, { owner: 'birch/nightly' })).toEqual([]);
    // A refused call is in its caller's log, with the id that it gave.
    const cedar = teams.cedar.admin;
    await cedar.call('POST', `/v1/sandboxes/${teams.birch.sandbox}/revoke`, { json: { reason: 'a' } }).catch(() => {});
    const tries = await all(teams.cedar.audit, { kinds: KINDS, sandbox: teams.birch.sandbox });
    expect(tries.map(({ owner }) => owner)).toEqual([undefined]);
    expect(await all(teams.cedar.audit, { kinds: KINDS, labels: { team: 'birch' } })).toEqual([]);
    for (const path of ['/v1/audit', '/v1/audit/summary', '/v1/audit/export', '/v1/audit/entries/a'])
      await expect(admin.call('GET', path, { headers: { 'x-outkey-tenant': 'birch' } })).rejects.toMatchObject({
        code: 'permission_denied',
      });
  });

  test("the host's owner sees every tenant, unless it names one", async () => {
    const { owners, tenants } = await host.summary();
    expect(counts(tenants)).toEqual({ amber: 3, birch: 3, cedar: 3 });
    expect(counts(owners)).toMatchObject({ 'amber/token:nightly': 2, 'cedar/token:cedar-ci': 1 });
    expect(await all(host, { owner: 'nightly' })).toHaveLength(6);
    expect(await all(host, { owner: 'birch/nightly' })).toHaveLength(2);
    const named = (tenant) => service.api.call('GET', '/v1/audit', { headers: { 'x-outkey-tenant': tenant } });
    const { entries } = await named('birch');
    expect(entries.map(({ tenant }) => tenant)).toEqual(['birch', 'birch', 'birch']);
    await expect(named('No Such')).rejects.toMatchObject({ code: 'invalid_input' });
    expect(parsed((await direct('birch', 'query', '--json')).stdout)).toEqual(entries.toReversed());
    expect((await direct('amber', 'show', entries[0].requestId)).stderr).toContain('No entry');
    expect((await direct('amber', 'export', '--format', 'log')).stderr).toContain('--format signed');
    expect(await service.cli(['audit', 'summary'])).toMatch(/TENANT\n.*amber[^]*OWNER\n.*amber\/token:nightly/);
  });

  test("an auditor's commands work remotely, and every format has the owner", async () => {
    const out = async (...args) => (await remote('birch', ...args)).stdout;
    const [entry] = parsed(await out('query', '--json', '--owner', 'birch-ci'));
    expect(entry).toMatchObject({ path: '/three', tenant: 'birch', owner: 'token:birch-ci', name: 'fix' });
    expect(await out('query')).toContain(`${teams.birch.second} (fix)`);
    expect((await remote('birch', 'show', 'ask-0123')).stderr).toContain('outkey approvals ask-0123');
    for (const args of [['tail'], ['summary'], ['show', entry.requestId]])
      expect(await out(...args)).toContain('token:birch-ci');
    expect(await out('export', '--format', 'csv')).toMatch(
      /,tenant,owner,exitCode,subject,[^]*"birch","token:nightly",1,,/,
    );
    expect(parsed(await out('export', '--format', 'ocsf', '--secret', 'birch-key'))).toMatchObject([
      { metadata: { tenant_uid: 'birch' }, unmapped: { owner: 'token:birch-ci', secret: 'birch-key' } },
    ]);
    expect((await remote('birch', 'query', '--owner', 'nigthly')).stderr).toContain('The nearest is "nightly"');
    await expect(teams.birch.audit.verify()).rejects.toMatchObject({ code: 'permission_denied' });
  });

  test("tail --follow prints each of the tenant's new entries once", async () => {
    const tail = start(remoteEnv('cedar'), ['tail', '-f', '-n', '1', '--json']);
    onTestFinished(() => void tail.kill());
    let output = '';
    tail.stdout.on('data', (chunk) => (output += chunk));
    for (const [before, path] of Object.entries({ '/three': '/four', '/four': '/five' })) {
      await eventually(() => expect(output).toContain(before));
      await writeChain(service.home, (writer) => {
        for (const team of [teams.birch, teams.cedar]) appendRequest(writer, team, path);
      });
    }
    await eventually(() => expect(output).toContain('/five'));
    expect(parsed(output).map(({ path }) => path)).toEqual(['/three', '/four', '/five']);
  });
});

describe('a signed export', () => {
  test('is made with a token, verifies with only the key, and has nothing of another tenant', async () => {
    const { stdout: content } = await remote('amber', 'export', '--format', 'signed', '--since', '1h');
    const key = desk.write('key.pem', (await remote('amber', 'key')).stdout);
    const file = desk.write('amber.jsonl', content);
    const intact = { code: 0, stdout: expect.stringMatching(/The export is intact: \d+ entries of the tenant amber/) };
    expect(await desk.run(['audit', 'verify', file, '--key', key])).toMatchObject(intact);
    expect(await remote('amber', 'verify', file)).toMatchObject(intact);
    expect(readdirSync(desk.root).filter((name) => !/\.(pem|jsonl|yaml)$/.test(name))).toEqual([]);
    const [{ heading }, ...entries] = parsed(content);
    const { ending } = entries.pop();
    const byId = (list) => list.toSorted((a, b) => a.requestId.localeCompare(b.requestId));
    expect(byId(entries)).toEqual(byId(await all(teams.amber.audit, { kinds: KINDS })));
    const statements = [heading, ending].map((jws) => Buffer.from(jws.split('.')[1], 'base64url').toString());
    expect(JSON.stringify([entries, statements])).not.toMatch(/birch|cedar|default|\bseq\b/);

    desk.write('amber.jsonl', content.replace('/two', '/owt'));
    expect(await desk.run(['audit', 'verify', file, '--key', key])).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('NOT intact'),
    });
  });

  test("the host's owner makes one for the tenant that it names", async () => {
    const { stdout } = await direct('birch', 'export', '--format', 'signed');
    expect(await verified(stdout)).toMatchObject({ tenant: 'birch', since: null, problems: [] });
    expect(readdirSync(service.home.audit).filter((name) => name.startsWith('export'))).toEqual([]);
  });

  test('has just its period, with the owners of sandboxes that are older', async () => {
    const moment = () => sleep(5).then(() => new Date());
    const since = await moment();
    await writeChain(service.home, (writer) => {
      for (let index = 0; index < 1200; index++) appendRequest(writer, teams.cedar, `/${index}`);
    });
    const until = await moment();
    await writeChain(service.home, (writer) => appendRequest(writer, teams.cedar, '/late'));
    const content = await exportOf('cedar', { since, until });
    expect(await verified(content)).toMatchObject({ entries: 1200, until: until.toISOString(), problems: [] });
    expect(parsed(content).slice(1, -1)).toEqual(await all(teams.cedar.audit, { since, until }));
    expect(parsed(content)[1]).toMatchObject({ path: '/0', status: 200, owner: 'token:nightly' });

    const future = await verified(await exportOf('cedar', { since: until, until: Date.now() + 1e9 }));
    expect(Date.parse(future.until)).toBeLessThanOrEqual(Date.now());
    await expect(exportOf('cedar', { since: until, until: since })).rejects.toThrow('period of the export is empty');
    const filtered = await remote('cedar', 'export', '--format', 'signed', '--host', 'a.test');
    expect(filtered.stderr).toContain('does not take --host');
  });

  test('fails if it was edited, cut off, reordered, added to or spliced', async () => {
    const lines = (await exportOf('amber')).trimEnd().split('\n');
    const theirs = (await exportOf('birch')).trimEnd().split('\n');
    const narrower = (await exportOf('amber', { since: Date.now() - 1000 })).trimEnd().split('\n');
    const changes = {
      edited: lines.map((line) => line.replace('token:nightly', 'token:someone')),
      'without an entry': lines.toSpliced(2, 1),
      'without its ending': lines.slice(0, -1),
      'only a heading': lines.slice(0, 1),
      'cut off in a line': [...lines.slice(0, 3), lines[3].slice(0, 40)],
      reordered: lines.with(1, lines[2]).with(2, lines[1]),
      'with an entry twice': lines.toSpliced(1, 0, lines[1]),
      'with an entry after its ending': [...lines, lines[1]],
      'with a field beside its ending': lines.with(-1, lines.at(-1).replace(/\}$/, ',"path":"/x"}')),
      'with two endings': [...lines, lines.at(-1)],
      "under another tenant's heading": lines.with(0, theirs[0]),
      "under another period's heading": narrower.with(0, lines[0]),
      "with another export's ending": lines.with(-1, theirs.at(-1)),
    };
    const passing = [];
    for (const [name, changed] of Object.entries({ unchanged: lines, ...changes }))
      if ((await verified(`${changed.join('\n')}\n`)).problems.length === 0) passing.push(name);
    expect(passing).toEqual(['unchanged']);
    const file = desk.write('export.jsonl', `${lines.join('\n')}\n`);
    await expect(verifyTenantExport(file, generateKeyPairSync('ed25519').publicKey)).rejects.toThrow('this key signed');
    await expect(verified(lines.join('\n').replace('Export":1', 'Export":2'))).rejects.toThrow('version 2');
  });

  test("shares no statement with the log's own signatures", async () => {
    const lines = parsed(await exportOf('amber'));
    for (const jws of [lines[0].heading, lines.at(-1).ending])
      for (const schema of [signed.signedHeadSchema, signed.manifestSchema, signed.sealSchema])
        expect(await signed.readSigned(jws, createPublicKey(pem), schema)).toBeUndefined();
    const [{ manifest }, { checkpoint }, ...rest] = parsed(await service.cli(['audit', 'export', '--format', 'log']));
    for (const heading of [manifest, checkpoint, rest.at(-1).seal, lines.at(-1).ending])
      await expect(verified(JSON.stringify({ outkeyTenantExport: 1, heading }))).rejects.toThrow('this key signed');
  });

  test('is refused to other roles, and while the same tenant has one under way', async () => {
    const operator = await service.client({ role: 'operator', policies: ['agent'], tenant: 'amber' });
    await expect(operator.call('GET', '/v1/audit/export')).rejects.toMatchObject({ code: 'permission_denied' });
    const outcomes = await Promise.allSettled(['amber', 'amber', 'birch'].map((tenant) => exportOf(tenant)));
    expect(outcomes.map(({ reason }) => reason?.code ?? 'made').toSorted()).toEqual(['conflict', 'made', 'made']);
  });

  test('notes that retention has deleted records, if they may be of its period', async () => {
    const old = await writeChain(service.home, (writer) => appendRequest(writer, teams.birch, '/old'));
    await withChains(service.home, (chains) => chains.retire(Date.now() + 1000, async (chain) => chain === old));
    const since = await sleep(5).then(Date.now);
    expect(await verified(await exportOf('birch'))).toMatchObject({
      problems: [],
      notices: [{ message: expect.stringContaining('Retention') }],
    });
    expect(await verified(await exportOf('birch', { since }))).toMatchObject({ entries: 0, problems: [], notices: [] });
  });

  test('does not rely on the index, and says what the log could not vouch for', async () => {
    const { entries } = await verified(await exportOf('amber'));
    const index = openIndexDb(service.home.auditIndex);
    index.exec("delete from entries where tenant = 'amber'");
    index.close();
    await writeChain(service.home, (writer) => appendRequest(writer, teams.amber, '/unsigned'), { isSigned: false });
    expect(await verified(await exportOf('amber'))).toMatchObject({
      entries: entries + 1,
      problems: [],
      notices: [{ message: expect.stringContaining("not yet signed in the host's log") }, {}],
    });

    const file = fileOf(service.home.audit, requestsChain);
    const before = readFileSync(file, 'utf8');
    writeFileSync(file, before.replaceAll('"tenant":"amber"', '"tenant":"other"'));
    const { problems } = await verified(await exportOf('amber'));
    expect(problems).toMatchObject([{ message: expect.stringContaining("the host's log did not verify") }]);
  });
});
