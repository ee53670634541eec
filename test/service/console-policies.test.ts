// The Policies page shows what is in force and answers for what is on screen, and a refusal leads to a decision.
import { stringify } from 'yaml';
import { afterEach, expect, test } from 'vitest';
import { useConsole } from '../support/console.ts';
import { postJson } from '../support/traffic.ts';

const API = 'https://api.example.test';
const { service, open } = useConsole();
const RULES = [
  { allow: `GET ${API}/account`, headers: { 'x-account': 'acct_1' } },
  { allow: `GET,DELETE ${API}/items`, credential: 'api', budget: '2/day' },
  { allow: `${API}/app`, git: 'push dev' },
  { allow: `POST ${API}/search`, effect: 'read', record: 'q', taint: 'untrusted' },
  { deny: `POST ${API}/search`, whenTainted: 'private' },
  { allow: `GET ${API}/mail`, taint: 'private' },
];

function apply(rules = RULES) {
  const credentials = { api: { secret: 'api-key', inject: 'bearer' } };
  const use = [{ preset: 'github@2', secret: 'api-key', repos: ['acme/app'] }];
  return service.api.call('POST', '/v1/policies', {
    json: { text: stringify({ version: 1, name: 'coder', use, credentials, rules }) },
  });
}
const guard = (rules) =>
  service.api.call('PUT', '/v1/guardrails', { json: { text: stringify({ version: 1, name: 'company', rules }) } });
const unguard = () => service.api.call('DELETE', '/v1/guardrails');
afterEach(unguard);

test('the page shows the rules in force and what is used, and explains as the broker judges', async () => {
  await Promise.all([apply(), guard([{ deny: `DELETE ${API}/**`, id: 'no-deletions' }])]);
  const id = await service.create({ policy: 'coder' });
  const json = { rule: { allow: `POST ${API}/jobs` }, seconds: 600, reason: 'Ticket \u202e812' };
  const grant = await service.api.call('POST', `/v1/sandboxes/${id}/grants`, { json });
  for (const _ of [1, 2]) await service.fetchAs(id, `${API}/items`);
  const tab = await open('/policies?name=coder');
  const { rules } = await service.api.call('GET', '/v1/policies/coder');
  await tab.comesToShow(
    `${rules.length} rules, of which ${rules.length - RULES.length} come from presets`,
    tab.region('Rules'),
  );
  expect(await tab.region('Rules').getByRole('listitem').count()).toBe(rules.length);
  await tab.comesToShow('no-deletions', tab.region('Guardrails'));
  await tab.comesToShow('Ticket \\u{202e}812', tab.region('Grants'));
  await tab.comesToShow(/2 of 2 requests\s+spent/, tab.region('Rates and budgets'));

  const form = tab.page.getByRole('form', { name: 'Explain a request' });
  async function explain(method, path, expected, fields = {}) {
    await form.getByLabel('Method').selectOption(method);
    for (const [label, value] of Object.entries(fields)) await form.getByRole('textbox', { name: label }).fill(value);
    await form.getByLabel('URL').fill(API + path);
    await tab.page.keyboard.press('Enter');
    await tab.comesToShow(expected, form.getByRole('status'));
  }
  await form.getByText('Headers, body and taints').click();
  await explain('GET', '/account', /^Verdict\s+allow/, { Headers: 'x-account: acct_1' });
  await explain('GET', '/account', /^Verdict\s+deny/, { Headers: 'x-account: evil\nx-account: acct_1' });
  await explain('DELETE', '/items', /deny[^]*no-deletions[^]*of the guardrails/, { Headers: '' });
  await explain('WebSocket', '/items', /deny[^]*websocket: true/);
  await explain('git', '/app', /^Verdict\s+allow[^]*git push refs\/heads\/dev/, { 'Git operation': 'push dev' });
  await explain('POST', '/search', /^Verdict\s+deny/, { Taints: 'private' });
  await explain('POST', '/search', /allow[^]*untrusted[^]*private: deny[^]*read[^]*q=tea/, {
    Taints: '',
    Body: '{"q":"tea"}',
  });
  await tab.check('policies');
  await form.getByLabel('Method').selectOption('PostgreSQL');
  await form.getByLabel('URL').fill('postgres://db.example.test/app');
  await tab.page.keyboard.press('Enter');
  await tab.comesToShow(/^Verdict\s+deny[^]*postgres:/, form.getByRole('status'));

  await tab.button(`Withdraw ${grant.id}`).press('Enter');
  await tab.comesToShow('No sandbox of this policy has one', tab.region('Grants'));
});

test('an answer belongs to the form and the policy that are on screen, and the form is kept', async () => {
  await Promise.all([apply(), guard([{ deny: `DELETE ${API}/**` }])]);
  const tab = await open(`/policies?name=coder&method=DELETE&url=${API}/other`);
  const form = tab.page.getByRole('form', { name: 'Explain a request' });
  const [url, status] = [form.getByLabel('URL'), form.getByRole('status')];
  const release = await tab.holdReplies(/explain$/);
  await url.press('Enter');
  await tab.shows('Judging…');
  await url.fill(`${API}/items`);
  release();
  await tab.page.waitForResponse(/in-force$/);
  expect(await status.innerText()).toBe('');

  await tab.loseReplies(/explain$/, 1);
  await url.press('Enter');
  await tab.shows('The daemon did not answer.', form);
  await tab.button('Try again').click();
  await tab.comesToShow(/^Verdict\s+deny/, status);
  await unguard();
  await tab.comesToShow(/^Verdict\s+allow/, status);
  await apply([{ allow: `GET ${API}/new`, id: 'moves-the-rest' }, ...RULES]);
  await tab.comesToShow('moves-the-rest', tab.region('File'));
  await tab.shows(`GET,DELETE ${API}/items`, tab.region('File').locator('[aria-current=true]'));
  expect(await url.inputValue()).toBe(`${API}/items`);
});

test('a refusal offers a rule to copy, and one grant is made although its reply is lost', async () => {
  await apply();
  const id = await service.create({ policy: 'coder' });
  const pay = () => service.fetchAs(id, `${API}/pay`, postJson({ amount: 5 }));
  const tab = await open(`/audit?entry=${JSON.parse((await pay()).body).requestId}`);
  const box = tab.region('What would allow it');
  await box.getByLabel('With the secret api-key').check();
  await tab.comesToShow(/any query, headers and body[^]*sent with the secret api-key/, box);
  await tab.page.context().grantPermissions(['clipboard-read', 'clipboard-write']);
  await tab.button('Copy the rule').click();
  await tab.shows('Copied.');
  expect(await tab.page.evaluate(() => navigator.clipboard.readText())).toBe(
    `- allow: POST ${API}/pay\n  credential: api\n`,
  );
  await tab.check('suggestion');

  await guard([{ deny: `${API}/pay`, id: 'frozen' }]);
  await tab.comesToShow('No grant can help. The rule "frozen" of the guardrails', box);
  expect(await tab.button('Grant').count()).toBe(0);
  await unguard();
  await tab.comesToShow('No rule allows', box);
  await box.getByLabel('With the secret api-key').check();
  await tab.loseReplies(/^POST .*grants$/, 1);
  await box.getByLabel('Reason').fill('Ticket 812');
  await tab.page.keyboard.press('Enter');
  await tab.comesToShow(/Granted as grant-[^]*now allows this request/, box);
  const { grants } = await service.api.call('GET', `/v1/sandboxes/${id}/grants`);
  expect(grants).toMatchObject([{ actor: 'console:ada', reason: 'Ticket 812', rule: { credential: 'api' } }]);
  expect((await pay()).status).toBe(200);
});
