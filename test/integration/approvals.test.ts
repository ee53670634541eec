// Requests that wait for a person, and requests that are counted.
import { createHmac } from 'node:crypto';
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { listenTo, setSecret, startBroker } from '../support/broker.ts';
import { eventually } from '../support/eventually.ts';
import { createTestHome } from '../support/home.ts';
import { startOrigin } from '../support/origin.ts';
import { API, KEY, policyWith, request } from '../support/stage.ts';

const HOOK_KEY = Buffer.from('a key for the webhook');
const rules = [
  { ask: `POST ${API}/refunds`, id: 'refunds', reason: 'Money leaves.' },
  { allow: `POST ${API}/jobs`, budget: '3/day' },
];
let origin, hook, home, broker, policy;

const configure = (approvals) =>
  home.write('config.yaml', {
    upstream: { hosts: { 'api.example.test': origin.address, 'hook.test': hook.address }, ca: 'origin.pem' },
    approvals,
  });

beforeAll(async () => {
  [origin, hook, home] = [await startOrigin(), await startOrigin({ plain: true }), createTestHome()];
  home.write('origin.pem', origin.ca);
  configure({ timeoutSeconds: 600, webhook: { url: 'http://hook.test/in?team=a', secret: 'hook' } });
  await setSecret(home, 'key', KEY);
  await setSecret(home, 'hook', `whsec_${HOOK_KEY.toString('base64')}`);
  policy = home.write('policy.yaml', policyWith(rules));
  broker = await startBroker(home, policy);
});
beforeEach(() => void (origin.requests.length = hook.requests.length = 0));
afterAll(async () => {
  await broker.stop();
  await Promise.all([origin.close(), hook.close()]);
  home.remove();
});

/** The id in the webhook's nth call. */
const announced = (count) => eventually(() => JSON.parse(hook.requests[count - 1].body).data.id);
const refund = (amount) => broker.curl('-d', `amount=${amount}`, `${API}/refunds?note=private`);

test('a request waits, is announced and shown, and goes out once approved', async () => {
  const held = refund('5\u001b[2J');
  const id = await announced(1);
  const [{ url, headers, body }] = hook.requests;
  const signed = createHmac('sha256', HOOK_KEY)
    .update(`${id}.${headers['webhook-timestamp']}.${body}`)
    .digest('base64');
  expect([url, headers['webhook-signature']]).toEqual(['/in?team=a', `v1,${signed}`]);
  expect(String(body)).not.toMatch(/private|amount/);
  const { stdout } = await home.run(['approvals', id]);
  expect(stdout).toContain('Money leaves.\n');
  expect(stdout).toContain(`\n| POST ${API}/refunds?note=private`);
  expect(stdout).toContain('| amount=5');
  expect(stdout).not.toContain('\u001b');
  expect(origin.requests).toEqual([]);

  expect((await home.run(['approve', id])).code).toBe(0);
  expect((await held).body).toBe('ok');
  expect(origin.requests).toMatchObject([{ headers: { authorization: `Bearer ${KEY}` } }]);
  expect((await home.run(['approve', id])).stderr).toContain('No request is waiting');
  expect((await home.auditEntries()).at(-1)).toMatchObject({
    verdict: 'allow',
    rule: 'refunds',
    approval: { id, by: expect.stringMatching(/^local:/) },
  });
});

test('an approval is used once, and only by the body that was shown, even by a retry', async () => {
  const socket = await broker.secure('api.example.test');
  const send = (through, amount) => (
    through.write(`${request('POST /refunds', 'Content-Length: 1')}${amount}`),
    listenTo(through)
  );
  send(socket, 1);
  const first = await announced(1);
  socket.destroy();
  await eventually(async () =>
    expect((await home.auditEntries()).at(-1)).toMatchObject({ verdict: 'deny', approval: { id: first } }),
  );
  await home.run(['approve', first]);

  const other = send(await broker.secure('api.example.test'), 9);
  await home.run(['deny', await announced(2), '--reason', 'Too much.']);
  await other.closed;
  expect(other.text).toMatch(/^HTTP\/1.1 403.*approval_denied.*Too much\./s);

  const twins = [send(await broker.secure('api.example.test'), 1), send(await broker.secure('api.example.test'), 1)];
  await home.run(['deny', await announced(3)]);
  await Promise.all(twins.map(({ closed }) => closed));
  expect(twins.map(({ text }) => text.slice(9, 12)).toSorted()).toEqual(['200', '403']);
  expect(origin.requests.map(({ body }) => String(body))).toEqual(['1']);
});

test('with no answer in time it is denied; and a budget is shared by brokers, under any spelling', async ({
  onTestFinished,
}) => {
  configure({ timeoutSeconds: 1 });
  const second = await startBroker(home, policy);
  onTestFinished(() => second.stop());
  const unanswered = await second.curl('-XPOST', `${API}/refunds`);
  expect([unanswered.status, JSON.parse(unanswered.body)]).toMatchObject([
    403,
    { error: 'approval_timeout', rule: 'refunds' },
  ]);

  const paths = ['/jobs', '/jobs', '/JOBS', '/jobs/', '/jobs', '/%6aobs'];
  const replies = await Promise.all(paths.map((path, index) => [broker, second][index % 2].curl('-XPOST', API + path)));
  expect(replies.map(({ status }) => status).toSorted()).toEqual([200, 200, 200, 429, 429, 429]);
  const refused = replies.find(({ status }) => status === 429);
  expect(Number(/retry-after: (\d+)/.exec(refused.head)[1])).toBeGreaterThan(80_000);
  expect(refused.body).toContain('the budget of 3/day');
  expect(origin.requests).toHaveLength(3);
});
