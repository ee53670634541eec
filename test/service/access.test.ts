// Every route of the API, with every role and a second tenant.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { Service } from '../support/service.ts';
import { POLICY } from '../support/world.ts';

const service = new Service();
const tokens = {};
let routes, id;

const issue = (json) => service.api.call('POST', '/v1/tokens', { json: { name: 'test', ...json } });

async function call(token, line, json) {
  const [method, path] = line.split(' ');
  const headers = {
    ...(token && { authorization: `Bearer ${token}` }),
    ...(json && { 'content-type': 'application/json' }),
  };
  const reply = await fetch(service.url + path, { method, headers, body: json && JSON.stringify(json) });
  const text = await reply.text();
  const isJson = text !== '' && reply.headers.get('content-type')?.startsWith('application/json');
  return { ...(isJson && JSON.parse(text)), status: reply.status, text };
}

beforeAll(async () => {
  await service.open();
  tokens.operator = (await issue({ role: 'operator', policies: ['agent'], shared: true })).token;
  for (const role of ['admin', 'approver', 'auditor']) tokens[role] = (await issue({ role })).token;
  tokens.stranger = (await issue({ role: 'admin', tenant: 'other' })).token;
  const { paths } = await call(undefined, 'GET /openapi.json');
  routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => `${method.toUpperCase()} ${path}`),
  );
  id = await service.create();
});
afterAll(() => service.close());

/** Written apart from the daemon's own table. */
const MAY = {
  operator:
    /^(?!POST \S+\/grants|\S+ \S+\/sources|\S+ \S+\/(revoke|untaint))\S+ \/v1\/(sandboxes|sandbox-tree|runs|scans|consents)|^GET \/v1\/templates|\/credentials$/,
  approver: /\/v1\/approvals/,
  auditor:
    /^GET \/v1\/(audit(?!\/verify)|policies|guardrails|secrets|tokens|templates|usage|subjects|sandbox-tree|sandboxes(\/\{id\}(\/checkpoints|\/policy(\/sources)?|\/grants|\/taints)?)?$)|\/explain$/,
  admin: /^\S+ \/v1\/(?!shutdown|snapshots|console|config|nodes|tenants|templates\S+\/shared|audit\/verify)/,
};
const PUBLIC = ['GET /openapi.json', 'GET /healthz'];

test('each role reaches just its own routes, and a missing, forged, expired or revoked token none', async () => {
  const [expired, revoked] = [await issue({ role: 'admin', seconds: 1 }), await issue({ role: 'admin' })];
  await service.api.call('DELETE', `/v1/tokens/${revoked.id}`);
  await eventually(() => expect(Date.now()).toBeGreaterThan(Date.parse(expired.expiresAt)));
  const forged = tokens.auditor.replace(/\..*\./, /\..*\./.exec(tokens.admin)[0]);
  const wrong = [];
  for (const route of routes.filter((each) => !PUBLIC.includes(each))) {
    // The odd parameter fails validation, so that nothing is done by those who get past the gate.
    const attempt = async (token) =>
      (await call(token, route.replace(/\{\w+\}/g, '~'), route.startsWith('P') ? { '~': 1 } : undefined)).status;
    for (const token of [undefined, forged, expired.token, revoked.token])
      if ((await attempt(token)) !== 401) wrong.push(route);
    for (const [role, may] of Object.entries(MAY)) {
      const status = await attempt(tokens[role]);
      if ((status === 403) === may.test(route) || status === 401 || status >= 500)
        wrong.push(`${route} ${role} ${status}`);
    }
  }
  expect(routes.length).toBeGreaterThan(50);
  expect(wrong).toEqual([]);
  expect((await call(undefined, 'GET /healthz')).text).toBe('{"status":"ok"}');
});

const OBJECT = 'a'.repeat(40);
const QUERIES = { repository: `?start=${OBJECT}&tree=${OBJECT}&branch=main`, bundle: `?commit=${OBJECT}` };
const BODIES = {
  ...{
    exec: { command: ['true'] },
    processes: { command: ['true'] },
    rollback: { checkpoint: 'a' },
    narrow: { text: 'version: 1' },
  },
  ...{ signal: { signal: 'SIGINT' }, resize: { rows: 1, columns: 1 }, revoke: { reason: 'a' } },
  code: { code: '1' },
  pulled: { commit: OBJECT },
  extend: { lifetimeSeconds: 1 },
  untaint: { taint: 'private', reason: 'a' },
  grants: { rule: { allow: 'https://a.test/' }, seconds: 1, reason: 'a' },
};

