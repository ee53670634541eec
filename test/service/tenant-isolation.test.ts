// Every route, as every role of three tenants, with its own names and with another's.
import fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { ROLES } from '../../core/actor.ts';
import { Service } from '../support/service.ts';
import { addTeam } from '../support/teams.ts';
import { POLICY } from '../support/world.ts';

const SEED = Number(process.env.OUTKEY_SEED ?? 21);
/** Every name and value of a tenant holds its mark. */
const MARKS = fc.sample(fc.stringMatching(/^zq[a-z]{8}$/), { seed: SEED, numRuns: 3 });
const OBJECT = 'a'.repeat(40);
const service = new Service();
const teams = [];
let routes;

async function furnish(mark) {
  const { client, owner } = await addTeam(service, mark);
  await owner.secrets.set(`${mark}-key`, `${mark}-value`);
  await owner.secrets.set(mark, `${mark}-value`, { subject: mark });
  await owner.policies.apply(POLICY.replace('name: agent', `name: ${mark}`));
  await owner.guardrails.set(`version: 1\nname: ${mark}-rails\n`);
  await owner.templates.build({ name: mark });
  const clients = {};
  for (const role of ROLES)
    clients[role] = await client(role, `${mark}-${role}`, role === 'operator' && { policies: [mark] });
  const sandbox = await clients.operator.create({ policy: mark, name: mark, subject: mark, labels: { job: mark } });
  await sandbox.files.write('note', mark);
  const { id: process } = await sandbox.start(['echo', mark]);
  const { id: checkpoint } = await sandbox.checkpoint(mark);
  const rule = { allow: `https://${mark}.test/` };
  const { id: grant } = await (await owner.get(mark)).access.grant({ rule, seconds: 3600, reason: mark });
  const [{ requestId: entry }] = (await owner.audit.page({ kinds: ['lifecycle'] })).entries;
  const ids = {
    sandboxes: sandbox.id,
    tokens: (await client('admin', `${mark}-spare`)).id,
    grants: grant,
    entries: entry,
  };
  return { mark, clients, sandbox, ids, process, checkpoint };
}

beforeAll(async () => {
  await service.open();
  for (const mark of MARKS) teams.push(await furnish(mark));
  const { paths } = await service.api.call('GET', '/openapi.json');
  const all = Object.entries(paths).flatMap(([path, methods]) => Object.keys(methods).map((method) => [method, path]));
  routes = all.map(([method, path]) => ({ method: method.toUpperCase(), path }));
});
afterAll(() => service.close());

/** Gives a call that would work for the tenant `of`, as far as the fake guest allows. */
function callFor({ method, path }, of, variant) {
  const { mark, ids, process, checkpoint } = of;
  const values = { process, checkpoint, name: mark, subject: mark, port: 80, answer: 'approve' };
  const idIn = (group) => (group === 'sandboxes' && variant % 2 ? mark : (ids[group] ?? 'none'));
  const filled = path
    .replace(/(\w+)\/\{id\}/, (_, group) => `${group}/${idIn(group)}`)
    .replace(/\{(\w+)\}/g, (_, key) => values[key]);
  const last = path.split('/').at(-1);
  const audit = [
    'kinds=lifecycle,admin',
    `kinds=lifecycle&sandbox=${mark}/${ids.sandboxes}`,
    `kinds=lifecycle&subject=${mark}`,
  ];
  const queries = {
    files: 'path=note',
    audit: /entries|export|key/.test(path) ? '' : audit[variant % audit.length],
    usage: `by=${['tenant', 'token', 'policy', 'subject', 'label:job'][variant % 5]}`,
    credentials: `policy=${mark}`,
    bundle: `commit=${OBJECT}`,
  };
  const query = Object.entries(queries).find(([word]) => path.includes(`/${word}`))?.[1] ?? '';
  const bodies = {
    sandboxes: [{ policy: mark }, { from: checkpoint }, { template: mark }][variant % 3],
    exec: { command: ['cat', 'note'] },
    processes: { command: ['true'] },
    code: { code: '1' },
    rollback: { checkpoint },
    extend: { lifetimeSeconds: 3600 },
    narrow: { text: 'version: 1' },
    explain: { method: 'GET', url: 'https://api.example.test/' },
    revoke: path.includes('tokens') ? { stop: true } : { reason: 'a' },
    untaint: { taint: 'private', reason: 'a' },
    grants: { rule: { allow: 'https://a.test/' }, seconds: 1, reason: 'a' },
    tokens: { name: 'a', role: 'admin', tenant: mark },
  };
  return {
    method,
    url: `${service.url}${filled}?${query}`,
    json: method.startsWith('P') ? (bodies[last] ?? {}) : undefined,
  };
}

