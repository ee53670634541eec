// What logrotate, an editor or a restore does to an audit file that is open.
import { copyFileSync, readdirSync, readFileSync, renameSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Authority } from '../../broker/authority.ts';
import { loadConfig } from '../../core/config.ts';
import { openDatabase } from '../../core/database.ts';
import { createTestHome } from '../support/home.ts';
import { API, PATIENTLY, startStage } from '../support/stage.ts';

const HARMS = [
  ['deleted', (file) => rmSync(file)],
  ['moved', (file) => (renameSync(file, `${file}.1`), writeFileSync(file, ''))],
  ['replaced', (file) => (writeFileSync(`${file}.new`, 'edited\n'), renameSync(`${file}.new`, file))],
  ['copied and truncated', (file) => (copyFileSync(file, `${file}.1`), truncateSync(file))],
  ['overwritten in place', (file) => writeFileSync(file, 'edited\n')],
];

const newestFile = (home) => join(home.audit, readdirSync(home.audit).toSorted().at(-1));
const contentsOf = (home, ending = '') =>
  readdirSync(home.audit).flatMap((name) =>
    name.endsWith(ending) ? readFileSync(join(home.audit, name), 'utf8') : [],
  );

async function expectWholeWithFinding(home, harm) {
  expect((await home.run(['audit', 'verify'])).stdout).toContain('The log is intact');
  expect(await home.auditEntries('--findings', '--all')).toMatchObject([{ findings: ['audit_file_displaced'] }]);
  expect(contentsOf(home).some((text) => text.startsWith('edited\n'))).toBe(/replaced|overwritten/.test(harm));
}

async function openJournal(home) {
  const database = openDatabase(home);
  onTestFinished(() => database.destroy().then(home.remove));
  const { auditService } = await Authority.open({ home, config: loadConfig(home), database });
  const record = (target) =>
    auditService.record({ kind: 'admin', tenant: 'default', actor: 'a', action: 'test', target });
  return { database, auditService, record };
}

test.for(HARMS)("no record is lost when a worker's file is %s", async ([harm, inflict]) => {
  const { home, broker, origin, close } = await startStage();
  onTestFinished(close);
  // The file is harmed while one request is under way, and before the next.
  origin.handler = ({ url }, response) => {
    if (url === '/during') inflict(newestFile(home));
    response.end('ok');
  };
  for (const path of ['/before', '/during', '/after']) expect((await broker.curl(API + path)).body).toBe('ok');
  await broker.stop();
  expect(await home.auditEntries()).toMatchObject(
    ['/before', '/during', '/after'].map((path) => ({ path, status: 200 })),
  );
  await expectWholeWithFinding(home, harm);
});

test.for(HARMS)("no record is lost when a command's own file is %s", async ([harm, inflict]) => {
  const home = createTestHome();
  const { auditService, record } = await openJournal(home);
  await record('before');
  inflict(newestFile(home));
  await record('after');
  await auditService.close();
  const targets = (await home.auditEntries('--all')).flatMap(({ action, target }) => (action === 'test' ? target : []));
  expect(targets).toEqual(['before', 'after']);
  await expectWholeWithFinding(home, harm);
});

test('a secret leaves only on a record in a named file, and an idle file is put back too', async () => {
  const { home, broker, origin, close } = await startStage();
  onTestFinished(close);
  const isLogged = (path) => contentsOf(home, '.jsonl').join().includes(`"path":"${path}"`);
  origin.handler = ({ url }, response) => response.end(String(isLogged(url)));
  const file = newestFile(home);
  await broker.curl(`${API}/first`);
  rmSync(file);
  await expect.poll(() => isLogged('/first'), PATIENTLY).toBe(true);

  // The broker may be adding a file, which would fail a removal in place.
  renameSync(home.audit, `${home.audit}.old`);
  rmSync(`${home.audit}.old`, { recursive: true });
  expect((await broker.curl(`${API}/second`)).body).toBe('true');

  renameSync(home.audit, `${home.audit}.old`);
  writeFileSync(home.audit, '');
  rmSync(`${home.audit}.old`, { recursive: true });
  expect((await broker.curl(`${API}/third`)).body).toContain('audit_unavailable');
  expect(origin.requests).toHaveLength(2);
  rmSync(home.audit);
  await expect.poll(() => broker.curl(`${API}/fourth`), PATIENTLY).toMatchObject({ body: 'true' });
  await expect.poll(() => isLogged('/second'), PATIENTLY).toBe(true);
});

test.for([
  ['has no row for', (database) => database.deleteFrom('audit_chains')],
  ['takes for unused', (database) => database.updateTable('audit_chains').set({ is_spare: 1 })],
])('retention keeps a chain that an older store %s', async ([, age]) => {
  const home = createTestHome();
  const { database, auditService, record } = await openJournal(home);
  await record('kept');
  await auditService.close();
  await age(database).execute();
  await auditService.chains.retire(Date.now() + 60_000, async () => true);
  expect(contentsOf(home).join()).toContain('kept');
});
