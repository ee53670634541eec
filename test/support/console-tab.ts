// A tab of the console: how to find things in it, how to break its network, and the checks that every view must pass.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { request } from 'node:http';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Browser, Locator, Page, Route } from 'playwright-core';
import { scaledTimeout } from '../../core/time-scale.ts';

/** A regular expression for a line such as `POST /v1/sandboxes/sb-1/pause?x=y`. */
type Calls = RegExp;

const require = createRequire(import.meta.url);
/** Only the page runs this. */
const AXE = require.resolve('axe-core/axe.min.js');
const PHONE_WIDTH = 390;
const HEIGHT = 844;

/** Gives a link that signs in as `console:PERSON`. */
export async function linkFor(service, person = 'ada', path = '/'): Promise<string> {
  const headers = { 'x-outkey-actor': `local:${person}` };
  const asked = request({ socketPath: service.home.apiSocket, method: 'POST', path: '/v1/console/links', headers });
  const [reply] = await once(asked.end(), 'response');
  const { origin, hash } = new URL((await json(reply)).url);
  return origin + path + hash;
}

export class Tab {
  readonly page: Page;

  constructor(page: Page) {
    this.page = page;
  }

  static async open(browser: Browser, width: number, complain: (complaint: string) => void): Promise<Tab> {
    const context = await browser.newContext({ viewport: { width, height: HEIGHT }, reducedMotion: 'reduce' });
    context.setDefaultTimeout(scaledTimeout(30_000));
    context.on('weberror', (failure) => complain(failure.error().message));
    await context.exposeFunction('complain', complain);
    await context.addInitScript(() =>
      addEventListener('securitypolicyviolation', (event) => window.complain(event.violatedDirective)),
    );
    return new Tab(await context.newPage());
  }

  /** Opens another tab of the same browser, which shares the session. */
  async beside(url: string): Promise<Tab> {
    const tab = new Tab(await this.page.context().newPage());
    await tab.page.goto(new URL(url, this.page.url()).href);
    return tab;
  }

  button(name: string | RegExp, within: Page | Locator = this.page): Locator {
    return within.getByRole('button', { name, exact: true });
  }

  link(name: string | RegExp, within: Page | Locator = this.page): Locator {
    return within.getByRole('link', { name, exact: true });
  }

  region(name: string | RegExp): Locator {
    return this.page.getByRole('region', { name, exact: true });
  }

  row(text: string): Locator {
    return this.page.getByRole('row').filter({ has: this.page.getByText(text, { exact: true }) });
  }

  shows(text: string | RegExp, within: Page | Locator = this.page): Promise<void> {
    return within.getByText(text).filter({ visible: true }).first().waitFor();
  }

  hides(text: string | RegExp, within: Page | Locator = this.page): Promise<void> {
    return within.getByText(text).filter({ visible: true }).first().waitFor({ state: 'detached' });
  }

  /** Has every view that follows the daemon ask now, as it does when a person comes back to the window. */
  refresh(): Promise<void> {
    return this.page.evaluate(() => void dispatchEvent(new Event('focus')));
  }

  /** Waits for a part of the page to have the text, and spares the wait for its next refresh. */
  async comesToShow(text: string | RegExp, within: Locator): Promise<void> {
    for (const deadline = Date.now() + scaledTimeout(30_000); ; await this.refresh().then(() => sleep(250))) {
      const shown = await within.innerText();
      if (typeof text === 'string' ? shown.includes(text) : text.test(shown)) return;
      assert.ok(Date.now() < deadline, `Expected ${text} in: ${shown}`);
    }
  }

  /** The daemon gets these calls and acts, but the page hears nothing. Resolves with the way to end this. */
  loseReplies(calls: Calls, times = Infinity): Promise<() => void> {
    return this.#intercept(calls, times, (route) => route.fetch().then(() => route.abort('connectionreset')));
  }

  /** These calls never reach the daemon. */
  dropCalls(calls: Calls, times = Infinity): Promise<() => void> {
    return this.#intercept(calls, times, (route) => route.abort('internetdisconnected'));
  }

  /** The daemon answers these calls at once, but the page hears of it only when the result is called. */
  async holdReplies(calls: Calls): Promise<() => void> {
    let release;
    const released = new Promise((resolve) => (release = resolve));
    const end = await this.#intercept(calls, Infinity, async (route) => {
      const [response] = await Promise.all([route.fetch(), released]);
      await route.fulfill({ response });
    });
    return () => (end(), release());
  }

  /**
   * Fails if axe has a serious finding in either theme, or if the view scrolls sideways on a phone. With
   * OUTKEY_SCREENSHOTS set to a folder, it also saves the view there under `name`, in both themes and at both widths.
   */
  async check(name: string): Promise<void> {
    const { page } = this;
    const usual = page.viewportSize();
    if (!(await page.evaluate(() => 'axe' in window))) await page.evaluate(readFileSync(AXE, 'utf8'));
    // The themes differ only in colour, and the widths only in layout, so two runs cover all four.
    await this.#show('dark', PHONE_WIDTH);
    assert.deepEqual(await this.#findings(), [], `${name}, dark`);
    const overflow = await page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
    assert.ok(overflow <= 0, `${name} is ${overflow} pixels too wide for a phone`);
    await this.#show('light', 1280);
    assert.deepEqual(await this.#findings(), [], `${name}, light`);
    if (process.env.OUTKEY_SCREENSHOTS) await this.#photograph(join(process.env.OUTKEY_SCREENSHOTS, name));
    await page.setViewportSize(usual);
  }

  async #photograph(stem: string): Promise<void> {
    for (const theme of ['dark', 'light'] as const)
      for (const width of [PHONE_WIDTH, 1280]) {
        await this.#show(theme, width);
        await this.page.screenshot({ path: `${stem}-${width}-${theme}.png`, fullPage: true });
      }
  }

  async #show(theme: 'light' | 'dark', width: number): Promise<void> {
    await Promise.all([
      this.page.emulateMedia({ colorScheme: theme }),
      this.page.setViewportSize({ width, height: HEIGHT }),
    ]);
    await this.page.locator(`html[data-theme=${theme}]`).waitFor({ state: 'attached' });
  }

  #findings(): Promise<string[]> {
    return this.page.evaluate(async () => {
      // With `preload`, axe would fetch the style sheets again.
      const { violations } = await window.axe.run({ resultTypes: ['violations'], preload: false });
      return violations
        .filter(({ impact }) => impact === 'serious' || impact === 'critical')
        .flatMap(({ id, nodes }) => nodes.map(({ html, failureSummary }) => `${id}: ${html}: ${failureSummary}`));
    });
  }

  async #intercept(calls: Calls, times: number, act: (route: Route) => Promise<void>): Promise<() => void> {
    await this.page.route('**', (route) => {
      const { pathname, search } = new URL(route.request().url());
      const isHit = calls.test(`${route.request().method()} ${pathname}${search}`) && times-- > 0;
      // The page may have given up on the call, or closed.
      return isHit ? act(route).catch(() => {}) : route.fallback();
    });
    return () => void (times = 0);
  }
}
