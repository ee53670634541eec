// The broker, the API and the command line give one answer about a policy in force.
import { stringify } from 'yaml';
import { expect, test } from 'vitest';
import { modelVendor, USED } from '../support/model-vendors.ts';
import { API } from '../support/subjects.ts';
import { addTeam } from '../support/teams.ts';
import { postJson, useTraffic } from '../support/traffic.ts';

const MESSAGES = 'https://api.anthropic.com/v1/messages';
const service = useTraffic({ hosts: ['api.anthropic.com'] });
const guard = (rules) => service.owner.guardrails.set(stringify({ version: 1, name: 'company', rules }));

test('explain gives one answer by the route, by the command and in the broker', async () => {
  await service.apply({
    name: 'mixed',
    rules: [
      { allow: `GET ${API}/account`, headers: { 'x-account': 'acct_1' } },
      { allow: `GET,DELETE ${API}/items` },
      { allow: `${API}/app`, git: 'push dev', headers: { 'x-team': 'a' } },
      { allow: `POST ${API}/search`, effect: 'read', record: 'q', taint: 'untrusted' },
      { deny: `POST ${API}/search`, whenTainted: 'private' },
      { allow: `GET ${API}/mail`, taint: 'private' },
    ],
  });
  await guard([{ deny: `DELETE ${API}/**` }]);
  const body = '{"q":"Zürich"}';
  const cases = [
    [
      'deny',
      { method: 'GET', url: `${API}/account`, headers: { 'x-account': ['evil', 'acct_1'] } },
      ['-H', 'x-account: evil', '-H', 'x-account: acct_1'],
    ],
    ['deny', { method: 'DELETE', url: `${API}/items` }, []],
    ['deny', { method: 'GET', url: `${API}/items`, websocket: true }, ['--websocket']],
    [
      'allow',
      { url: `${API}/app/`, git: 'push dev', headers: { 'x-team': 'a' } },
      ['--git', 'push dev', '-H', 'x-team: a'],
    ],
    ['deny', { method: 'POST', url: `${API}/search`, whenTainted: ['private'] }, ['--tainted', 'private']],
    ['allow', { method: 'POST', url: `${API}/search`, body }, ['--body', service.home.write('body.json', body)]],
  ];
  const answers = await Promise.all(
    cases.map(async ([verdict, example, flags]) => {
      const words = [example.method, example.url].filter(Boolean);
      const printed = JSON.parse(await service.cli(['policy', 'explain', 'mixed', ...words, ...flags, '--json']));
      expect(await service.owner.policies.explain('mixed', example)).toEqual({ ...printed, verdict });
      expect(printed.verdict).toBe(verdict);
      return printed;
    }),
  );
  expect(answers.at(-1)).toMatchObject({ fields: { q: 'Zürich' }, whenTainted: [{ verdict: 'deny' }] });
  const id = await service.create({ policy: 'mixed' });
  for (const [, example] of cases.slice(0, 2)) expect(await service.statusOf(id, example.url, example)).toBe(403);
});

test('an answer is refused for a digest that is no longer in force', async () => {
  const { policies } = service.owner;
  const example = { method: 'GET', url: `${API}/v1/me`, digest: (await policies.inForce('agent')).digest };
  expect(await policies.explain('agent', example)).toMatchObject({ verdict: 'allow' });
  await guard([{ deny: `${API}/**` }]);
  await expect(policies.explain('agent', example)).rejects.toMatchObject({ code: 'conflict' });
});

