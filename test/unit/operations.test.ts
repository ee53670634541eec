// Rules on what a request holds and does.
import { describe, expect, test } from 'vitest';
import { decide } from '../../broker/policy/decide.ts';
import { requestsOf } from '../../broker/policy/examples.ts';
import { explain } from '../../broker/policy/explain.ts';
import { globMatches } from '../../core/glob.ts';
import { applyOverrides, parseLayer } from '../../broker/policy/layers.ts';
import { parsePolicy } from '../../broker/policy/parse.ts';

const URL = 'https://a.test/x';
const credentials = { key: { secret: 'key', inject: 'bearer' }, other: { secret: 'other', inject: 'bearer' } };
const compile = (rules, more) => parsePolicy(JSON.stringify({ credentials, rules, ...more }), 'test.json');
const under = (policy, example) => explain(policy, requestsOf({ text: `POST ${URL}`, ...example })[0]);
const judge = (rules, example) => under(compile(rules), example);

test.each([
  ['a*', 'a', true],
  ['a*b*b', 'ab', false],
  ['*a*a', 'aa', true],
  ['ab*ba', 'aba', false],
])('the glob %s on %s is %s', (glob, text, result) => {
  expect(globMatches(glob, text)).toBe(result);
});

describe('fields', () => {
  test.each([
    [{ channel: 'C1' }, { channel: 'C1' }, 'allow'],
    [{ channel: 'C1' }, 'channel=C%31&text=hi', 'allow'],
    [{ channel: 'C1' }, {}, 'deny'],
    [{ channel: 'C1' }, { channel: 'c1' }, 'deny'],
    [{ channel: 'C1' }, { channel: 'C1', Channel: 'C2' }, 'deny'],
    [{ channel: 'C1' }, { channel: ['C1', 'C2'] }, 'deny'],
    [{ channel: 'C1' }, { channel: { id: 'C1' } }, 'deny'],
    [{ channel: 'C1' }, 'channel=C1&channel[]=C2', 'deny'],
    [{ channel: 'C1' }, 'channel=C1&channel[id]=C2', 'deny'],
    [{ channel: 'C1' }, 'channel=C1&x=;channel=C2', 'deny'],
    [{ channel: ['C1', 'C2'] }, { channel: 'C2' }, 'allow'],
    [{ model: { glob: 'gpt-*' } }, { model: 'gpt-5' }, 'allow'],
    [{ amount: { min: 1, max: 50 } }, 'amount=50', 'allow'],
    [{ amount: { max: 50 } }, { amount: 50.5 }, 'deny'],
    [{ amount: { max: 50 } }, 'amount=0x10', 'deny'],
    [{ amount: { max: 50 } }, 'amount=', 'deny'],
    [{ id: '9007199254740992' }, '{"id":9007199254740993}', 'deny'],
    [{ 'items.price': { max: 5 } }, { items: [{ price: 1 }, { price: 5 }] }, 'allow'],
    [{ 'items.price': { max: 5 } }, { items: [{ price: 1 }, {}] }, 'deny'],
    [{ 'items.price': { max: 5 } }, 'items[0][price]=1&items[1][price]=6', 'deny'],
    [{ 'tools.type': { oneOf: 'function', optional: true } }, { tools: [{}, { type: 'function' }] }, 'allow'],
    [{ 'tools.type': { not: { glob: 'web_*' }, optional: true } }, { tools: [{ type: 'Web_Search' }] }, 'deny'],
    [{ mcp_servers: { present: false } }, { mcp_servers: null }, 'allow'],
    [{ mcp_servers: { present: false } }, { mcpServers: [{}] }, 'deny'],
  ])('allowing %j, %j gets %s', (body, sent, verdict) => {
    expect(judge([{ allow: URL, body }], { body: sent }).verdict).toBe(verdict);
  });

  test.each([
    [{ role: 'admin' }, { ROLE: ' Admin' }, 'deny'],
    [{ role: 'admin' }, { role: ['user', 'admin'] }, 'deny'],
    [{ role: 'admin' }, { role: 'user' }, 'allow'],
    [{ role: 'admin' }, {}, 'allow'],
    [{ amount: { min: 100 } }, 'amount=1e9', 'deny'],
    [{ amount: { min: 100 } }, 'amount=99', 'allow'],
    [{ id: 7 }, 'id=007', 'deny'],
    [{ channel: { not: 'C1' } }, { channel: 'c1' }, 'deny'],
    [{ tools: { present: true } }, { tools: [{}] }, 'deny'],
  ])('denying %j, %j gets %s', (body, sent, verdict) => {
    expect(judge([{ allow: URL }, { deny: URL, body }], { body: sent }).verdict).toBe(verdict);
  });

  test('a refusal names the field where the request has it', () => {
    const rules = [{ allow: `${URL}?channel=C1` }, { allow: URL, body: { channel: 'C1' } }];
    for (const each of [rules, rules.toReversed()])
      expect(judge(each, { body: { channel: 'C2' } }).reason).toContain('"channel" in the body');
  });

  test('a value in the query cannot contradict one in the body, nor the reverse', () => {
    const inBody = [{ allow: URL, body: { channel: 'C1' } }];
    expect(judge(inBody, { text: `POST ${URL}?channel=C2`, body: { channel: 'C1' } }).reason).toContain(
      'but for "channel" in the body',
    );
    const inQuery = [{ allow: `${URL}?channel=C1` }];
    expect(judge(inQuery, { text: `POST ${URL}?channel=C1&more=1` }).verdict).toBe('allow');
    expect(judge(inQuery, { text: `POST ${URL}?channel=C1`, body: 'channel=C2' }).verdict).toBe('deny');
  });

  test('headers are found under any spelling', () => {
    const rules = [{ allow: URL, headers: { 'Stripe-Account': { present: false } } }];
    expect([{}, { stripe_account: 'a' }].map((headers) => judge(rules, { headers }).verdict)).toEqual([
      'allow',
      'deny',
    ]);
  });

  test.each([
    ['{"a":1,"\\u0061":2}', {}, 'duplicate JSON keys'],
    ['{"a":1', {}, 'plain JSON'],
    ['a=1&%5Fmethod=DELETE', {}, 'no _method field'],
    ['['.repeat(100_000) + ']'.repeat(100_000), {}, 'deeply nested'],
    ['{"a":1}', { 'content-type': 'application/x-www-form-urlencoded' }, 'Content-Type that says so'],
    ['{"a":1}', { 'content-type': 'text/plain' }, 'Content-Type that says so'],
    ['{"a":1}', { 'content-type': 'application/json; charset=utf-16' }, 'be UTF-8'],
    ['{"a":1}', { 'content-encoding': 'gzip' }, 'not be compressed'],
  ])('P6: unreadable body %# is refused with the reason', (body, headers, reason) => {
    expect(judge([{ allow: URL }, { deny: URL, body: { a: 2 } }], { body, headers }).reason).toContain(reason);
  });
});

