// The Sandboxes page and a task's page in Chromium: 2,000 sandboxes and a million entries, beside 10 and a thousand.
import { loadavg } from 'node:os';
import { progress } from '../../clients/cli/output.ts';
import { launchBrowser } from '../support/browser.ts';
import { linkFor } from '../support/console-tab.ts';
import { Service } from '../support/service.ts';
import { fill, SIZES } from './audit-pages.ts';
import { interleave } from './measure.ts';

const FAMILY = 10;
const ROUNDS = 9;

/** A view counts as shown once it has this part, and nothing in it is loading. */
const VIEWS = {
  "the Sandboxes page's first view": { pathOf: () => '/sandboxes', part: '.tree' },
  'a search of the sandboxes': { pathOf: () => '/sandboxes?search=job%3Dtask-0', part: '.tree' },
  "a task's first view": {
    pathOf: (task) => `/sandboxes?task=${task}`,
    part: '[aria-label="Requests and acts"] .entries',
  },
};

export async function* sandboxPages() {
  const sides = { large: { service: new Service() }, small: { service: new Service() } };
  const browser = await launchBrowser();
  try {
    for (const [size, side] of Object.entries(sides)) {
      side.ids = await createFamilies(await side.service.open(), SIZES[size].sandboxes);
      progress(`  ${side.ids.length} sandboxes are made`);
      await fill(side.service, SIZES[size], (index) => side.ids[index]);
      progress(`  ${SIZES[size].entries} entries are indexed`);
      side.context = await browser.newContext({ viewport: { width: 1280, height: 900 } });
      side.context.setDefaultTimeout(120_000);
      const page = await side.context.newPage();
      side.link = await linkFor(side.service);
      await page.goto(side.link);
      await page.getByRole('button', { name: 'Sign out' }).waitFor();
      await page.close();
    }
    for (const [name, { pathOf, part }] of Object.entries(VIEWS)) {
      let round = 0;
      const view = (side) => () => timeView(side, pathOf(side.ids[(37 * FAMILY * round++) % side.ids.length]), part);
      const { large, small } = await interleave(ROUNDS, { large: view(sides.large), small: view(sides.small) });
      yield {
        measure: `${name}, 2,000 sandboxes`,
        value: large,
        unit: 'ms',
        beside: '10',
        baseline: small,
        maxRatio: 2,
      };
      progress(`    on the fake runtime, under a load average of ${loadavg()[0].toFixed(1)}`);
    }
  } finally {
    await Promise.all([browser.close(), ...Object.values(sides).map(({ service }) => service.close())]);
  }
}

/** Each family is a task with nine branches, all paused. */
async function createFamilies(service, count) {
  const ids = [];
  for (let task = 0; ids.length < count; task++) {
    const id = await service.create({ name: `task-${task}`, labels: { job: `task-${task}` }, subject: `user-${task}` });
    await service.post(id, 'pause');
    const { sandboxes } = await service.post(id, 'branch', { count: FAMILY - 1, paused: true });
    ids.push(id, ...sandboxes.map((branch) => branch.id));
  }
  return ids;
}

/** Gives the time by the page's own clock, from the start of a new tab's navigation to the frame after the view is whole. */
async function timeView({ context, link }, path, part) {
  const page = await context.newPage();
  await page.addInitScript((wanted) => {
    new MutationObserver(() => {
      if (document.querySelector(wanted) && !document.querySelector('.loading'))
        requestAnimationFrame(() => setTimeout(() => (window.shownAt ??= performance.now())));
    }).observe(document, { childList: true, subtree: true });
  }, part);
  await page.goto(new URL(path, link).href);
  // A view that has failed never becomes whole.
  const outcome = () => document.querySelector('[role=alert]')?.textContent ?? window.shownAt;
  const ms = await (await page.waitForFunction(outcome, undefined, { polling: 100 })).jsonValue();
  if (typeof ms === 'string') throw new Error(`${path} shows a failure: ${ms}`);
  await page.close();
  return ms;
}
