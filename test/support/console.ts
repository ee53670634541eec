// The console in Chromium, against a real daemon on the fake runtime. It serves the page that `npm run build` made.
import { afterAll, afterEach, beforeAll, expect } from 'vitest';
import { launchBrowser } from './browser.ts';
import { linkFor, Tab } from './console-tab.ts';
import { startOrigin } from './origin.ts';
import { Service } from './service.ts';

/**
 * One daemon and one browser for the whole file. `service.fetchAs` reaches `service.origin` as api.example.test. After
 * each test, its tabs are closed and its sandboxes removed, and it fails if a page threw or broke its content policy.
 */
export function useConsole(config = {}) {
  const service = new Service();
  const complaints = [];
  let browser;

  beforeAll(async () => {
    [browser, service.origin] = await Promise.all([launchBrowser(), startOrigin()]);
    service.home.write('origin.pem', service.origin.ca);
    service.host.hasTraffic = true;
    const upstream = { hosts: { 'api.example.test': service.origin.address }, ca: ['origin.pem'] };
    await service.open({ upstream, ...config });
  });
  afterEach(async () => {
    await Promise.all(browser.contexts().map((context) => context.close()));
    service.host.mend();
    await service.start();
    for (const { id } of await service.list()) await service.api.call('DELETE', `/v1/sandboxes/${id}?force=true`);
    expect(complaints.splice(0)).toEqual([]);
  });
  afterAll(() => Promise.all([browser?.close(), service.origin?.close(), service.close()]));

  /** Signs in as `console:PERSON` in a browser of that person's own, and opens a path. */
  async function open(path = '/', { person = 'ada', width = 1280 } = {}): Promise<Tab> {
    const tab = await Tab.open(browser, width, (complaint) => complaints.push(complaint));
    await tab.page.goto(await linkFor(service, person, path));
    await tab.button('Sign out').waitFor();
    return tab;
  }
  return { service, open };
}