describe('GraphQL', () => {
  const rules = [{ allow: URL, graphql: ['query', 'mutation addStar'] }];

  test.each([
    ['{ viewer { login } }', 'allow'],
    ['mutation { deleteRepo: addStar { id } }', 'allow'],
    ['# query\nmutation { deleteRepo }', 'deny'],
    ['mutation { addStar: deleteRepo }', 'deny'],
    ['mutation { addStar ...A } fragment A on M { ...A ... on M { deleteRepo } }', 'deny'],
    ['query A { viewer } mutation B { deleteRepo }', 'deny'],
    ['subscription { events }', 'deny'],
    ['mutation { ...Missing }', 'deny'],
    ['{', 'deny'],
  ])('P2: %j gets %s', (query, verdict) => {
    expect(judge(rules, { body: { query, operationName: 'A' } }).verdict).toBe(verdict);
  });

  test.each([
    { body: [{ query: '{ a }' }, { query: 'mutation { b }' }] },
    { body: { query: '{ a }', Query: 'mutation { b }' } },
    { body: { query: '{ a }', documentId: 'stored' } },
    { body: { extensions: { persistedQuery: {} } } },
    { text: `POST ${URL}?query=mutation{b}`, body: { query: '{ a }' } },
    { body: 'mutation { b }', headers: { 'content-type': 'application/graphql' } },
    { text: `GET ${URL}?query={a}`, headers: { 'sec-websocket-key': 'x' } },
  ])('nothing hides in %j', (example) => {
    expect(judge(rules, example).verdict).toBe('deny');
  });

  test('an operation that is allowed without the credential cannot ride with one that has it', () => {
    const mixed = [
      { allow: URL, graphql: 'query', credential: 'key' },
      { allow: URL, graphql: 'mutation' },
    ];
    expect(judge(mixed, { body: { query: 'mutation { b }' } })).toMatchObject({ verdict: 'allow', credential: null });
    expect(judge(mixed, { body: { query: 'query A { a } mutation B { b }' } }).verdict).toBe('deny');
  });
});

