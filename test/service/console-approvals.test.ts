// The Approvals page says only what the daemon knows, and a request reaches the people who can answer it.
import { setTimeout as sleep } from 'node:timers/promises';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { Webhook } from 'standardwebhooks';
import { stringify } from 'yaml';
import { afterEach, beforeEach, expect, onTestFinished, test } from 'vitest';
import { freePorts } from '../support/conda.ts';
import { linkFor } from '../support/console-tab.ts';
import { useConsole } from '../support/console.ts';
import { eventually } from '../support/eventually.ts';
import { startSlack } from '../support/slack.ts';
import { postJson } from '../support/traffic.ts';

const API = 'https://api.example.test';
const MARKUP = '<img/src=x/onerror=alert(1)>';
const ANSWERS = /^POST \/v1\/approvals/;
const { service, open } = useConsole({ approvals: { timeoutSeconds: 600 } });

const RULES = [
  { ask: `${API}/pay/**`, id: 'payments', reason: 'Money leaves.', credential: 'api' },
  { ask: `${API}/once`, budget: '1/day' },
  { ask: `${API}/app`, git: 'push main' },
  { allow: `GET ${API}/mail`, taint: 'private' },
];
const credentials = { api: { secret: 'pay-key', inject: 'bearer' } };
const setKey = () => service.api.call('PUT', '/v1/secrets/pay-key', { json: { value: 'made-up-payment-key' } });
const pending = async () => (await service.api.call('GET', '/v1/approvals')).approvals;
const read = (id) => service.api.call('GET', `/v1/approvals/${id}`);
const answer = (id, choice) => service.api.call('POST', `/v1/approvals/${id}/${choice}`, { json: {} });

let sandbox;
beforeEach(async () => {
  await setKey();
  const text = stringify({ version: 1, name: 'payer', credentials, rules: RULES });
  await service.api.call('POST', '/v1/policies', { json: { text } });
  sandbox = await service.create({ policy: 'payer', name: 'refunds' });
  service.origin.requests.length = 0;
});
afterEach(() => service.api.call('DELETE', '/v1/guardrails'));

const send = (path = '/pay/1', request = postJson({ amount: 5 })) =>
  service.fetchAs(sandbox, API + path, request).catch(() => null);

/** Sends a request, and gives its question's id and the promise of its reply. */
async function hold(...request) {
  const known = (await pending()).map(({ id }) => id);
  const reply = send(...request);
  const id = await eventually(async () => (await pending()).find((each) => !known.includes(each.id)).id);
  return { id, reply };
}

const shows = (tab, text, within = tab.region('Held request')) => tab.comesToShow(text, within);

test('a request is shown as text with its task, and the next one for the same URL is plainly unanswered', async () => {
  const tab = await open('/approvals', { width: 390 });
  await tab.shows('Nothing is waiting');
  await service.fetchAs(sandbox, `${API}/mail`);
  const headers = { 'x-city': Buffer.from('Zürich').toString('latin1'), 'x-note': MARKUP };
  const request = { method: 'POST', headers, body: Buffer.from(`amount=\u202e005\u001b\n${MARKUP}`) };
  const first = await hold('/pay/1?to=ada', request);
  await shows(
    tab,
    new RegExp(`unanswered\\s+${first.id}[^]*refunds[^]*private[^]*pay-key[^]*x-city: Zürich[^]*is waiting`),
  );
  expect(await tab.page.getByRole('group', { name: 'Body' }).innerText()).toBe(`amount=\\u{202e}005\\u{1b}\n${MARKUP}`);
  expect([await tab.page.title(), await tab.page.locator('main img').count()]).toEqual(['(1) Approvals · Outkey', 0]);
  await tab.check('approval');

  await tab.button('Approve').press('Enter');
  expect((await first.reply).status).toBe(200);
  await shows(tab, /no longer kept[^]*Approved by console:ada, and used/);
  const second = await hold('/pay/1?to=ada', request);
  await shows(tab, /Another request is unanswered/);
  expect(await tab.button('Approve').count()).toBe(0);
  await tab.check('approval-answered');
  await tab.link(`Open ${second.id}`).press('Enter');
  await shows(tab, new RegExp(`^unanswered\\s+${second.id}`));
  expect(await tab.region('Held request').innerText()).not.toContain('Approved');
  expect(service.origin.requests.map(({ url }) => url)).toEqual(['/mail', '/pay/1?to=ada']);
});