async function send({ token }, { method, url, json }, named) {
  const headers = {
    authorization: `Bearer ${token}`,
    ...(json && { 'content-type': 'application/json' }),
    ...(named && { 'x-outkey-tenant': named }),
  };
  const reply = await fetch(url, { method, headers, body: json && JSON.stringify(json) });
  // The reply to a run lasts as long as its sandbox.
  if (url.includes('/runs')) return { status: reply.status, text: String((await reply.body.cancel()) ?? '') };
  return { status: reply.status, text: await reply.text() };
}

const tracesOf = ({ mark, ids, checkpoint }) => [mark, checkpoint, ...Object.values(ids)];

test(`no read holds anything of another tenant (seed ${SEED})`, async () => {
  const leaks = [];
  const answered = new Set();
  for (const [team, role] of teams.flatMap((each) => ROLES.map((name) => [each, name]))) {
    const foreign = teams.filter((other) => other !== team).flatMap(tracesOf);
    for (const route of routes.filter(({ method }) => method === 'GET')) {
      for (let variant = 0; variant < (/usage|audit$|summary/.test(route.path) ? 5 : 1); variant++) {
        const { status, text } = await send(team.clients[role], callFor(route, team, variant));
        if (status === 200 && text.includes(team.mark)) answered.add(route.path);
        if (foreign.some((trace) => text.includes(trace))) leaks.push(`${role} ${route.path} ${text}`);
      }
    }
  }
  expect(leaks).toEqual([]);
  // A search for another's marks means something only where the tenant's own are found.
  expect([...answered]).toEqual(
    expect.arrayContaining(['/v1/usage/metrics', '/v1/audit', '/v1/audit/summary', '/v1/audit/export']),
  );
  expect(answered.size).toBeGreaterThan(15);
});

test(`no call with another tenant's names shows or changes anything of it (seed ${SEED})`, async () => {
  const stateOf = async ({ clients: { admin }, sandbox }) => [
    await sandbox.refresh(),
    await sandbox.checkpoints(),
    await (await admin.get(sandbox.id)).access.sources(),
    ...(await Promise.all([admin.secrets, admin.policies, admin.templates, admin.tokens].map((each) => each.list()))),
    await admin.guardrails.get(),
  ];
  const variants = fc.sample(fc.nat(29), { seed: SEED, numRuns: routes.length * ROLES.length });
  const leaks = [];
  for (const [index, team] of teams.entries()) {
    const victim = teams[(index + 1) % teams.length];
    const before = await stateOf(victim);
    // A caller's own log repeats the names that it has tried, so only what it was never given counts.
    const hidden = [...ROLES.map((role) => `${victim.mark}-${role}`), `${victim.mark}-key`, `${victim.mark}-rails`];
    for (const [at, [route, role]] of routes.flatMap((each) => ROLES.map((name) => [each, name])).entries()) {
      const call = callFor(route, victim, variants[at] + index);
      const [plain, named] = [await send(team.clients[role], call), await send(team.clients[role], call, victim.mark)];
      const isOpen = ['/healthz', '/openapi.json'].includes(route.path);
      // Any text can be a subject of the caller's own tenant, and be revoked there before it has a sandbox.
      const reached = plain.status < 400 && route.path.includes('{') && !route.path.endsWith('{subject}/revoke');
      if (reached || hidden.some((trace) => plain.text.includes(trace)) || (!isOpen && named.status !== 403))
        leaks.push(`${role} ${route.method} ${route.path} ${plain.status} ${named.status}`);
    }
    expect(await stateOf(victim)).toEqual(before);
  }
  expect(leaks).toEqual([]);
});
