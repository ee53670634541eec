// Debian's Chromium in a guest, with no flag that ignores certificates.
import { afterAll, beforeAll, expect, test } from 'vitest';
import { startOrigin } from '../support/origin.ts';
import { startGuest } from './guest.ts';

const SITE = 'https://api.example.test';
/** After 30 s without a reply, Chromium would look for a captive portal. */
const SLOW_MS = 35_000;
let guest;

beforeAll(async () => {
  const page =
    '<link rel="icon" href="data:,"><form><input type="password"></form><p id="p"></p><script>p.append(6 * 7)</script>';
  const site = await startOrigin({
    handler: ({ url }, response) =>
      setTimeout(() => response.setHeader('content-type', 'text/html').end(page), url === '/plain' ? SLOW_MS : 0),
  });
  guest = await startGuest({ 'api.example.test': site }, { rules: [{ allow: `GET ${SITE}/**` }] }, {}, 'browser');
});
afterAll(() => guest?.close());

test('Chromium loads an allowed page, and asks for nothing else', async () => {
  expect(await guest.sh(`chromium --headless --dump-dom ${SITE}/plain`)).toContain('<p id="p">42</p>');
  await guest.expectAudited({ path: '/plain', status: 200 });
});

test('Playwright finds it, and a refused page says why', async () => {
  const SCRIPT = `import { chromium } from 'playwright';
    const browser = await chromium.launch();
    const page = await browser.newPage();
    page.setDefaultTimeout(180_000);
    await page.goto('${SITE}/driven');
    console.log(await page.innerText('#p'));
    await page.screenshot({ path: 'page.png' });
    // Chromium makes some of its own calls only after a minute.
    await page.waitForTimeout(70_000);
    await page.goto('https://other.example.test/');
    console.log(await page.innerText('body'));
    await browser.close();`;
  const output = await guest.sh('echo "$SCRIPT" >drive.mjs; node drive.mjs; file -b page.png', { SCRIPT });
  expect(output).toMatch(/^42\nOutkey: .*other\.example\.test.*no_matching_rule.*\s+PNG image/);
  const refused = await guest.home.auditEntries('--sandbox', guest.id, '--verdict', 'deny');
  expect(new Set(refused.map(({ host }) => host))).toEqual(new Set(['other.example.test']));
});
