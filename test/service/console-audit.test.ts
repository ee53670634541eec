// The Audit and Secrets pages say what happened, and what the commands say.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { fileOf } from '../../broker/audit/files.ts';
import { appendAllowed, writeChain } from '../support/audit-records.ts';
import { useConsole } from '../support/console.ts';
import { eventually } from '../support/eventually.ts';
import { CLI, finish } from '../support/home.ts';

const API = 'https://api.example.test';
const MARKUP = '<img/src=x/onerror=alert(1)>';
const { service, open } = useConsole();

const rowsOf = (tab) => tab.page.getByRole('table', { name: 'Entries' }).locator('tbody tr');
const lists = (tab, parts) =>
  eventually(async () =>
    expect(await rowsOf(tab).allInnerTexts()).toEqual(parts.map((part) => expect.stringMatching(part))),
  );
const totalsOf = async (tab) => (await tab.region('Traffic').locator('dl').innerText()).replaceAll('\n', ' ');
const setSecret = (path, json = {}) =>
  service.api.call('PUT', `/v1${path}`, { json: { value: `made-up-${randomUUID()}`, ...json } });

test('changes are counted apart from writes that failed, and a counted refusal counts', async () => {
  const task = { sandbox: 'sb-000000000000000a', subject: 'ada' };
  const path = '/repos/acme/billing/pulls/1234/reviews';
  await writeChain(service.home, (writer) => {
    const send = (facts, end = {}) =>
      appendAllowed(writer, task, { secret: 'api-key', secretVersion: 1, ...facts }, end);
    const append = (event) =>
      writer.append({ tenant: 'default', vmm: 'fake', ...task }, { requestId: randomUUID(), ...event });
    append({ type: 'act', kind: 'lifecycle', action: 'sandbox.create', actor: 'local:ada', name: 'fix-login' });
    send({ path: '/messages', effect: 'read' }, { model: 'large', inputTokens: 1200, outputTokens: 34 });
    send({ path: '/push', operations: ['git push refs/heads/fix'] });
    send({ path: '/chat', fields: { channel: MARKUP } });
    send({ path, taints: ['private'], findings: ['misplaced_placeholder'] }, { findings: ['echoed_secret'] });
    send({ path: '/invalid' }, { status: 422 });
    send({ path: '/unsent' }, { status: 502, error: 'upstream_certificate', reason: 'Nothing was sent.' });
    send({ path: '/cut' }, { status: 502, error: 'upstream_failed', reason: 'It may have acted.' });
    append({ type: 'suppressed', verdict: 'deny', counts: { no_matching_rule: 10_000, dns_query: 5 } });
  });
  const tab = await open(`/audit?sandbox=fix-login`);
  await tab.shows('10,000 refusals and 5 lookups');
  await tab.shows('1,200 in, 34 out', tab.region('Tokens by model'));
  await tab.shows('fix-login', tab.region('Tokens by task'));
  await tab.shows('ada', tab.region('Tokens by subject'));
  expect(await totalsOf(tab)).toContain('Denied 10,000 Changes 3 Possible changes 1 Failed writes 2');
  expect(await service.cli(['audit', 'summary', '--sandbox', 'fix-login'])).toContain(
    '10000 denied.\nWrites: 3 succeeded, 2 failed, 1 unknown.',
  );
  const link = tab.link(`POST api.example.test${path}`);
  expect(await link.evaluate((at) => [at.scrollWidth - at.clientWidth, at.scrollHeight - at.clientHeight])).toEqual([
    0, 0,
  ]);
  const idCell = rowsOf(tab).first().locator('.sandbox');
  expect(await idCell.evaluate((at) => at.scrollWidth - at.clientWidth)).toBe(0);
  expect(
    await idCell
      .locator('bdo')
      .first()
      .evaluate((at) => at.getClientRects().length),
  ).toBe(1);
  await tab.check('audit');

  await tab.link('What failed?').press('Enter');
  await lists(tab, [/not sent[^]*\/unsent/, /rejected[^]*\/invalid/]);
  await tab.link('What changed?').press('Enter');
  await lists(tab, [/unsure[^]*\/cut/, '/reviews', `channel="<img`, 'git push']);
  await tab.link('POST api.example.test/cut').press('ArrowDown');
  await tab.page.keyboard.press('Enter');
  await tab.shows('private', tab.page.getByRole('dialog'));
  await tab.check('audit-entry');
  expect(await tab.page.locator('main img').count()).toBe(0);
});

