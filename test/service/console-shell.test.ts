// What every page of the console shares: outages, stale data, signing out and a restart.
import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { linkFor } from '../support/console-tab.ts';
import { useConsole } from '../support/console.ts';

const { service, open } = useConsole();

const tokenOf = async ({ page }) => JSON.parse(await page.evaluate(() => localStorage.getItem('outkey.session'))).token;
const statusOf = async ({ page }, token) =>
  (await fetch(new URL('/v1/sandboxes', page.url()), { headers: { authorization: `Bearer ${token}` } })).status;

test('without a daemon every view hides its data, and after a restart a link leads back to it', async () => {
  await service.fetchAs(await service.create(), 'https://api.example.test/v1/me');
  const { entries } = await service.api.call('GET', '/v1/audit');
  const entry = await open(`/audit?entry=${entries[0].requestId}`);
  await entry.shows('/v1/me', entry.page.getByRole('dialog'));
  const secrets = await entry.beside('/secrets');
  await secrets.shows('api-key');
  const { origin } = new URL(entry.page.url());

  await service.stop();
  for (const tab of [entry, secrets]) {
    await tab.refresh();
    await tab.shows('The daemon does not answer', tab.page.getByRole('alertdialog'));
    await tab.shows('outkey console');
    await tab.hides(/v1\/me|api-key/);
  }
  await entry.check('disconnected');
  await entry.page.close();

  await service.start();
  await secrets.refresh();
  await secrets.shows('Your session has ended.');
  const bookmark = await secrets.beside(`${origin}/audit?verdict=deny`);
  await bookmark.shows('Sign in to Outkey');
  await bookmark.check('signed-out');
  const linked = await bookmark.beside(await linkFor(service));
  await linked.button('Sign out').waitFor();
  expect(linked.page.url()).toBe(`${origin}/audit?verdict=deny`);
  await secrets.shows('api-key');
});

test('a daemon starts although its last port is taken, and the next link has another', async () => {
  const { port } = new URL(await linkFor(service));
  const holder = createServer();
  onTestFinished(() => void holder.close());
  await service.restart(() => once(holder.listen(port, '127.0.0.1'), 'listening'));
  expect(new URL(await linkFor(service)).port).not.toBe(port);
});

test('a view that cannot be refreshed says how old it is, and one that never loaded claims nothing', async () => {
  const id = await service.create();
  const tab = await open('/sandboxes');
  await tab.shows(id);
  const mend = await tab.dropCalls(/^GET \/v1\/(sandbox|policies)/);
  await tab.refresh();
  await tab.shows(/Out of date: this is as of .* UTC/);
  await tab.check('stale');
  await tab.link('Policies').click();
  await tab.shows('The daemon did not answer.');
  await tab.hides('No applied policies');
  mend();
  await tab.button('Try again').click();
  await tab.link(/^agent/).waitFor();
});

test("signing out says the truth with the network cut, and ends all of that person's sessions", async () => {
  const [tab, other] = [await open(), await open('/', { person: 'bob' })];
  const first = await tokenOf(tab);
  await tab.page.goto(await linkFor(service, 'ada', '/secrets'));
  await tab.shows('api-key');
  const second = await tokenOf(tab);

  await tab.dropCalls(/^DELETE \/session/, 1);
  await tab.button('Sign out').click();
  await tab.shows('you may still be signed in');
  expect(await statusOf(tab, second)).toBe(200);

  await tab.button('Sign out').click();
  await tab.shows('You have signed out.');
  const statuses = [first, second, await tokenOf(other)].map((token) => statusOf(tab, token));
  expect(await Promise.all(statuses)).toEqual([401, 401, 200]);
  expect(first).not.toBe(second);

  await other.loseReplies(/^DELETE \/session/);
  await other.button('Sign out').click();
  await other.shows('Your session has ended.');
});
