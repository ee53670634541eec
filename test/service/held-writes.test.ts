// Branches that try the same task do not each act on the world, and a rollback says what it could not undo.
import { beforeEach, expect, test } from 'vitest';
import { reportOn } from '../../clients/cli/agent/summary.ts';
import { packet } from '../../broker/policy/operations/git.ts';
import { appendAllowed, writeChain } from '../support/audit-records.ts';
import { API } from '../support/subjects.ts';
import { postJson, useTraffic } from '../support/traffic.ts';

const service = useTraffic({
  hosts: ['api.anthropic.com', 'slack.com', 'github.com', 'api.github.com', 'npm.example.test', 'pinned.example.test'],
});
beforeEach(() =>
  service.apply({
    name: 'worker',
    use: [
      { preset: 'anthropic@2', secret: 'api-key' },
      { preset: 'slack@2', secret: 'api-key', channels: ['C1'], post: true },
    ],
    passthrough: 'pinned.example.test',
    rules: [
      { allow: `${API}/**` },
      { allow: `POST ${API}/search`, effect: 'read' },
      { allow: `GET ${API}/mail`, taint: 'private' },
      { ask: `POST ${API}/pay` },
      { ask: `POST ${API}/share`, whenTainted: 'private' },
    ],
  }),
);

const MODEL = ['https://api.anthropic.com/v1/messages', postJson({ model: 'claude-a', max_tokens: 9 })];
const paths = () => service.origin.requests.map(({ url }) => url);

async function heldBranches(count) {
  const parent = await service.create({ policy: 'worker' });
  return (await service.cli(['branch', parent, '-n', String(count), '--hold-writes'])).split('\n');
}

test('the writes of each branch wait, and promoting one sends only its own', async () => {
  const [first, second] = await heldBranches(2);
  const orders = [first, second].map((id) =>
    service.statusOf(id, `${API}/order/${id}`, postJson({})).catch(() => 'cut'),
  );
  expect(await service.questions(2)).toMatchObject([{ isHeldWrite: true }, { isHeldWrite: true }]);
  expect(paths()).toEqual([]);

  expect(JSON.parse(await service.cli(['promote', second, '--json']))).toEqual({ approved: 1 });
  expect(await orders[1]).toBe(200);
  expect(await service.statusOf(second, `${API}/next`, postJson({}))).toBe(200);
  expect((await service.list()).map(({ holdsWrites }) => holdsWrites)).toEqual([false, true, false]);
  expect(await service.actions(second)).toContain('sandbox.promote');

  await service.remove(first);
  expect(await orders[0]).toBe('cut');
  await service.questions(0);
  expect(paths()).toEqual([`/order/${second}`, '/next']);
});

test('model calls and other reads go on', async () => {
  const [id] = await heldBranches(1);
  const reads = [
    MODEL,
    [`${API}/page`],
    [`${API}/search`, postJson({})],
    [`${API}/graphql`, postJson({ query: '{ viewer { id } }' })],
    [`${API}/app.git/git-upload-pack`, { method: 'POST', body: '0000' }],
    ['https://slack.com/api/conversations.history', postJson({ channel: 'C1' })],
  ];
  for (const [url, options] of reads) expect([url, await service.statusOf(id, url, options)]).toEqual([url, 200]);
});

test('no write passes as a read, through a branch of the branch, or unread', async () => {
  const [held] = await heldBranches(1);
  const [id] = await service.branch(held);
  const writes = [
    [`${API}/graphql`, postJson({ query: 'mutation { star }' })],
    [`${API}/thing`, { method: 'DELETE' }],
    [`${API}/search/`, postJson({})],
    ['https://slack.com/api/chat.postMessage?channel=C1&text=hi'],
  ];
  for (const [url, options] of writes) service.fetchAs(id, url, options).catch(() => {});
  await service.questions(writes.length);
  expect(await service.statusOf(id, 'https://pinned.example.test/')).toBe(403);
  expect(paths()).toEqual([]);
});

