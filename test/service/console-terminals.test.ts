// The console's terminals. The fake guest's shell prompts with "$ ", and echoes what is typed.
import { expect, test } from 'vitest';
import { useConsole } from '../support/console.ts';
import { eventually } from '../support/eventually.ts';

const { service, open } = useConsole();
const INPUT = /^POST .*\/input/;

const inGuest = (id, expected) => eventually(async () => expect(await service.terminals(id)).toMatchObject(expected));
const screenOf = (tab) => tab.region(/^Terminal \d/).locator('.xterm-rows');

async function openShell(tab, name, number) {
  await tab.button('Terminal', tab.row(name)).click();
  await tab.shows('$', tab.region(`Terminal ${number} in ${name}`).locator('.xterm-rows'));
}

test('each click opens a shell of its own, in view, and the output stays after an exit or a removal', async () => {
  const [one, two] = [await service.create({ name: 'one' }), await service.create({ name: 'two' })];
  const tab = await open();
  await tab.loseReplies(/^POST .*\/processes$/, 1);
  await openShell(tab, 'one', 1);
  await tab.page.keyboard.type('<img src=x>');
  await openShell(tab, 'two', 2);
  await inGuest(one, [{ output: '$ <img src=x>', exitCode: null }]);

  const [{ process }] = await service.terminals(two);
  await service.post(two, `processes/${process}/signal`, { signal: 'SIGTERM' });
  await tab.shows('Exited with 143.');
  await openShell(tab, 'two', 3);
  const { y, height } = await screenOf(tab).boundingBox();
  expect(y + height).toBeLessThanOrEqual(tab.page.viewportSize().height);

  await tab.button('1: one').click();
  await service.remove(one);
  await tab.refresh();
  await tab.row('one').waitFor({ state: 'detached' });
  await tab.shows(`Sandbox ${one} was removed meanwhile.`);
  await tab.shows('<img src=x>', screenOf(tab));
  await tab.check('terminal');

  await tab.link('two').click();
  await tab.link('Terminals').click();
  await tab.button('Watch').click();
  await tab.shows('$', screenOf(tab));
  await tab.page.keyboard.type('ignored');
  await tab.button('Close').click();
  for (const number of [5, 6, 7]) {
    await tab.button('Terminal').click();
    await tab.shows('$', tab.region(`Terminal ${number} in two`).locator('.xterm-rows'));
  }
  await tab.button('Terminal').click();
  await tab.shows('4 terminals running');
  await inGuest(two, [{ exitCode: 143 }, ...Array(4).fill({ output: '$ ', exitCode: null })]);
});

test('a typed line arrives whole and once, or stops where the network failed', async () => {
  const id = await service.create({ name: 'one' });
  const tab = await open();
  await tab.dropCalls(/^GET .*\/output/, 1);
  await openShell(tab, 'one', 1);
  await tab.loseReplies(INPUT, 1);
  await tab.page.keyboard.type('rm -r ');
  await inGuest(id, [{ output: '$ rm -r ' }]);
  await tab.dropCalls(INPUT, 1);
  await tab.page.keyboard.type('./');
  await inGuest(id, [{ output: '$ rm -r ./' }]);

  const mend = await tab.dropCalls(INPUT);
  await tab.page.keyboard.type('build/');
  await tab.shows('Some keys may not have arrived');
  mend();
  await tab.page.keyboard.type('*\n');
  await tab.button('Type again').click();
  await tab.page.keyboard.type('dist');
  await inGuest(id, [{ output: '$ rm -r ./dist' }]);
});

test('neither a resize nor Close undoes a pause that the page has not heard of, and both count at the resume', async () => {
  const id = await service.create({ name: 'one' });
  const tab = await open();
  await openShell(tab, 'one', 1);
  const [{ columns }] = await service.terminals(id);
  await tab.holdReplies(/^GET \/v1\/sandbox(-tree|es\/[^/]+$)/);
  await service.post(id, 'pause');

  const narrower = (reply) => reply.url().endsWith('/resize') && reply.request().postDataJSON().columns < columns;
  const [resized] = await Promise.all([
    tab.page.waitForResponse(narrower),
    tab.page.setViewportSize({ width: 800, height: 844 }),
  ]);
  await tab.page.keyboard.press('Shift+Escape');
  await Promise.all([tab.page.waitForResponse(/\/signal/), tab.page.keyboard.press('Enter')]);
  expect((await service.get(id)).state).toBe('paused');
  expect(await tab.page.locator(':focus').innerText()).toBe('Terminal');

  await service.post(id, 'resume');
  await inGuest(id, [{ ...resized.request().postDataJSON(), exitCode: 129 }]);
});