test('a denial for a client that has gone says so, keeps its reason and reaches the next try', async () => {
  const { id } = await hold();
  const command = `${'1'.repeat(40)} ${'2'.repeat(40)} refs/heads/main\n`;
  const body = `${(command.length + 4).toString(16).padStart(4, '0')}${command}0000PACK`;
  const push = await hold('/app/git-receive-pack', { method: 'POST', body });
  const tab = await open(`/approvals?id=${id}`);
  await tab.page.getByLabel('Reason').fill('Too much.');
  await tab.link(new RegExp(id)).press('ArrowDown');
  await tab.page.keyboard.press('Enter');
  await shows(tab, new RegExp(`${push.id}[^]*A pack with the commits`));
  await tab.page.goBack();

  await service.post(sandbox, 'pause');
  await shows(tab, /Money leaves[^]*has stopped waiting/);
  await tab.button('Deny').click();
  await shows(tab, /Denied by console:ada. The client has gone[^]*Too much/);
  await service.post(sandbox, 'resume');
  expect(JSON.parse((await send()).body)).toMatchObject({
    error: 'approval_denied',
    reason: expect.stringContaining('Too much.'),
  });
  await shows(tab, /has been refused with this answer/);
});

test('a lost reply leaves doubt until the true outcome is known, and a second person is told who won', async () => {
  const { id, reply } = await hold();
  const [ada, bob] = await Promise.all(['ada', 'bob'].map((person) => open(`/approvals?id=${id}`, { person })));
  await ada.dropCalls(ANSWERS, 1);
  await ada.button('Approve').click();
  await shows(ada, /may have gone through. None is recorded so far/);

  await bob.button('Deny').waitFor();
  const mend = await Promise.all([ada, bob].map((tab) => tab.dropCalls(/^GET \/v1\/approvals\//)));
  await ada.loseReplies(ANSWERS);
  await ada.button('Approve').click();
  expect((await reply).status).toBe(200);
  await shows(ada, /Out of date[^]*may have gone through. The page is finding out/);
  await bob.button('Deny').click();
  await shows(bob, /it was approved by console:ada/);
  for (const each of mend) each();
  await shows(ada, /Approved by console:ada, and used/);
  await shows(bob, /Your answer was not recorded[^]*Approved by console:ada/);
  expect(await ada.region('Held request').innerText()).not.toMatch(/not recorded|may have/);
  expect(service.origin.requests).toHaveLength(1);
});

test('a request that a guardrail denies leaves the list, and its refusal names that guardrail', async () => {
  const { id, reply } = await hold('/pay/1', { method: 'DELETE' });
  const tab = await open('/approvals');
  await tab.button('Approve').waitFor();
  const text = stringify({
    version: 1,
    name: 'company',
    rules: [{ deny: `DELETE ${API}/**`, id: 'frozen', reason: 'No deletions.' }],
  });
  await service.api.call('PUT', '/v1/guardrails', { json: { text } });
  expect(JSON.parse((await reply).body)).toMatchObject({
    rule: 'frozen',
    reason: expect.stringContaining('No deletions.'),
  });
  await shows(tab, new RegExp(`withdrawn\\s+${id}[^]*No deletions`));
  await shows(tab, /Nothing is waiting/, tab.region('Waiting'));
  expect(await tab.button('Approve').count()).toBe(0);
  await tab.page.goto(new URL('?id=ask-0', tab.page.url()).href);
  await tab.shows('There is no such request');
});

test('an approval is not spent by a request that is over its budget, or whose key cannot be leased', async () => {
  const first = await hold('/once');
  await answer(first.id, 'approve');
  await first.reply;
  const [over, keyless] = [await hold('/once'), await hold()];
  await service.api.call('DELETE', '/v1/secrets/pay-key');
  // A worker keeps its lease of a secret for a second.
  await sleep(1500);
  for (const { id } of [over, keyless]) await answer(id, 'approve');
  expect([(await over.reply).status, (await keyless.reply).status]).toEqual([429, 503]);
  for (const { id } of [over, keyless]) await eventually(async () => expect((await read(id)).state).toBe('approved'));
  await setKey();
  await eventually(async () => expect((await send()).status).toBe(200));
  expect((await read(keyless.id)).state).toBe('used');
});

test('a link with an impossible tenant leaves the console working', async () => {
  const tab = await open('/audit');
  await tab.page.goto(new URL('/approvals?id=ask-1&tenant=€', tab.page.url()).href);
  await tab.shows("This request is another tenant's");
  await tab.shows('Nothing is waiting');
});

test('a hidden tab keeps its count, and notifies only a person who asked for that', async () => {
  const tab = await open('/approvals');
  // A browser without a desktop shows no notifications, so this stands in for its own.
  await tab.page.evaluate(() => {
    window.shown = [];
    window.Notification = class extends EventTarget {
      static permission = 'granted';
      static requestPermission = async () => 'granted';
      constructor(title, { body }) {
        super();
        window.shown.push(Object.assign(this, { title, body }));
      }
      close() {}
    };
  });
  const calls = [];
  tab.page.on('request', (request) => calls.push(request.url().split('/').at(-1)));
  const hasTitle = (title) =>
    eventually(async () => {
      await tab.refresh();
      expect(await tab.page.title()).toBe(`${title} · Outkey`);
    });
  const hide = () => tab.page.evaluate(() => void Object.defineProperty(document, 'hidden', { value: true }));
  await tab.shows('Nothing is waiting');
  await hide();
  await hold();
  await hasTitle('(1) Approvals');
  expect(calls).toContain('approvals?background');
  expect(await tab.page.evaluate(() => window.shown.length)).toBe(0);

  await tab.page.getByLabel('Notify me').click();
  await tab.page.getByRole('checkbox', { checked: true }).waitFor();
  const { id } = await hold('/pay/2?card=private');
  await hasTitle('(2) Approvals');
  const shown = await tab.page.evaluate(() => window.shown.slice(1).map(({ title, body }) => [title, body]));
  expect(shown).toEqual([['refunds asks for approval', `POST ${API}/pay/2`]]);
  await tab.page.evaluate(() => window.shown[1].dispatchEvent(new Event('click')));
  await shows(tab, new RegExp(id));
  await tab.dropCalls(/^GET \/v1\/approvals$/);
  await hasTitle('(?) Approvals');
});

test('the example posts the webhook to Slack as text, and its link opens the request after a restart and a sign-in', async () => {
  const key = `whsec_${Buffer.from('a made-up key for the webhook').toString('base64')}`;
  const [slack, [port, consolePort]] = await Promise.all([startSlack(), freePorts(2)]);
  const env = { WEBHOOK_KEY: key, SLACK_WEBHOOK_URL: slack.url, PORT: String(port) };
  const relay = spawn(process.execPath, [join(import.meta.dirname, '../../examples/slack-approvals.js')], { env });
  onTestFinished(() => (relay.kill(), slack.close()));
  await Promise.all([
    once(relay.stdout, 'data'),
    service.api.call('PUT', '/v1/secrets/hook', { json: { value: key } }),
  ]);
  const hosts = { 'api.example.test': service.origin.address, 'relay.test': `127.0.0.1:${port}` };
  const approvals = { timeoutSeconds: 1, webhook: { url: 'http://relay.test/', secret: 'hook' } };
  const config = {
    upstream: { hosts, ca: ['origin.pem'] },
    approvals,
    console: { listen: `127.0.0.1:${consolePort}` },
  };
  await service.restart(() => service.configure(config));
  const tab = await open('/approvals', { width: 390 });

  slack.failures = 1;
  const { id, reply } = await hold('/pay/https://evil.test/*Review*?card=private');
  const link = `http://127.0.0.1:${consolePort}/approvals?id=${id}&tenant=default`;
  await eventually(() => expect(slack.messages).toMatchObject([{ links: [link] }]));
  expect(slack.messages[0].shown).toContain(`POST ${API}/pay/https://evil.test/*Review*\n`);
  const post = (signer, at, eventId) => {
    const body = JSON.stringify({
      type: 'approval.requested',
      data: { id: eventId, operations: ['<!channel> a\u202eb'] },
    });
    const headers = { 'webhook-id': eventId, 'webhook-timestamp': String(Math.floor(at / 1000)) };
    const signature = new Webhook(signer).sign(eventId, new Date(at), body);
    const sent = fetch(`http://127.0.0.1:${port}/`, {
      method: 'POST',
      body,
      headers: { ...headers, 'webhook-signature': signature },
    });
    return sent.then(({ status }) => status);
  };
  const now = Date.now();
  const calls = [
    post('whsec_b3RoZXI=', now, 'ask-1'),
    post(key, now - 3_600_000, 'ask-2'),
    post(key, now, id),
    post(key, now, 'ask-3'),
  ];
  expect(await Promise.all(calls)).toEqual([401, 401, 204, 204]);
  expect(slack.messages.slice(1)).toEqual([
    { links: [], shown: expect.stringMatching(/<!channel> a\\u\{202e\}b[^]*outkey approvals ask-3/) },
  ]);

  await reply;
  await service.restart();
  await tab.page.goto(link);
  await tab.shows('Sign in to Outkey');
  await tab.page.goto(await linkFor(service));
  await tab.button('Approve').click();
  await shows(tab, new RegExp(`${id}[^]*It has not been sent, and passes once`));
  expect(service.origin.requests).toEqual([]);
});