test('a promotion answers no question that a rule asks, also if a taint came meanwhile', async () => {
  const [id] = await heldBranches(1);
  service.fetchAs(id, `${API}/pay`, postJson({})).catch(() => {});
  const share = service.fetchAs(id, `${API}/share`, postJson({}));
  await service.questions(2);
  await service.fetchAs(id, `${API}/mail`);
  expect(JSON.parse((await share).body).error).toBe('policy_changed');
  expect(await service.post(id, 'promote')).toEqual({ approved: 0 });
  expect(await service.questions(1)).toMatchObject([{ url: `${API}/pay` }]);
  expect(paths()).toEqual(['/mail']);
});

test('the log’s writes, and a rollback’s, are the changes and not the model calls', async () => {
  const id = await service.create({ policy: 'worker' });
  await service.fetchAs(id, `${API}/before`, postJson({}));
  await service.post(id, 'checkpoints', { name: 'here' });
  await service.fetchAs(id, ...MODEL);
  await service.fetchAs(id, `${API}/search`, postJson({}));
  await service.fetchAs(id, 'https://slack.com/api/chat.postMessage', postJson({ channel: 'C2', text: 'refused' }));
  await service.fetchAs(id, 'https://slack.com/api/chat.postMessage', postJson({ channel: 'C1', text: 'not logged' }));
  expect(await service.entries(id, 2, '&writes=true&verdict=allow')).toMatchObject([
    { path: '/before' },
    { path: '/api/chat.postMessage', fields: { channel: 'C1' } },
  ]);
  const lines = (await service.cli(['rollback', id, 'here'])).split('\n');
  expect(lines.slice(1)).toEqual([expect.stringMatching(/ 200 +POST slack.com\/api\/chat.postMessage.*C1/)]);
});

test('a rollback lists no write that changed nothing, and an agent has called no host that it never reached', async () => {
  const id = await service.create({ policy: 'worker' });
  await service.post(id, 'checkpoints', { name: 'here' });
  await writeChain(service.home, (writer) => {
    const send = (host, end) => appendAllowed(writer, { sandbox: id }, { host }, end);
    send('down.test', { status: 502, error: 'upstream_unreachable' });
    send('invalid.test', { status: 422 });
    send('unsure.test', { status: 500 });
    send('login.test', { status: 502, error: 'login_failed' });
  });
  const { writes } = await service.post(id, 'rollback', { checkpoint: 'here' });
  expect(writes).toMatchObject([{ request: 'POST unsure.test/' }]);
  const { traffic } = await reportOn(service.api, await service.get(id), service.home.root);
  expect(traffic.called.map(({ name }) => name)).toEqual(['invalid.test', 'login.test', 'unsure.test']);
});

test('after a coding task, the writes are the push and the pull request', async () => {
  const use = [
    { preset: 'anthropic@2', secret: 'api-key' },
    { preset: 'npm', url: 'https://npm.example.test' },
    { preset: 'github@2', secret: 'api-key', repos: ['acme/app'], push: ['agent/*'], pullRequests: true },
  ];
  await service.apply({ name: 'coder', use });
  const id = await service.create({ policy: 'coder' });
  const git = (name, body) => [
    `https://github.com/acme/app.git/git-${name}`,
    { method: 'POST', headers: { 'content-type': `application/x-git-${name}-request` }, body },
  ];
  const requests = [
    git('upload-pack', '0000'),
    ['https://npm.example.test/-/npm/v1/security/advisories/bulk', postJson({})],
    MODEL,
    ['https://github.com/acme/app.git/info/refs?service=git-receive-pack'],
    git('receive-pack', `${packet(`${'1'.repeat(40)} ${'2'.repeat(40)} refs/heads/agent/fix\n`)}0000PACK`),
    ['https://api.github.com/repos/acme/app/pulls', postJson({ head: 'agent/fix', base: 'main', title: 'Fix' })],
  ];
  for (const [url, options] of requests) expect([url, await service.statusOf(id, url, options)]).toEqual([url, 200]);
  await service.entries(id, requests.length);
  expect(await service.entries(id, 2, '&writes=true')).toMatchObject([
    { operations: ['git push refs/heads/agent/fix'] },
    { fields: { head: 'agent/fix', base: 'main', title: 'Fix' } },
  ]);
});
