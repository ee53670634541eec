// A task's page in the console.
import { expect, onTestFinished, test } from 'vitest';
import { appendAllowed, writeChain } from '../support/audit-records.ts';
import { useConsole } from '../support/console.ts';
import { eventually } from '../support/eventually.ts';
import { Checkout } from '../support/repository.ts';
import { POLICY } from '../support/world.ts';

const { service, open } = useConsole();
const API = 'https://api.example.test';
const TAINTING = { text: `${POLICY}  - allow: GET ${API}/mail\n    id: mail\n    taint: private\n` };
const MARKUP = '<img src=x onerror=alert(1)>';

const write = (id, path) => service.fetchAs(id, `${API}/v1/${path}`, { method: 'POST' });

/** Gives each sandbox a checkout on the host, in which the fake guest runs git, with these changes. */
async function giveRepositories(changesById) {
  await service.restart(async () => {
    for (const [id, changes] of Object.entries(changesById)) {
      const checkout = new Checkout(service.home, { 'app.js': 'one\ntwo\n' });
      onTestFinished(() => checkout.remove());
      const [start, tree] = checkout.sh('git rev-parse HEAD HEAD^{tree}').split('\n');
      const sent = { version: 1, path: checkout.write(changes).path, subfolder: '', base: start, start, tree };
      await service.amend(id, {
        repository: JSON.stringify({ ...sent, sentAt: '2026-01-01T00:00:00Z', pulled: null }),
      });
    }
  });
}

test('it shows who the task is and what it did, writes and refusals first, also once it is removed', async () => {
  const root = await service.create({ name: 'triage', labels: { team: 'web' }, subject: 'bob', policy: TAINTING });
  await service.fetchAs(root, `${API}/mail`);
  const [middle] = await service.branch(root);
  const [{ id }] = (await service.post(middle, 'branch', { names: ['reply'] })).sandboxes;
  await service.remove(middle);
  await write(id, 'send');
  await service.fetchAs(id, `${API}/admin`);
  const usage = { model: 'large-1', inputTokens: 1000, outputTokens: 10 };
  await writeChain(service.home, (writer) => {
    for (let count = 0; count < 26; count++) appendAllowed(writer, { sandbox: id }, { effect: 'read' }, usage);
  });

  const tab = await open();
  await tab.link('reply').click();
  await tab.shows(`triage › ${middle} (removed) › reply`, tab.region('About'));
  for (const name of ['team=web', 'bob']) await tab.link(name, tab.region('About')).waitFor();
  await tab.shows(`by mail, in ${root}`, tab.region('Taints'));
  await tab.shows('26,000', tab.row('large-1'));
  await tab.shows('/v1/send', tab.region('Writes'));
  await tab.shows('/admin', tab.region('Refusals'));
  await tab.shows('There are more', tab.region('Requests and acts'));
  await tab.check('task');
  await tab.link(/v1\/send/, tab.region('Writes')).click();
  await tab.shows('/v1/send', tab.page.getByRole('dialog'));
  await tab.page.keyboard.press('Escape');

  await tab.button('Lift private').click();
  await tab.page.getByLabel('Reason').fill('A test mailbox.');
  await tab.page.keyboard.press('Enter');
  await tab.shows('It has none.', tab.region('Taints'));
  expect([(await service.get(id)).taints, (await service.get(root)).taints]).toEqual([[], ['private']]);

  await service.remove(id);
  await tab.refresh();
  await tab.shows(`There is no sandbox ${id}.`);
  await tab.hides('running', tab.page.locator('.page-header'));
  await tab.shows('/v1/send', tab.region('Writes'));
  await tab.page.goto(tab.page.url().replace(id, 'tirage'));
  await tab.shows('The log never mentions this sandbox.', tab.region('Writes'));
});

test('a checkpoint is taken once although its reply is lost, and a rollback lists what it cannot undo', async () => {
  const id = await service.create();
  await service.note(id, 'before');
  const tab = await open(`/sandboxes?task=${id}&view=checkpoints`);
  await tab.shows('No checkpoints');
  await tab.loseReplies(/^POST .*\/checkpoints/, 1);
  await tab.button('Take a checkpoint').click();
  await tab.shows('A checkpoint was taken.');
  expect(await service.checkpoints(id)).toHaveLength(1);

  await Promise.all([service.note(id, 'after'), write(id, 'refunds')]);
  await tab.button('Roll back…').click();
  await tab.button('Roll back').click();
  await tab.shows('POST api.example.test/v1/refunds (200)');
  expect(await service.notes(id)).toEqual(['before', 'before']);
  await tab.button('Branch').click();
  await tab.shows('You have made 1 branch.');
  await tab.check('checkpoints');
});

test('branches are compared side by side, and one is promoted while a second person looks on', async () => {
  const root = await service.create({ name: 'fix' });
  const names = ['fix-1', 'fix-2'];
  const [one, two] = (await service.post(root, 'branch', { count: 2, names, holdWrites: true })).sandboxes;
  await giveRepositories({
    [one.id]: { 'app.js': `one\n${MARKUP}\u202e\n`, 'package.json': '{}\n' },
    [two.id]: { 'big.txt': 'a long line of the same text\n'.repeat(40_000) },
  });
  await writeChain(service.home, (writer) => {
    for (const status of [201, 422, 422]) appendAllowed(writer, { sandbox: one.id }, { path: '/issues' }, { status });
  });
  const sentBefore = service.origin.requests.length;
  const [first] = [write(one.id, 'pulls/1'), write(two.id, 'pulls/2').catch(() => {})];
  await eventually(async () => expect((await service.api.call('GET', '/v1/approvals')).approvals).toHaveLength(2));
  const ada = await open('/sandboxes?task=fix&view=branches');
  for (const name of names) await ada.page.getByLabel(`Select ${name}`).check();
  const [left, right] = names.map((name) => ada.region(`Branch ${name}`));
  for (const column of [left, right]) await ada.button('Ask for its diff', column).click();
  await ada.shows('1 × POST api.example.test/issues', left);
  await ada.shows("the guest's own word", left);
  await ada.shows(`+${MARKUP}\\u{202e}`, left);
  expect(await left.locator('summary').allInnerTexts()).toEqual([
    'package.json +1 −0 may be run by: package manager',
    'app.js +1 −1',
  ]);
  await ada.shows('The diff is cut at 1 MiB.', right);
  await right.locator('summary').click();
  await ada.shows('/v1/pulls/2', right);
  await ada.check('compare');

  const bob = await open(ada.page.url().replace(/^.*?\/sandboxes/, '/sandboxes'), { person: 'bob' });
  await bob.button('Promote…', bob.region('Branch fix-1')).waitFor();
  await ada.loseReplies(/^POST .*\/promote/);
  await ada.button('Promote…', left).click();
  await ada.shows('/v1/pulls/1', ada.page.getByRole('alertdialog'));
  await ada.button('Promote').click();
  await ada.shows('may have gone through', left);
  await ada.hides('writes held', left);
  expect((await first).status).toBe(200);
  expect(service.origin.requests.slice(sentBefore).map(({ url }) => url)).toEqual(['/v1/pulls/1']);
  await bob.refresh();
  await bob.hides('writes held', bob.region('Branch fix-1'));
  await bob.shows('writes held', bob.region('Branch fix-2'));

  // A page that has not heard of a pause does not undo it.
  await ada.holdReplies(/^GET \/v1\/sandboxes\/[^/]+$/);
  await service.post(one.id, 'pause');
  await ada.button('Ask for its diff', left).click();
  await ada.shows(`Sandbox ${one.id} is paused.`, left);
});