test("another tenant's admin, and an operator of another policy, find nothing of a sandbox", async () => {
  const outsider = (await issue({ role: 'operator', policies: ['other'], shared: true })).token;
  const checkpoint = (await service.post(id, 'checkpoints')).id;
  const lists = [
    'sandboxes',
    'policies',
    'secrets',
    'tokens',
    'approvals',
    'audit?kinds=lifecycle,admin',
    'audit/summary?kinds=lifecycle',
  ];
  for (const list of lists)
    expect((await call(tokens.stranger, `GET /v1/${list}`)).text).not.toMatch(/sb-|agent|api-key|"default"/);
  const found = [];
  for (const route of routes.filter((each) => each.includes('/sandboxes/{id}'))) {
    const line =
      route
        .replace('{id}', id)
        .replace('{checkpoint}', checkpoint)
        .replace(/\{\w+\}/, '1') + (route.includes('/files/') ? '?path=.' : (QUERIES[route.split('/').at(-1)] ?? ''));
    const json =
      route.startsWith('P') && !/input|files|repository$/.test(route)
        ? (BODIES[route.split('/').at(-1)] ?? {})
        : undefined;
    for (const token of [tokens.stranger, ...(MAY.operator.test(route) ? [outsider] : [])]) {
      const { status } = await call(token, line, json);
      if (status !== 404) found.push(`${route} ${status}`);
    }
  }
  expect(found).toEqual([]);
  for (const token of [tokens.stranger, outsider])
    expect((await call(token, 'POST /v1/sandboxes', { from: checkpoint })).status).toBe(404);

  const [own] = (await call(tokens.auditor, 'GET /v1/audit?kinds=lifecycle')).entries;
  // Its own failed tries are in its log now, with the id that it gave.
  for (const list of lists)
    expect((await call(tokens.stranger, `GET /v1/${list}`)).text).not.toMatch(/agent|api-key|"default"/);
  const probes = [
    `GET /v1/audit/entries/${own.requestId}`,
    'GET /v1/policies/agent',
    'DELETE /v1/secrets/api-key',
    `DELETE /v1/tokens/${(await issue({ role: 'admin' })).id}`,
  ];
  for (const line of probes) expect((await call(tokens.stranger, line)).status).toBe(404);
  expect((await call(tokens.stranger, 'POST /v1/tokens', { name: 'a', role: 'admin', tenant: 'default' })).status).toBe(
    403,
  );
});

test('an operator names a policy of its own list, and chooses no address on the host', async () => {
  for (const policy of [{ text: POLICY }, 'other', undefined]) {
    expect(await call(tokens.operator, 'POST /v1/sandboxes', { policy })).toMatchObject({
      status: 403,
      error: 'permission_denied',
    });
  }
  expect(
    (await call(tokens.operator, `PUT /v1/sandboxes/${id}/ports/80`, { listen: { host: '127.0.0.1', port: 0 } }))
      .status,
  ).toBe(403);
});

test("a tenant's sandboxes have templates and snapshots of its own, and its actions name its token", async () => {
  const theirs = (await call(tokens.stranger, 'POST /v1/sandboxes', {})).id;
  await call(tokens.stranger, `POST /v1/sandboxes/${theirs}/pause`, {});
  const { snapshot } = await call(tokens.stranger, `GET /v1/sandboxes/${theirs}`);
  const manifest = JSON.parse(readFileSync(join(service.home.root, 'snapshots/other', snapshot, 'manifest.json')));
  expect(manifest).toMatchObject({ tenant: 'other', template: expect.stringMatching(/^other-/) });

  expect((await service.list()).map((each) => each.id)).not.toContain(theirs);
  expect((await call(tokens.admin, `GET /v1/audit?sandbox=${theirs}&kinds=lifecycle`)).entries).toEqual([]);
  const { entries } = await call(tokens.stranger, `GET /v1/audit?sandbox=${theirs}&kinds=lifecycle`);
  expect(entries.map(({ actor }) => actor)).toEqual(Array(2).fill(expect.stringMatching(/^token:/)));
});
