// The branch tree, as the route gives it to the console and as `outkey ls --tree` prints it.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { treeRows } from '../../core/lineage.ts';
import { useService } from '../support/service.ts';

const service = useService();
const tree = (query = '', client = service.api) => client.call('GET', `/v1/sandbox-tree?${query}`);
const idsIn = ({ rows }) => rows.map(({ id }) => id);

async function printed(...flags) {
  const { stdout } = await service.home.run(['ls', '--tree', ...flags]);
  return stdout
    .trimEnd()
    .split('\n')
    .slice(1)
    .map((line) => /^(.*?sb-\w+) +(.+?)(  |$)/.exec(line).slice(1, 3).join(' '));
}

test('branches keep their ancestry when a sandbox between is removed, or only not selected', async () => {
  const root = await service.create();
  const [middle, sibling] = await service.branch(root, 2);
  const [leaf] = await service.branch(middle);
  await service.remove(middle);
  await service.post(leaf, 'pause');
  await service.post(leaf, 'revoke', { reason: 'Tricked.' });
  expect(await service.get(leaf)).toMatchObject({ ancestors: [root, middle], revoked: 'Tricked.' });
  expect(await printed()).toEqual([
    `${root} running`,
    `├─ ${sibling} running`,
    `└─ ${middle} removed`,
    `   └─ ${leaf} paused, revoked`,
  ]);

  await service.post(sibling, 'pause');
  expect((await printed('--state', 'paused'))[0]).toBe(`${root} not selected`);
  expect(await tree('state=paused')).toMatchObject({ total: 2, totalRows: 4, counts: { running: 1, paused: 2 } });
  expect(idsIn(await tree(`family=${middle}`))).toEqual([middle, leaf]);
});

test('it searches, folds and pages, and shows an operator nothing of others', async () => {
  const first = await service.create({ name: 'Fix-login', labels: { team: 'web' } });
  const [branch] = await service.branch(first);
  const operator = await service.client({ role: 'operator', policies: ['agent'] });
  const { id: last } = await operator.call('POST', '/v1/sandboxes', { json: { policy: 'agent', subject: 'ada' } });
  expect(idsIn(await tree('search=fix-LOG'))).toEqual([first]);
  expect(idsIn(await tree('search=team%3Dw'))).toEqual([first, branch]);
  expect(idsIn(await tree('family=Fix-login'))).toEqual([first, branch]);
  expect((await tree('folded=true&order=newest')).rows).toMatchObject([
    { id: last, folded: false },
    { id: first, folded: true, branches: 1 },
  ]);
  expect(idsIn(await tree(`folded=true&except=${first}`))).toEqual([first, branch, last]);
  expect(await tree('limit=2&offset=99')).toMatchObject({ offset: 2, rows: [{ id: last }] });
  expect(await tree('', operator)).toMatchObject({ rows: [{ id: last }], counts: { running: 1 } });
  expect((await tree(`family=${first}`, operator)).rows).toEqual([]);
});

test('an ancestor that an operator may not see is not said to be removed', async () => {
  const root = await service.create();
  const operator = await service.client({ role: 'operator', policies: ['agent'] });
  const { id } = await operator.call('POST', '/v1/sandboxes', { json: { policy: 'agent' } });
  await service.restart(() => service.amend(id, { parent: root, ancestors: JSON.stringify([root]) }));
  expect((await tree('', operator)).rows).toMatchObject([{ id: root, sandbox: null, removed: false }, { id }]);
  await service.remove(root);
  expect((await tree()).rows).toMatchObject([{ id: root, sandbox: null, removed: true }, { removed: false }]);
});

test('in any forest, each listed item has one row, directly under its parent', () => {
  const forests = fc.array(fc.record({ parent: fc.nat(), isListed: fc.boolean() }), { maxLength: 30 });
  const property = fc.property(forests, fc.boolean(), (nodes, isReversed) => {
    const lineages = [];
    for (const [at, { parent }] of nodes.entries()) lineages.push([...(lineages[parent % (at + 1)] ?? []), `${at}`]);
    const listed = lineages.filter((_, at) => nodes[at].isListed);
    const rows = treeRows(listed, { lineageOf: (lineage) => lineage, isFolded: () => false, isReversed });
    expect(rows.flatMap(({ item }) => item?.join() ?? []).toSorted()).toEqual(listed.map(String).toSorted());
    for (const [at, { id, item, guides, branches }] of rows.entries()) {
      const above = rows.slice(0, at).findLast((row) => row.guides.length === guides.length - 1);
      expect(above?.id).toBe(item || guides.length > 0 ? lineages[id].at(-2) : undefined);
      expect(branches).toBe(listed.filter((lineage) => lineage.slice(0, -1).includes(id)).length);
    }
  });
  fc.assert(property, { seed: 26, numRuns: 200 });
});