test("a policy in force has its presets' rules, the guardrails, and only its own sandboxes' grants", async () => {
  const credentials = { api: { secret: 'api-key', inject: 'bearer' } };
  await service.apply({
    name: 'coder',
    use: [{ preset: 'pip@1', url: `${API}/simple` }],
    credentials,
    rules: [{ allow: `${API}/a`, credential: 'api' }],
  });
  await guard([{ deny: `${API}/admin` }]);
  const [parent, stranger] = await Promise.all([service.create({ policy: 'coder' }), service.create()]);
  const grant = (id, path) =>
    service.api.call('POST', `/v1/sandboxes/${id}/grants`, {
      json: { rule: { allow: API + path, credential: 'api', budget: '5/day' }, seconds: 600, reason: 'A test.' },
    });
  const [{ id }] = await Promise.all([grant(parent, '/b'), grant(stranger, '/c'), service.branch(parent)]);
  await service.remove(parent);

  const view = await service.owner.policies.inForce('coder');
  expect(view.rules.filter(({ from }) => from?.includes('pip')).length).toBeGreaterThan(0);
  expect(view).toMatchObject({
    guardrails: [{ name: 'company', rules: [{ verdict: 'deny' }] }],
    grants: [{ id, fits: true }],
  });
  expect((await service.owner.policies.limits('coder')).limits).toMatchObject([
    { count: 5, label: expect.stringContaining(id) },
  ]);
  expect(await service.cli(['policy', 'show', 'coder', '--in-force'])).toMatch(/from: .*pip[^]*\/admin[^]*grant-/);
  await service.apply({ name: 'coder' });
  expect((await service.owner.policies.inForce('coder')).grants).toMatchObject([{ id, fits: false }]);
});

test("limits show what the broker has counted, for each subject too, and the guardrails' own", async () => {
  const mail = { secret: 'mail', perSubject: true, inject: 'bearer', budget: '2/day' };
  const model = { secret: 'api-key', inject: 'bearer', tokens: '500000/day' };
  await service.apply({
    name: 'limited',
    credentials: { mail, model },
    rules: [
      { allow: `GET ${API}/mail`, credential: 'mail', rate: '10/week' },
      { allow: `POST ${MESSAGES}`, credential: 'model' },
    ],
  });
  await guard([{ allow: `${API}/**`, budget: '100/day' }, { allow: MESSAGES }]);
  const vendor = modelVendor();
  service.origin.handler = (request, response) =>
    request.url === '/mail' ? response.end('ok') : vendor(request, response);
  const statuses = [];
  for (const [subject, times] of [
    ['ada', 1],
    ['bob', 3],
  ]) {
    await service.owner.secrets.set('mail', `made-up-key-of-${subject}`, { subject });
    const id = await service.create({ policy: 'limited', subject });
    for (let sent = 0; sent < times; sent++) statuses.push(await service.statusOf(id, `${API}/mail`));
    await service.fetchAs(id, MESSAGES, postJson({ model: 'a', max_tokens: 50, messages: [] }));
  }
  expect(statuses).toEqual([200, 200, 200, 429]);

  const usesOf = async (options) =>
    (await service.owner.policies.limits('limited', options)).limits.map(({ kind, isGuardrail, counters }) =>
      [isGuardrail ? 'guardrail' : kind, ...counters.map(({ subject, used }) => `${subject ?? 'all'}=${used}`)].join(
        ' ',
      ),
    );
  await expect
    .poll(usesOf, { timeout: 60_000 })
    .toEqual([
      'budget bob=2 ada=1',
      `tokens all=${2 * (USED.inputTokens + USED.outputTokens)}`,
      'rate all=3',
      'guardrail all=3',
    ]);
  expect((await usesOf({ subject: 'eve' }))[0]).toBe('budget eve=0');
  expect(await service.cli(['policy', 'limits', 'limited'])).toMatch(/^2 of 2 +bob +20\S+ +the budget of 2\/day/m);
});

test("the owner's guardrails bind another tenant, whose admin cannot remove them", async () => {
  const admin = await (await addTeam(service, 'bound')).client('admin');
  const { id, info } = await admin.create({ policy: 'agent' });
  const status = () => service.statusOf(id, `${API}/v1/charges`, { machine: info.machine });
  expect(await status()).toBe(200);
  await guard([{ deny: `${API}/v1/charges` }]);
  await admin.cli('guardrails', '--remove');
  expect(await status()).toBe(403);
});
