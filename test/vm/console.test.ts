// The console in a real browser, against a real daemon. The tests share one sandbox and one page, and run in order.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { scaledTimeout } from '../../core/time-scale.ts';
import { launchBrowser } from '../support/browser.ts';
import { eventually } from '../support/eventually.ts';
import { POLICY, World } from '../support/world.ts';

const API = 'https://api.example.test';
const ACTOR = `console:${process.env.SUDO_USER || userInfo().username}`;
const MARKUP = '<img/src=x/onerror=alert(1)>';
const RULES = `  - ask: POST ${API}/v1/refunds
    credential: api
  - deny: ${API}/v1/disputes/**
    id: no-disputes
    reason: Disputes are handled by people.
`;

const world = new World();
const complaints = [];
let browser, page, link, parent, child;

beforeAll(async () => {
  [browser] = await Promise.all([launchBrowser(), world.open({ approvals: { timeoutSeconds: 600 } })]);
  await world.cli(['policy', 'apply', world.home.write('agent.yaml', POLICY + RULES)]);
  const context = await browser.newContext({ viewport: { width: 1360, height: 900 } });
  context.setDefaultTimeout(scaledTimeout(60_000));
  await context.exposeFunction('complain', (complaint) => complaints.push(complaint));
  await context.addInitScript(() =>
    addEventListener('securitypolicyviolation', (event) =>
      window.complain(`${event.violatedDirective} ${event.sample}`),
    ),
  );
  page = await context.newPage();
  page.on('pageerror', (error) => complaints.push(error.message));
});
afterAll(() => Promise.all([browser?.close(), world.close()]));
afterEach(() => {
  if (complaints.length > 0) throw new Error(`The page complained: ${complaints.splice(0).join('; ')}`);
});

const button = (name, within = page) => within.getByRole('button', { name, exact: true });
const follow = (name, within = page) => within.getByRole('link', { name }).click();
const visit = (name) => follow(name, page.getByRole('navigation', { name: 'Pages' }));
const rowOf = (id) => page.getByRole('row').filter({ has: page.getByText(id, { exact: true }) });
const shows = (text, within = page) => within.getByText(text).first().waitFor();
const entries = () => page.getByRole('table', { name: 'Entries' }).getByRole('link');
const lists = (expected) => eventually(async () => expect(await entries().allInnerTexts()).toEqual(expected));

test('a link signs in once, and leaves no code in the address and no cookie', async () => {
  link = await world.cli(['console', '--no-open']);
  await page.goto(link);
  await shows('No sandboxes');
  await shows(ACTOR);
  expect(page.url()).toBe(`${new URL(link).origin}/`);
  expect(await page.context().cookies()).toEqual([]);

  const stranger = await browser.newPage();
  await stranger.goto(link);
  await shows('This link has been used', stranger);
  await stranger.close();
});

test('the tree follows the daemon, and pauses, resumes and branches', async () => {
  parent = await world.create();
  await button('Pause', rowOf(parent)).click();
  await shows('paused', rowOf(parent));
  expect((await world.get(parent)).state).toBe('paused');
  await button('Resume', rowOf(parent)).click();
  await shows('running', rowOf(parent));

  await button('Branch', rowOf(parent)).click();
  await shows('running', page.getByRole('row', { name: `a branch of ${parent}` }));
  const branch = (await world.list()).find(({ id }) => id !== parent);
  expect(branch).toMatchObject({ parent, createdBy: ACTOR });
  child = branch.id;
});

test('the terminal runs a shell, can be left by keyboard, and hangs up when it is closed', async () => {
  await button('Terminal', rowOf(child)).click();
  const terminal = page.getByRole('region', { name: 'Terminal 1' });
  await shows('$', terminal.locator('.xterm-rows'));
  await page.keyboard.type(`echo $$ >shell.pid; printf '\\e[38;2;9;200;9m%s\\n' "${MARKUP}é$((6*7))"\n`);
  await shows(`${MARKUP}é42`, terminal);
  expect(await terminal.locator('img').count()).toBe(0);

  await page.keyboard.press('Shift+Escape');
  await page.keyboard.press('Enter');
  await terminal.waitFor({ state: 'detached' });
  await world.sh(child, 'while kill -0 "$(<shell.pid)"; do sleep 0.1; done');
});

test('an approval shows the request as text and releases it, and a denial gives its reason', async () => {
  const refund = (body) =>
    world.sh(child, `curl -s ${API}/v1/refunds -H 'x-note: ${MARKUP}' --data-binary @-`, { stdin: body });
  await visit('Approvals');
  await shows('Nothing is waiting');

  const approved = refund(`amount=\u202e005\n${MARKUP}`);
  expect(await page.getByRole('group', { name: 'Body' }).innerText()).toBe(`amount=\\u{202e}005\n${MARKUP}`);
  expect(await page.getByRole('group', { name: 'Headers' }).innerText()).toContain(`x-note: ${MARKUP}`);
  expect(world.origin.requests).toEqual([]);
  await button('Approve').click();
  expect(await approved).toBe('ok');
  expect(world.origin.requests[0].headers.authorization).toBe(`Bearer ${world.secret}`);

  const denied = refund('amount=9000');
  await shows('Approved by');
  const waiting = page.getByRole('navigation', { name: 'Waiting requests' }).locator('[aria-current=false]');
  await waiting.waitFor();
  expect(await button('Approve').count(), 'a new request must not take the place of the last').toBe(0);
  await waiting.click();
  await page.getByLabel('Reason').fill('Too much.');
  await button('Deny').click();
  expect(await denied).toContain('Too much.');
  expect(world.origin.requests).toHaveLength(1);
});

