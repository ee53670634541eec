// Each way of tampering with a log, in its home and in an export.
import { hash } from 'node:crypto';
import { readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { fileOf } from '../../broker/audit/files.ts';
import { chainsOf, verify } from '../../broker/audit/sign/verify.ts';
import { Authority } from '../../broker/authority.ts';
import { loadConfig } from '../../core/config.ts';
import { openDatabase } from '../../core/database.ts';
import { openWriter } from '../support/audit-records.ts';
import { createTestHome } from '../support/home.ts';

let home, database, chains, ids;

/** Three chains of five records. The last one's writer died with two of them unsigned. */
beforeEach(async () => {
  home = createTestHome();
  database = openDatabase(home);
  ({ chains } = (await Authority.open({ home, config: loadConfig(home), database })).auditService);
  ids = [];
  for (const state of ['closed', 'closed', 'open']) {
    const id = await chains.register();
    const writer = openWriter(home.audit, id.chain);
    for (let seq = 0; seq < 5; seq++)
      writer.append(
        { tenant: 'default', sandbox: 'sb', vmm: null },
        { type: 'dns', requestId: `${id.number}-${seq}`, host: `h${seq}` },
      );
    const head = writer.close();
    await chains.sign(
      id,
      state === 'closed' ? head : { records: 3, hash: JSON.parse(linesOf(id.chain)[2]).hash },
      state,
    );
    ids.push(id.chain);
  }
});
afterEach(() => database.destroy().then(home.remove));

const linesOf = (chain) => readFileSync(fileOf(home.audit, chain), 'utf8').match(/.*\n/g);
const edit = (index, change) => writeFileSync(fileOf(home.audit, ids[index]), change(linesOf(ids[index])).join(''));

/** As an attacker would, who knows the format. */
function rehash(lines) {
  let prev = JSON.parse(lines[0]).prev;
  return lines.map((line, seq) => {
    const { hash: _hash, ...record } = { ...JSON.parse(line), seq, prev };
    prev = hash('sha256', JSON.stringify(record));
    return `${JSON.stringify({ ...record, hash: prev })}\n`;
  });
}

async function remarks(kind = 'problems') {
  const { files, registered } = await chains.list();
  const result = await verify(chainsOf(home.audit, registered, files), (await chains.keys()).publicKey);
  return result[kind].map(({ chain, line, message }) => `${ids.indexOf(chain)}:${line} ${message}`).join('\n');
}

test.each([
  ['an edit', (lines) => lines.with(1, lines[1].replace('h1', 'xx')), /^1:2 This line was edited[^\n]*$/],
  [
    'an edit with a new hash',
    (lines) => lines.with(1, rehash([lines[0], lines[1].replace('h1', 'xx')])[1]),
    /^1:3 .* was replaced\.$/,
  ],
  ['a rewritten chain', (lines) => rehash(lines.with(1, lines[1].replace('h1', 'xx'))), /^1:5 The chain was rewritten/],
  ['a removal', (lines) => lines.toSpliced(2, 1), /^1:3 1 record\(s\) before this line were removed[^\n]*$/],
  ['a removal with new hashes', (lines) => rehash(lines.toSpliced(2, 1)), /^1:4 The tail is cut off/],
  ['a reordering', (lines) => [lines[0], lines[2], lines[1], lines[3], lines[4]], /1:3 Record 1 is out of order/],
  ['a cut tail', (lines) => lines.slice(0, 3), /^1:3 The tail is cut off: 2 signed/],
  [
    'a cut that poses as a crash',
    (lines) => lines.with(4, lines[4].slice(0, 30)),
    /^1:4 The tail is cut off: 1 signed/,
  ],
  ['an addition', (lines) => rehash([...lines, lines[4]]), /^1:6 Something was added/],
  ['an emptied file', () => [], /^1:0 The tail is cut off: 5 signed/],
  ["another chain's file", () => linesOf(ids[0]), /^1:1 This line does not follow/],
])('%s is found, with its place', async (_, change, found) => {
  edit(1, change);
  expect(await remarks()).toMatch(found);
});

test('a missing file is found, also when its signed head went with it, and so is a planted one', async () => {
  home.write('audit/planted.jsonl', linesOf(ids[1]).join(''));
  rmSync(fileOf(home.audit, ids[1]));
  expect(await remarks()).toMatch(/^1:null Its file is missing, with 5 signed records.\n-1:null It has no signed head/);
  rmSync(fileOf(home.audit, 'planted'));
  await database.deleteFrom('audit_chains').where('id', '=', ids[1]).execute();
  expect(await remarks()).toContain('removed with their signed heads, the first being number 2');
});

test('a torn last line after a crash is told apart from tampering', async () => {
  edit(2, (lines) => [...lines, '{"v":1,"se']);
  expect(await remarks()).toBe('');
  expect(await remarks('notices')).toMatch(
    /^2:4 The last 2 record\(s\) are not signed.*\n2:6 The last line is unfinished/,
  );
});

test('a writer that lives and dies in a KMS outage gets a chain that was signed ahead', async () => {
  await chains.refillPresigned();
  renameSync(home.masterKey, `${home.masterKey}.away`);
  const { auditService } = await Authority.open({ home, config: loadConfig(home), database });
  const [first, second] = [await auditService.chains.register(), await auditService.chains.register()];
  ids.push(first.chain);
  const writer = openWriter(home.audit, first.chain);
  writer.append({ tenant: 'default' }, { type: 'dns', requestId: 'r', host: 'h' });
  writer.close();
  expect([first.number, second.number, await remarks()]).toEqual([4, 5, '']);
  expect(await remarks('notices')).toContain('3:1 None of its 1 record(s) is signed');
});

test('a spare is signed once the KMS is back, and a used chain that was marked as one is not', async () => {
  await chains.refillPresigned();
  rmSync(fileOf(home.audit, ids[0]));
  await database.updateTable('audit_chains').set({ is_spare: 1 }).where('id', '=', ids[0]).execute();
  renameSync(home.masterKey, `${home.masterKey}.away`);
  const later = (await Authority.open({ home, config: loadConfig(home), database })).auditService.chains;
  const [marked, spare] = [await later.register(), await later.register()];
  renameSync(`${home.masterKey}.away`, home.masterKey);
  const close = (id) => later.sign(id, openWriter(home.audit, id.chain).close(), 'closed');
  await expect(close(marked)).rejects.toThrow('was marked as unused');
  await close(spare);
  expect(await remarks()).toMatch(/^0:0 The tail is cut off: 5 signed[^\n]*$/);
});

test('a new chain cannot take the number of one that was removed', async () => {
  rmSync(fileOf(home.audit, ids[0]));
  const [, ...others] = await database.selectFrom('audit_chains').selectAll().orderBy('number').execute();
  await database.deleteFrom('audit_chains').execute();
  expect(await chains.register()).toMatchObject({ number: 1 });
  await database.insertInto('audit_chains').values(others).execute();
  expect(await remarks()).toMatch(/^0:null It was removed with its signed head, and \S+ has taken its number\.$/);
});

test('no later writer signs for chains whose signed heads were removed', async () => {
  await database.updateTable('audit_chains').set({ checkpoint: null }).execute();
  await chains.register();
  await chains.refillPresigned();
  expect((await remarks()).match(/It has no signed head/g)).toHaveLength(3);
});

test('retention keeps a chain that does not verify', async () => {
  edit(1, (lines) => lines.slice(1));
  expect(await chains.retire(Date.now() + 60_000, async () => true)).toEqual([ids[1]]);
  expect((await chains.list()).files).toEqual([ids[1]]);
});

test('an auditor verifies an export with only the public key', async ({ onTestFinished }) => {
  const auditor = createTestHome();
  onTestFinished(auditor.remove);
  edit(2, (lines) => [...lines, '{"v":1,"se']);
  const key = auditor.write('key.pem', (await home.run(['audit', 'key'])).stdout);
  const bundle = (await home.run(['audit', 'export', '--format', 'log'])).stdout;
  const check = (text, ...flags) => auditor.run(['audit', 'verify', auditor.write('export.log', text), ...flags]);

  expect(await check(bundle, '--key', key)).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('intact: 15 records in 3 chains'),
  });
  expect(await check(bundle.replace('"h3"', '"xx"'), '--key', key)).toMatchObject({
    code: 1,
    stdout: expect.stringContaining(`PROBLEM: ${ids[0]}.jsonl:4`),
  });
  expect((await check(bundle.slice(0, bundle.lastIndexOf('{"chain"')), '--key', key)).stdout).toContain(
    'the first being number 3',
  );
  const withoutUnsigned = bundle.replace(linesOf(ids[2])[4], '');
  expect((await check(withoutUnsigned, '--key', key)).stdout).toContain('PROBLEM: The export was changed');
  expect((await check(bundle)).stderr).toContain('Give --key');
  expect(await auditor.run(['audit', 'verify'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no audit log'),
  });
  const other = auditor.write('other.pem', (await auditor.run(['audit', 'key'])).stdout);
  expect((await check(bundle, '--key', other)).stderr).toContain('manifest that this key signed');
});