describe('git', () => {
  const REPO = 'https://a.test/acme/app';
  const rules = [
    { allow: REPO, git: ['fetch', 'push agent/*'] },
    { deny: REPO, git: 'delete agent/keep' },
    { ask: REPO, git: 'push refs/tags/*' },
  ];

  test.each([
    [REPO, 'fetch', 'allow'],
    [`${REPO}.git`, 'push agent/a/b', 'allow'],
    [REPO, 'delete agent/a', 'allow'],
    [REPO, 'delete agent/keep', 'deny'],
    [REPO, 'push main', 'deny'],
    [REPO, 'push agent/../main', 'deny'],
    [REPO, 'push refs/tags/v1', 'ask'],
    [`${REPO}2`, 'fetch', 'deny'],
  ])('%s %s gets %s', (text, git, verdict) => {
    expect(judge(rules, { text, git }).verdict).toBe(verdict);
  });

  test('a denial holds under a broad allow, in any spelling, and fetch and push may have different keys', () => {
    const broad = [{ allow: 'https://a.test/**' }, { deny: REPO, git: 'push main' }];
    expect(judge(broad, { text: 'https://a.test/ACME/app.git', git: 'push main' }).verdict).toBe('deny');
    expect(judge(broad, { text: `GET ${REPO}/info/refs?service=git-receive-pack` }).verdict).toBe('allow');
    const split = [
      { allow: REPO, git: 'fetch', credential: 'key' },
      { allow: REPO, git: 'push', credential: 'other' },
    ];
    expect(judge(split, { text: `GET ${REPO}/info/refs?service=git-receive-pack` }).credential).toBe('other');
  });

  test.each([
    [`GET ${REPO}/info/refs?service=git-upload-pack`, 'allow'],
    [`POST ${REPO}/git-upload-pack`, 'allow'],
    ['GET https://a.test/api/keys?service=git-upload-pack', 'deny'],
    ['POST https://a.test/api/keys?service=git-receive-pack', 'deny'],
    ['POST https://a.test/api/info/refs?service=git-upload-pack', 'deny'],
    ['POST https://a.test/api/keys%3F/git-upload-pack', 'deny'],
  ])('under a rule for all repositories, %s gets %s', (text, verdict) => {
    expect(judge([{ allow: 'https://a.test/**', git: ['fetch', 'push'] }], { text }).verdict).toBe(verdict);
  });
});

describe('MCP', () => {
  const rules = [
    { allow: URL, mcp: 'search_*' },
    { allow: URL, mcp: 'send', arguments: { to: { glob: '*@a.test' } } },
  ];
  const call = (name, args) => ({ jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name, arguments: args } });

  test.each([
    [{ jsonrpc: '2.0', id: 1, method: 'initialize' }, 'allow'],
    [{ jsonrpc: '2.0', id: 1, method: 'resources/read' }, 'deny'],
    [call('search_docs'), 'allow'],
    [call('send', { to: 'ann@a.test' }), 'allow'],
    [call('send', { to: ['ann@a.test', 'eve@b.test'] }), 'deny'],
    [[call('search_docs'), call('drop')], 'deny'],
    [{ ...call('drop'), method: 'subscriptions/listen' }, 'allow'],
    [{ ...call('drop'), method: 'ping', Method: 'tools/call' }, 'deny'],
    [{ ...call('search_docs'), params: { name: 'search_docs', NAME: 'drop' } }, 'deny'],
  ])('%j gets %s', (body, verdict) => {
    expect(judge(rules, { body }).verdict).toBe(verdict);
  });

  test('a tool may have a slash in its name', () => {
    expect(judge([{ allow: URL }, { deny: URL, mcp: 'db/drop' }], { body: call('db/drop') }).verdict).toBe('deny');
    expect(judge([{ allow: URL, mcp: 'resources/*' }], { body: call('resources/drop') }).verdict).toBe('deny');
  });
});

