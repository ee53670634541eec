// A suggested grant lets its request pass through the real broker, and none is offered where none would.
import { stringify } from 'yaml';
import { describe, expect, test } from 'vitest';
import { API } from '../support/subjects.ts';
import { postJson, useTraffic } from '../support/traffic.ts';

const service = useTraffic();
const credentials = { api: { secret: 'api-key', inject: 'bearer' } };
const READ = { allow: `GET ${API}/v1/me`, credential: 'api' };
const PAY = postJson({ amount: 500 });

const textOf = (rules) => stringify({ version: 1, name: 'layer', rules });
const grant = (id, rule) =>
  service.api.call('POST', `/v1/sandboxes/${id}/grants`, { json: { rule, seconds: 60, reason: 'A test.' } });

async function start(rules = []) {
  await service.apply({ name: 'worker', credentials, rules: [READ, ...rules] });
  return service.create({ policy: 'worker' });
}

/** Sends a request that must be refused, and gives the way to ask what would allow it. */
async function refusal(id, path, request = PAY) {
  const { body } = await service.fetchAs(id, API + path, request);
  // An MCP client gets its refusal inside a JSON-RPC error.
  const [, requestId] = /"requestId":"([^"]+)"/.exec(body);
  return Object.assign(() => service.owner.policies.suggest(requestId), { requestId });
}

function push(ref, to = '2') {
  const command = `${'1'.repeat(40)} ${to.repeat(40)} refs/heads/${ref}\n`;
  const body = `${(command.length + 4).toString(16).padStart(4, '0')}${command}0000PACK`;
  return { method: 'POST', headers: { 'content-type': 'application/x-git-receive-pack-request' }, body };
}

test('the printed grant lets that request pass with its secret, and nothing beside it', async () => {
  const id = await start([
    { allow: `POST ${API}/tip`, taint: 'paid' },
    { allow: `POST ${API}/pay`, id: 'little', body: { amount: { max: 100 } } },
  ]);
  const suggest = await refusal(id, '/pay?to=ada');
  const { offers, ...rest } = await suggest();
  expect(rest).toMatchObject({ outcome: 'offered', sandbox: id });
  expect(offers).toMatchObject([
    { rule: { allow: `POST ${API}/pay` }, secret: null, verdict: 'allow' },
    { rule: { allow: `POST ${API}/pay`, credential: 'api' }, secret: 'api-key' },
  ]);
  expect(offers[1].alsoAllows.join('\n')).toMatch(/any query, headers and body[^]*api-key[^]*"little"[^]*\(paid\)/);

  const printed = await service.cli(['policy', 'suggest', suggest.requestId]);
  const [, rule] = [...printed.matchAll(/outkey grant \S+ '(.*)' --for/g)].at(-1);
  await service.cli(['grant', id, rule, '--for', '1h', '--reason', 'A test.']);
  expect(await service.statusOf(id, `${API}/pay?to=ada`, PAY)).toBe(200);
  expect(service.origin.requests[0].headers.authorization).toBe(`Bearer ${service.secret}`);
  expect([await service.statusOf(id, `${API}/pay`), await service.statusOf(id, `${API}/pay/all`, PAY)]).toEqual([
    403, 403,
  ]);
  expect(await suggest()).toMatchObject({ outcome: 'passes', offers: [] });
});

test.each([
  {
    what: 'a push',
    rule: { allow: `${API}/app`, git: 'push dev' },
    path: '/app/git-receive-pack',
    sent: push('main'),
    offered: { allow: `${API}/app`, git: ['push refs/heads/main'] },
    also: [/deleting them/, push('main', '0')],
    other: push('release'),
  },
  {
    what: 'a mutation',
    rule: { allow: `POST ${API}/graphql`, graphql: 'mutation star' },
    path: '/graphql',
    sent: postJson({ query: 'mutation { star close(id: 1) }' }),
    offered: { allow: `POST ${API}/graphql`, graphql: ['mutation close'] },
    also: [/any arguments/, postJson({ query: 'mutation { close(id: 2) }' })],
    other: postJson({ query: 'mutation { erase }' }),
  },
  {
    what: 'a tool',
    rule: { allow: `${API}/mcp`, mcp: 'search' },
    path: '/mcp',
    sent: postJson({ jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name: 'send' } }),
    offered: { allow: `POST ${API}/mcp`, mcp: ['send'] },
    also: [
      /any arguments/,
      postJson({ jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name: 'send', arguments: { to: 'all' } } }),
    ],
    other: postJson({ jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name: 'erase' } }),
  },
])(
  'the offer for $what names it alone, and says what else passes',
  async ({ rule, path, sent, offered, also, other }) => {
    const id = await start([rule]);
    const [offer] = (await (await refusal(id, path, sent))()).offers;
    expect(offer.rule).toEqual(offered);
    expect(offer.alsoAllows[0]).toMatch(also[0]);
    await grant(id, offer.rule);
    const replies = await Promise.all([sent, also[1], other].map((each) => service.fetchAs(id, API + path, each)));
    expect(replies.map(({ body }) => body === 'ok')).toEqual([true, true, false]);
  },
);

