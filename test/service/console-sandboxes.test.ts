// The console's list of sandboxes.
import { expect, test } from 'vitest';
import { useConsole } from '../support/console.ts';
import { eventually } from '../support/eventually.ts';

const { service, open } = useConsole();

const lists = (tab, expected) =>
  eventually(async () => expect(await tab.page.locator('a[data-row]').allInnerTexts()).toEqual(expected));
const enter = async (tab, label, text) => (
  await tab.page.getByLabel(label).fill(text),
  tab.page.keyboard.press('Enter')
);
const statesOf = async () => (await service.list()).map(({ state }) => state);

test('sixty sandboxes are counted, searched, filtered, folded and paged', async () => {
  const tab = await open();
  await tab.shows('No sandboxes');
  const sweep = await service.create({ name: 'sweep', labels: { team: 'data' } });
  const names = Array.from({ length: 57 }, (_, at) => `try-${at}`);
  await service.post(sweep, 'branch', { count: names.length, names, paused: true });
  const bad = await service.create({ name: 'triage', labels: { team: 'web', note: '<b>\u202e' }, subject: 'bob' });
  await service.post(bad, 'revoke', { reason: 'Tricked.' });
  await service.create({ name: 'fix-login', labels: { team: 'web' } });
  await tab.refresh();
  for (const count of ['all 60', 'running 3', 'paused 57']) await tab.link(count).waitFor();
  await tab.shows('revoked', tab.row('triage'));
  await tab.shows('note=<b>\\u{202e}', tab.row('triage'));
  await tab.link('Next').click();
  await tab.shows('51 to 60 of 60 rows');
  await tab.link('Previous').click();

  await tab.button('57 branches').press('Enter');
  await lists(tab, ['fix-login', 'triage', 'sweep']);
  expect(await tab.page.locator(':focus').getAttribute('aria-expanded')).toBe('false');
  await tab.page.keyboard.press('Enter');
  await enter(tab, 'Search', 'TRY-56');
  await lists(tab, ['sweep', 'try-56']);
  await tab.shows('only its branches match', tab.row('sweep'));
  await tab.link('running 0').click();
  await tab.shows('Nothing matches');
  await tab.link('Clear filters').click();
  await tab.link('team=web', tab.row('triage')).click();
  await tab.page.reload();
  await lists(tab, ['fix-login', 'triage']);
  await enter(tab, 'Label', 'nonsense');
  await tab.shows('Write a label as KEY=VALUE');

  await tab.link('Clear filters').click();
  await tab.link('paused 57').click();
  await tab.shows('only its branches match');
  await tab.page.getByLabel('Select this page').check();
  await tab.button('Select all 57').click();
  await tab.shows('57 selected');
  await tab.link('running 3').click();
  await lists(tab, ['fix-login', 'triage', 'sweep']);
  await tab.hides(/\d selected/);
  await tab.link('all 60').click();
  await tab.button('Fold all').click();
  await lists(tab, ['fix-login', 'triage', 'sweep']);
  await tab.page.getByLabel('Select triage').check();
  await tab.check('sandboxes');
});

test("a selection's report keeps apart what was done, what failed and what is unknown", async () => {
  const ids = {};
  for (const name of ['a', 'b', 'c', 'd']) ids[name] = await service.create({ name });
  const [ada, bob] = [await open(), await open(`/sandboxes?task=a`, { person: 'bob' })];
  await ada.page.getByLabel('Select this page').check();
  await bob.button('Remove…').click();
  await bob.button('Remove 1 sandbox').click();
  await bob.shows('There is no sandbox a.');

  await ada.loseReplies(new RegExp(`^POST .*${ids.b}/pause`), 1);
  await ada.button('Pause', ada.page.getByRole('group', { name: 'Selection' })).click();
  await ada.shows('Paused 3 of 4 sandboxes. 1 failed.');
  await ada.shows(`There is no sandbox ${ids.a}.`);
  expect(await statesOf()).toEqual(['paused', 'paused', 'paused']);

  await ada.button('Select none').click();
  for (const name of ['b', 'c']) await ada.page.getByLabel(`Select ${name}`, { exact: true }).check();
  await ada.button('Remove…').click();
  await ada.check('removal');
  await ada.page.keyboard.press('Escape');
  expect(await statesOf()).toHaveLength(3);
  await ada.loseReplies(new RegExp(`^DELETE .*${ids.b}`));
  await ada.button('Remove…').click();
  await ada.button('Remove 2 sandboxes').click();
  await ada.shows('Removed 1 of 2 sandboxes. For 1, the outcome is unknown.');
  await lists(ada, ['d']);
});

test('a branch whose replies are lost is made once, and the page claims no failure', async () => {
  await service.create({ name: 'a' });
  const tab = await open();
  await tab.loseReplies(/^POST .*\/branch/);
  await tab.button('Branch').click();
  await tab.shows('The reply was lost, so this may have gone through.');
  await tab.button('1 branch').waitFor();
  expect(await statesOf()).toHaveLength(2);
});