describe('AWS', () => {
  const STS = 'https://sts.amazonaws.com';
  const S3 = 'https://bucket.s3.eu-west-1.amazonaws.com';
  const rules = [
    { allow: `${STS}/**`, aws: 'sts:Get*' },
    { allow: `${S3}/**`, aws: ['s3:GetObject', 's3:ListBucket', 's3:PutObject'] },
  ];

  test.each([
    [{ text: `POST ${STS}/`, body: 'Action=GetCallerIdentity' }, 'aws GetCallerIdentity', 'allow'],
    [{ text: `POST ${STS}/?Action=GetX`, body: 'Action=AssumeRole' }, 'aws GetX,aws AssumeRole', 'deny'],
    [
      { text: `POST ${STS}/`, body: {}, headers: { 'x-amz-target': 'Service_1.DeleteTable' } },
      'aws DeleteTable',
      'deny',
    ],
    [
      {
        text: `POST ${STS}/`,
        body: 'Action=Drop',
        headers: { 'x-amz-target': 'S.GetX', 'content-type': 'text/plain' },
      },
      undefined,
      'deny',
    ],
    [{ text: `DELETE ${STS}/things/1?Action=GetX` }, undefined, 'deny'],
    [{ text: `GET ${S3}/?list-type=2&prefix=a` }, 's3 ListBucket', 'allow'],
    [{ text: `POST ${S3}/a?uploadId=1` }, 's3 PutObject', 'allow'],
    [{ text: `PUT ${S3}/a?acl` }, 's3 PutObjectAcl', 'deny'],
    [{ text: `PUT ${S3}/a`, headers: { 'x-amz-copy-source': 'b/c' } }, 's3 PutObject,s3 CopyObject', 'deny'],
    [{ text: `DELETE ${S3}/a?Action=GetObject` }, 's3 DeleteObjectOther,s3 DeleteObject', 'deny'],
    [{ text: `PUT ${S3}/a?X-Amz-Copy-Source=b/c` }, 's3 PutObject,s3 CopyObject', 'deny'],
    [{ text: `PUT ${S3}/a?x-amz-acl=public-read` }, 's3 PutObject,s3 PutObjectAcl', 'deny'],
    [{ text: `DELETE ${S3}/a?uploadId=` }, 's3 DeleteObject', 'deny'],
    [{ text: `PUT ${S3}/a/..` }, 's3 PutObject,s3 CreateBucket', 'deny'],
    [{ text: `POST ${S3}/?delete` }, 's3 DeleteObject', 'deny'],
  ])('%j is %s', (example, operations, verdict) => {
    const found = judge(rules, example);
    expect([found.operations?.join(), found.verdict]).toEqual([operations, verdict]);
  });
});

describe('ask', () => {
  test('beats allow in any spelling, loses to deny, and keeps the credential', () => {
    const rules = [
      { allow: 'https://a.test/**', credential: 'key' },
      { ask: `POST ${URL}/*` },
      { deny: `${URL}/never` },
    ];
    expect(judge(rules, { text: 'POST https://a.test/X/y/' })).toMatchObject({ verdict: 'ask', credential: 'key' });
    expect(judge(rules, { text: `POST ${URL}/never` }).verdict).toBe('deny');
    expect(judge(rules, { text: `GET ${URL}/y` }).verdict).toBe('allow');
  });
});