describe('no grant is offered', () => {
  const guard = (rules) => service.owner.guardrails.set(textOf(rules));
  const narrow = (id, rules) =>
    service.api.call('POST', `/v1/sandboxes/${id}/narrow`, { json: { text: textOf(rules) } });
  const DENY = { deny: `${API}/pay` };
  const LARGE = { ...DENY, body: { amount: { min: 100 } } };

  test.each([
    { obstacle: 'deny_rule', rules: [DENY] },
    { obstacle: 'deny_rule', rules: [LARGE] },
    { obstacle: 'guardrails', before: () => guard([LARGE]) },
    { obstacle: 'guardrails', after: () => guard([DENY]) },
    // The entry blames the policy, which lacks a rule too.
    { obstacle: 'guardrails', before: () => guard([{ allow: `GET ${API}/**` }]) },
    { obstacle: 'narrowing', before: (id) => narrow(id, [{ allow: `GET ${API}/**` }]) },
    {
      obstacle: 'taint',
      rules: [
        { allow: `GET ${API}/mail`, taint: 'private' },
        { ...DENY, whenTainted: ['private'] },
      ],
      after: (id) => service.fetchAs(id, `${API}/mail`),
    },
    {
      obstacle: 'revocation',
      after: (id) => service.api.call('POST', `/v1/sandboxes/${id}/revoke`, { json: { reason: 'Lost.' } }),
    },
    {
      obstacle: 'other',
      rules: [{ allow: `POST ${API}/pay`, budget: '1/day' }],
      before: (id) => service.fetchAs(id, `${API}/pay`, PAY),
    },
    { obstacle: null, after: () => guard([LARGE]) },
    { obstacle: null, before: () => guard([{ allow: `${API}/pay`, body: { amount: { max: 100 } } }]) },
  ])('under $obstacle (case %#), where one would not work', async ({ obstacle, rules, before, after }) => {
    const id = await start(rules);
    await before?.(id);
    const suggest = await refusal(id, '/pay');
    await after?.(id);
    expect(await suggest()).toMatchObject({ outcome: obstacle ? 'blocked' : 'unknown', obstacle, offers: [] });
    await grant(id, { allow: `POST ${API}/pay` });
    expect(await service.statusOf(id, `${API}/pay`, PAY)).toBeGreaterThanOrEqual(403);
  });

  test("for a path that would be a rule's wildcard", async () => {
    expect(await (await refusal(await start(), '/**'))()).toMatchObject({ outcome: 'unknown', offers: [] });
  });
});

test('a deny rule that let the request by does not stop an offer, which says if a person must still approve', async () => {
  const id = await start([{ deny: `${API}/pay`, body: { amount: { min: 1000 } } }]);
  await service.owner.guardrails.set(textOf([{ ask: `POST ${API}/**` }]));
  expect((await (await refusal(id, '/pay'))()).offers).toMatchObject([{ verdict: 'ask' }, { verdict: 'ask' }]);
});

test('an offer to a branch that holds its writes says that a person must still approve', async () => {
  const [{ id }] = (await service.post(await start(), 'branch', { holdWrites: true })).sandboxes;
  expect((await (await refusal(id, '/pay'))()).offers).toMatchObject([{ verdict: 'ask' }, { verdict: 'ask' }]);
});

test("a removed sandbox's refusal still gives a rule that works in the policy, to those who may read policies", async () => {
  const id = await start();
  const suggest = await refusal(id, '/pay');
  await service.remove(id);
  const { sandbox, offers } = await suggest();
  expect(sandbox).toBeNull();
  await service.owner.policies.apply(`version: 1\nname: worker\nrules:\n${offers[0].yaml}`);
  expect(await service.statusOf(await service.create({ policy: 'worker' }), `${API}/pay`, PAY)).toBe(200);

  const path = `/v1/audit/entries/${suggest.requestId}/suggestion`;
  const stranger = await service.client({ role: 'admin', tenant: 'other' });
  await expect(stranger.call('GET', path)).rejects.toMatchObject({ code: 'not_found' });
});