test('pages turn to their top and have no dead end, and a breakdown gives its true count', async () => {
  const sandbox = 'sb-00000000000b';
  await writeChain(service.home, (writer) => {
    for (let at = 0; at < 150; at++)
      appendAllowed(writer, { sandbox }, { host: `h${at % 125}.test`, path: `/${at}` }, {});
  });
  const tab = await open(`/audit?sandbox=${sandbox}&since=${encodeURIComponent('2026-03-01T12:00:00+02:00')}`);
  expect(await tab.page.getByLabel('Time', { exact: true }).innerText()).toContain('2026-03-01 10:00:00 to now');
  await tab.button('120 more', tab.region('Which hosts?')).click();
  await tab.shows('75 more are not listed');
  expect(await service.cli(['audit', 'summary', '--sandbox', sandbox])).toContain('… and 115 more.');

  for (const first of ['POST h99.test/99', 'POST h49.test/49']) {
    await tab.link('Older').press('Enter');
    await eventually(async () => expect(Math.abs((await tab.link(first).boundingBox()).y)).toBeLessThan(100));
    await tab.page.keyboard.press('Tab');
    expect(await tab.page.locator(':focus').innerText()).toBe(first);
  }
  expect([await rowsOf(tab).count(), await tab.link('Older').count()]).toEqual([50, 0]);
});

test('an open entry follows its request to the end, and Back does not open it again', async () => {
  const id = await service.create();
  const { handler } = service.origin;
  onTestFinished(() => void (service.origin.handler = handler));
  const held = new Promise((resolve) => (service.origin.handler = (_, response) => resolve(response)));
  const sent = service.fetchAs(id, `${API}/v1/slow`);
  const response = await held;
  const tab = await open(`/audit?sandbox=${id}`);
  await lists(tab, ['no end yet']);
  await tab.link('GET api.example.test/v1/slow').click();
  await tab.shows('It is under way');
  response.writeHead(404).end();
  await sent;
  await tab.refresh();
  await tab.shows('the origin rejected it');
  await tab.page.keyboard.press('Escape');
  await lists(tab, ['rejected']);
  await tab.page.goBack();
  expect([tab.page.url().includes('entry='), await tab.page.getByRole('dialog').count()]).toEqual([false, 0]);
});

test('the page tells a wrong name, a broken line and a lost reply from an empty log, as the commands do', async () => {
  const sandbox = 'sb-00000000000c';
  const chain = await writeChain(service.home, (writer) => {
    for (const path of ['/broken', '/whole']) appendAllowed(writer, { sandbox }, { path }, {});
  });
  const tab = await open('/audit?secret=api');
  await tab.shows('It never mentions "api". The nearest is "api-key".');
  await tab.page.goto(new URL('/audit?sandbox=sb-0000000000ff', tab.page.url()).href);
  await tab.shows('No such sandbox in the log');
  const { token } = await service.api.call('POST', '/v1/tokens', { json: { name: 'eye', role: 'auditor' } });
  const env = { ...service.home.env, OUTKEY_URL: service.url, OUTKEY_TOKEN: token };
  const remote = (...args) => finish(spawn(process.execPath, [CLI, 'audit', ...args], { env }));
  expect(await remote('export', '--secret', 'api')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('"api-key"'),
  });

  const file = fileOf(service.home.audit, chain);
  writeFileSync(file, readFileSync(file, 'utf8').replace('{', '['));
  onTestFinished(() => rmSync(file));
  await tab.page.getByLabel('Sandbox', { exact: true }).fill(sandbox);
  await tab.page.keyboard.press('Enter');
  await tab.shows('The lists and counts are incomplete.');
  await lists(tab, ['/whole']);
  expect(await remote('query')).toMatchObject({ code: 1, stderr: expect.stringContaining('incomplete') });

  await tab.dropCalls(/^GET \/v1\/audit/);
  await eventually(() => tab.refresh().then(async () => expect(await tab.page.locator('.stale').count()).toBe(3)));
  await tab.shows('Out of date');
  await tab.check('audit-stale');
});