test('the audit view is live, answers questions in a click, and keeps its filters in the address', async () => {
  const refund = 'POST api.example.test/v1/refunds';
  const dispute = `GET api.example.test/v1/disputes/${MARKUP}`;
  await visit('Sandboxes');
  await follow(parent, rowOf(parent));
  await shows('/v1/refunds', page.getByRole('table', { name: 'Writes' }));
  await page.goto(new URL(`/audit?sandbox=${parent}&descendants=true&range=all`, link).href);
  await lists([refund, refund]);
  await world.sh(parent, `curl -s ${API}/v1/me '${API}/v1/disputes/${MARKUP}'`);
  await lists([dispute, 'GET api.example.test/v1/me', refund, refund]);
  await page.getByRole('img', { name: '2 allowed and 2 denied' }).locator('canvas').waitFor();
  expect(await page.locator('main img').count()).toBe(0);

  await follow('What changed?');
  await lists([refund]);
  await follow('What was refused?');
  await lists([dispute, refund]);
  await follow(parent, page.getByRole('region', { name: 'Which branch?' }));
  await page.reload();
  await lists([dispute]);
  await page.getByLabel('Host', { exact: true }).fill('other.example.test');
  await page.keyboard.press('Enter');
  await shows('Nothing matches');
  await page.goBack();
  await lists([dispute]);
});

test("an entry's detail leads to the rule that decided it", async () => {
  await entries().press('Enter');
  const decision = page.getByRole('region', { name: 'Decision' });
  expect(await decision.getByRole('group', { name: 'The rule' }).innerText()).toContain(`deny: ${API}/v1/disputes/**`);
  await page.keyboard.press('Escape');
  await decision.waitFor({ state: 'detached' });
  await page.keyboard.press('Enter');
  await follow('See line 10 of the policy');
  expect(await page.locator('li[aria-current=true]').innerText()).toContain('deny:');
});

test('explain judges a request, guardrails included, and names what is wrong with a bad one', async () => {
  const form = page.getByRole('form', { name: 'Explain a request' });
  const explain = async (url) => {
    await form.getByLabel('URL').fill(url);
    await page.keyboard.press('Enter');
  };
  await explain(`${API}/v1/me`);
  await shows('api-key', form);
  await world.cli(['guardrails', world.home.write('org.yaml', { rules: [{ deny: `${API}/v1/you`, id: 'not-you' }] })]);
  await explain(`${API}/v1/you`);
  await shows('not-you', form);
  await explain('nonsense');
  expect(await form.getByRole('alert').innerText()).toContain('URL');
});

test('secrets show their last use, and neither value nor placeholder', async () => {
  await visit('Secrets');
  await shows('api.example.test', rowOf('api-key'));
  const { secrets } = await world.api.call('GET', '/v1/secrets');
  const unset = { source: null, subject: null, account: null, lapsedAt: null };
  expect(secrets).toEqual([{ name: 'api-key', version: 1, hosts: [], ...unset, updatedAt: expect.any(String) }]);
  await follow('Where it was used');
  await shows('/v1/me');
  await follow('Clear filters');
  await follow('Who did what?');
  await shows(ACTOR, page.getByRole('table'));
});

test('verify says whether the log is whole', async () => {
  await button('Is the log intact?').click();
  await shows('Intact at');
  const folder = join(world.home.root, 'audit');
  const files = readdirSync(folder, { recursive: true })
    .filter((name) => name.endsWith('.jsonl'))
    .map((name) => join(folder, name));
  const file = files.find((path) => readFileSync(path, 'utf8').includes('/v1/me"'));
  writeFileSync(file, readFileSync(file, 'utf8').replace('/v1/me"', '/v1/us"'));
  await button('Is the log intact?').click();
  await shows('Not intact');
  expect(await page.getByRole('dialog').innerText()).toMatch(/line \d+/);
  await page.keyboard.press('Escape');
});

test('a hidden tab asks only for the waiting requests', async () => {
  const hide = (value) =>
    page.evaluate((hidden) => {
      Object.defineProperty(document, 'hidden', { value: hidden, configurable: true });
      document.dispatchEvent(new Event('visibilitychange'));
    }, value);
  await hide(true);
  await page.waitForTimeout(500);
  await expect(page.waitForRequest(/\/v1\/(?!approvals\?background)/, { timeout: 3000 })).rejects.toThrow('Timeout');
  await Promise.all([page.waitForRequest('**/v1/approvals'), hide(false)]);
});

test('signing out ends the session, and a terminal that was open', async () => {
  const { token } = JSON.parse(await page.evaluate(() => localStorage.getItem('outkey.session')));
  const call = (path) => fetch(new URL(path, link), { headers: { authorization: `Bearer ${token}` } });
  const { id } = await world.post(child, 'processes', { command: ['sh', '-c', 'echo up; sleep 600'] });
  const output = (await call(`/v1/sandboxes/${child}/processes/${id}/output`)).text().catch(() => 'cut off');

  await button('Sign out').click();
  await shows('You have signed out.');
  expect(await output).toBe('cut off');
  expect((await call('/v1/sandboxes')).status).toBe(401);
});