describe('layers', () => {
  const policy = compile([{ allow: 'https://a.test/**', credential: 'key' }], { passthrough: 'pinned.test' });
  const laid = (kind, layer, grants = []) =>
    applyOverrides(policy, {
      layers: [parseLayer(kind, JSON.stringify(layer), 'org.json')],
      grants,
      revoked: undefined,
    });
  const grant = (rule, expiresAt = '2999-01-01') => ({ id: 'grant-1', rule, expiresAt });

  test('guardrails deny and ask whatever the policy or a grant says, and allow nothing themselves', () => {
    const rules = [{ deny: 'https://b.test/admin' }, { ask: `DELETE ${URL}` }, { deny: 'https://pinned.test/secret' }];
    const guarded = laid('guardrails', { rules }, [grant({ allow: 'https://b.test/**' })]);
    const verdicts = [
      `POST ${URL}`,
      `DELETE ${URL}`,
      'GET https://b.test/',
      'GET https://b.test/admin',
      'GET https://pinned.test/',
    ];
    expect(verdicts.map((text) => under(guarded, { text }).verdict)).toEqual(['allow', 'ask', 'allow', 'deny', 'deny']);
    expect(under(guarded, { text: `DELETE ${URL}` })).toMatchObject({ from: 'guardrails', credential: 'key' });
  });

  test('a layer with allow rules is a ceiling', () => {
    const narrowed = laid('narrowing', { rules: [{ allow: `GET ${URL}` }, { allow: 'https://b.test/**' }] });
    const requests = [`GET ${URL}`, `POST ${URL}`, 'GET https://b.test/', 'GET https://pinned.test/'];
    expect(requests.map((text) => under(narrowed, { text }).verdict)).toEqual(['allow', 'deny', 'deny', 'deny']);
    expect(under(narrowed, {}).reason).toContain('No rule of the narrowing "org"');
    expect(() => laid('narrowing', { credentials, rules: [{ allow: URL, credential: 'key' }] })).toThrow(
      'can only take away',
    );
  });

  test("a limit on a layer's preset holds", () => {
    const text = 'GET https://api.openai.com/v1/models';
    const use = [{ preset: 'openai', secret: 'key', rate: '5/minute' }];
    const layers = [parseLayer('guardrails', JSON.stringify({ use }), 'org.json')];
    const { limits } = decide({ ...compile([{ allow: text }]), layers }, requestsOf({ text })[0]);
    expect(limits).toMatchObject([{ count: 5 }]);
    const limited = { key: { ...credentials.key, rate: '5/minute' } };
    expect(() => laid('guardrails', { credentials: limited })).toThrow('would count nothing');
  });

  test('no question turns a token request that the broker answers into one that leaves', () => {
    const mint = { oauth2: { tokenUrl: URL, clientId: 'agent' } };
    const minting = compile([{ ask: URL }], { credentials: { key: { secret: 'key', mint } } });
    const layers = [parseLayer('narrowing', JSON.stringify({ rules: [{ ask: URL }] }), 'org.json')];
    const { verdict, rule } = decide({ ...minting, layers }, requestsOf({ text: `POST ${URL}` })[0]);
    expect([verdict, rule.answers?.name]).toEqual(['allow', 'key']);
  });

  test('a grant that has expired, or would send a key somewhere new, gives nothing', () => {
    const grants = [
      grant({ allow: 'https://b.test/' }, '2001-01-01'),
      grant({ allow: 'https://b.test/', credential: 'key' }),
    ];
    expect(under(laid('guardrails', {}, grants), { text: 'GET https://b.test/' }).verdict).toBe('deny');
  });
});

test.each([
  [{ body: {} }, 'must test from 1'],
  [{ body: null }, 'is missing'],
  [{ body: { a: null } }, 'must be text'],
  [{ body: { a: 1.1 } }, 'more than one way'],
  [{ body: { a: { b: 1 } } }, 'The key "b" is unknown'],
  [{ body: { a: { optional: true } } }, 'tests nothing'],
  [{ git: [] }, 'is not valid'],
  [{ git: null }, 'is missing'],
  [{ git: 'pull' }, 'not a git operation'],
  [{ arguments: { a: 1 } }, 'Only an MCP tool'],
  [{ mcp: 'resources/read', arguments: { uri: 'a' } }, 'Only an MCP tool'],
  [{ rate: 60 }, 'a number of requests and a period'],
  [{ rate: '5/ms' }, 'a number of requests and a period'],
])('%j does not load', (keys, message) => {
  expect(() => compile([{ allow: URL, ...keys }])).toThrow(message);
});