test("a secret's last use is one that was sent, with this value, and not a namesake's", async () => {
  for (const owner of ['', '/subjects/ada', '/subjects/bob']) await setSecret(`${owner}/secrets/mail`);
  await writeChain(service.home, (writer) => {
    const send = (subject, facts, end = {}) =>
      appendAllowed(
        writer,
        { sandbox: 'sb-00000000000d', subject },
        { secret: 'mail', secretVersion: 1, ...facts },
        end,
      );
    send('bob', { host: 'shared.test' });
    send('ada', { host: 'own.test', subjectSecret: 'mail' });
    send(undefined, { host: 'unsent.test' }, { status: 502, error: 'upstream_certificate' });
  });
  const tab = await open('/secrets');
  const shared = tab.row('mail').filter({ hasText: 'Shared' });
  await tab.shows('shared.test', shared);
  await tab.shows('own.test', tab.row('ada'));
  await tab.shows('Not in the log', tab.row('bob'));
  const { secrets } = await service.api.call('GET', '/v1/audit/summary?secret=mail&shared=true');
  expect(secrets).toMatchObject([{ name: 'mail', requests: 1 }]);

  await service.api.call('DELETE', '/v1/secrets/mail');
  await setSecret('/secrets/mail', { hosts: ['sealed.test'] });
  // Nothing prompts the page here, so that the test sees it ask again by itself.
  await tab.page.getByText('Not since it was set').waitFor({ timeout: 25_000 });
  expect(await shared.innerText()).not.toContain('shared.test');
  await tab.check('secrets');

  await tab.link('Where it was used', shared).press('Enter');
  await lists(tab, [/not sent[^]*unsent.test/, 'shared.test']);
  await tab.link('Who did what?').click();
  await lists(tab, ['secret.set', 'secret.remove', 'secret.set']);
});

test("a secret's refusals are found by its name, and a subject's use is its own", async () => {
  const credentials = {
    sealed: { secret: 'sealed', inject: 'bearer' },
    own: { secret: 'drive', perSubject: true, inject: 'bearer', budget: '1/day' },
  };
  const rules = Object.keys(credentials).map((name) => ({ allow: `GET ${API}/${name}`, credential: name }));
  await setSecret('/secrets/sealed');
  for (const owner of ['', '/subjects/cy']) await setSecret(`${owner}/secrets/drive`);
  await service.api.call('POST', '/v1/policies', {
    json: { text: JSON.stringify({ name: 'keys', credentials, rules }) },
  });
  const id = await service.create({ policy: 'keys', subject: 'cy' });
  // A sandbox cannot be made under a policy that breaks a seal, so the seal comes after it.
  await setSecret('/secrets/sealed', { hosts: ['elsewhere.test'] });
  const statuses = [];
  for (const path of ['sealed', 'own', 'own']) statuses.push((await service.fetchAs(id, `${API}/${path}`)).status);
  expect(statuses).toEqual([403, 200, 429]);

  const found = async (query) =>
    (await service.api.call('GET', `/v1/audit?${query}`)).entries.map(({ status }) => status);
  expect(await found('secret=drive&verdict=deny')).toEqual([429]);
  expect(await found('secret=drive&shared=false&subject=cy')).toEqual([429, 200]);
  expect(await found('secret=drive&shared=true')).toEqual([]);
  const tab = await open('/audit?secret=sealed&verdict=deny');
  await lists(tab, [/sealed to other hosts[^]*not sent/]);
});
