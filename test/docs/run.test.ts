// The manual's shell examples, run by bash as they are written, against real guests and an origin on loopback.
import { readFileSync } from 'node:fs';
import { beforeEach, expect, test } from 'vitest';
import { localActor } from '../../clients/sdk/actor.ts';
import { eventually } from '../support/eventually.ts';
import { useWorld } from '../support/use-world.ts';
import { POLICY } from '../support/world.ts';
import { KEY, useDesk } from './desk.ts';
import { examples, PAGES, ROOT } from './manual.ts';

const world = useWorld();
const { write, pathOf, run } = useDesk(world);

beforeEach(async () => {
  world.origin.requests.length = 0;
  await world.api.call('POST', '/v1/policies', { json: { text: POLICY, file: 'agent.yaml' } });
});

test('the README: a guest calls an API with a key that it never sees, then is paused and branched', async () => {
  world.origin.handler = ({ headers }, response) => response.end(`You sent ${headers.authorization}\n`);
  const [firstCall, lifecycle] = examples('README.md', 'Use it');
  const { stdout } = await run([firstCall]);
  expect(world.origin.requests).toMatchObject([{ url: '/v1/me', headers: { authorization: `Bearer ${KEY}` } }]);
  expect(stdout).toMatch(/^You sent Bearer \w+\n.* allow +200 +api-key +GET api.example.test\/v1\/me/s);
  expect(stdout).not.toContain(KEY);

  await run([lifecycle], { stdin: 'echo typed >note; exit\n' });
  const branches = await world.list();
  expect(branches.map(({ state }) => state)).toEqual(['running', 'running', 'running']);
  expect(await world.sh(branches[2].id, 'cat note')).toBe('typed');
});

test('the walk-through: a key, a policy, a task and the log', async () => {
  world.origin.handler = (_, response) => response.end('invoices\n');
  write('billing.yaml', examples('docs/README.md', '2. Write a policy', 'yaml')[0]);
  const { blocks } = PAGES.find(({ path }) => path === 'docs/README.md');
  const { stdout } = await run(blocks.filter(({ language }) => language === 'sh').map(({ text }) => text));
  expect(world.origin.requests).toMatchObject([
    { method: 'GET', url: '/v1/invoices', headers: { authorization: `Bearer ${KEY}` } },
  ]);
  expect(stdout).toMatch(new RegExp(`^\\w{${KEY.length}}\ninvoices\n.*no_matching_rule`, 'ms'));
  expect(stdout).toMatch(/ allow +200 +billing-key +GET .* deny +403 +- +DELETE .*The log is intact/s);
  expect(stdout).not.toContain(KEY);
  expect(await world.list()).toEqual([]);
});

test('sandboxes.md: commands, background processes, files and ports', async () => {
  const section = (heading: string): string[] => examples('docs/sandboxes.md', heading);
  write('agent.py', 'print(6 * 7)');
  write('notes', 'some notes');
  write('project/dist/app.js', 'built');
  const id = await world.create();
  // It stands in for a server, which runs until it is killed.
  await world.sh(id, `printf '#!/bin/sh\\nexec sleep infinity' | sudo install /dev/stdin /usr/local/sbin/npm`);
  const { stdout } = await run(['Ports', 'Files', 'Background processes', 'Commands'].flatMap(section), {
    vars: { id },
  });
  expect(stdout).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/\?outkey_token=.*dist.*npm run dev.*\n42\n/s);
  expect(readFileSync(pathOf('out/app.js'), 'utf8')).toBe('built');
  expect((await run(section('Names, labels and variables'))).stdout).toMatch(
    /running .* web .*\n.* try-1 .*\n.* try-2 /,
  );
});

test("lifecycle.md, and then audit.md's questions and the policy tools about what a branch did", async () => {
  const id = await world.create();
  const { stdout: tree } = await run(examples('docs/lifecycle.md', 'Pause, branch and roll back'), { vars: { id } });
  expect(tree.match(/[├└]─ sb-/g)).toHaveLength(3);
  const branch = (await world.list()).find(({ parent }) => parent === id).id;
  const script = 'for verb in POST DELETE; do curl -sS -X $verb https://api.example.test/v1/jobs; done';
  const [requestId] = /(?<="requestId":")[^"]+/.exec(await world.sh(branch, script));

  const names = { ID: id, NAME: 'api-key', REQUEST_ID: requestId, HOST: 'api.example.test', OWNER: localActor() };
  const { prose } = PAGES.find(({ path }) => path === 'docs/audit.md');
  const answers = {};
  for (const [, question, command] of prose.matchAll(/^\| (.+\?) +\| `([^`]+)`/gm)) {
    const line = `outkey audit ${command.replace(/\b[A-Z_]+\b/g, (name) => names[name])}`;
    answers[question] = (await run([line])).stdout;
  }
  expect(answers).toMatchObject({
    'What did it change?': expect.stringMatching(new RegExp(`${branch} +\\S+ +allow +200 +api-key +POST`)),
    'What was refused?': expect.stringContaining('DELETE api.example.test/v1/jobs'),
    'Why was that refused?': expect.stringContaining('no_matching_rule'),
    'Where was this key used?': expect.stringContaining(branch),
    'Is the log intact?': expect.stringContaining('The log is intact'),
  });
  expect((await run([`outkey audit query --sandbox ${id}`])).stderr).toContain('its branches have 2 more');
  expect((await run(examples('docs/audit.md', 'Signing and verification'))).stdout).toContain('as exported at');

  await run(examples('docs/policy-tools.md', 'learn'), { vars: { id }, code: 1 });
  expect(readFileSync(pathOf('draft.yaml'), 'utf8')).toContain('https://api.example.test/v1/jobs');
});

test('access.md: guardrails, narrowing, grants and approvals', async () => {
  const section = (heading: string): string[] => examples('docs/access.md', heading);
  write('org.yaml', { rules: [{ deny: 'https://api.example.test/v1/admin/**' }] });
  write('read-only.yaml', { rules: [{ deny: 'PUT,DELETE https://api.example.test/**' }] });
  const policy = write('wider.yaml', {
    name: 'agent',
    use: [{ preset: 'github', secret: 'api-key', repos: ['acme/app'] }],
    credentials: { api: { secret: 'api-key', inject: 'bearer' } },
    rules: [
      { allow: 'GET https://api.example.com/**', credential: 'api' },
      { ask: 'POST https://api.example.test/**' },
    ],
  });
  await world.cli(['policy', 'apply', policy]);
  await run([...section('Guardrails and narrowing'), ...section('Grants')]);
  const [{ id }] = await world.list();
  expect(JSON.parse(await world.cli(['grants', id, '--json']))).toMatchObject({ reason: 'A hotfix' });

  const posts = ['small', 'large'].map((path) => world.sh(id, `curl -sS -X POST https://api.example.test/${path}`));
  const [other, ask] = await eventually(async () => {
    const { approvals } = await world.api.call('GET', '/v1/approvals');
    expect(approvals).toHaveLength(2);
    return approvals.toSorted((a, b) => a.url.localeCompare(b.url)).map((approval) => approval.id);
  });
  world.origin.handler = (_, response) => response.end('done');
  await run(examples('docs/approvals.md', 'Approvals'), { vars: { ask, other } });
  expect(await Promise.all(posts)).toEqual(['done', expect.stringContaining('Too much.')]);
});

test('api.md and e2b.md: a sandbox over the socket, and a key for the SDKs', async () => {
  const { stdout } = await run(examples('docs/api.md', 'REST API'));
  expect(JSON.parse(stdout)).toMatchObject({ state: 'running', policy: 'agent' });
  const script = [...examples('docs/e2b.md', "E2B's SDKs"), 'printenv E2B_API_KEY'];
  expect((await run(script)).stdout).toMatch(/^e2b_/m);
});

test('policy-tools.md: explain, which also takes the name of an applied policy', async () => {
  write('refund.json', '{"amount": 500}');
  const { stdout } = await run(examples('docs/policy-tools.md', 'explain'));
  expect(stdout).toMatch(/^deny\n.*\/v1\/refunds.*\ndeny\n.*git-receive-pack/);
  const byName = 'outkey policy explain "$(outkey policy apply agent.yaml)" GET https://api.example.test/v1/me';
  expect((await run([byName, 'outkey policy list'])).stdout).toMatch(/^allow .*\nNAME .*\nagent /);
});

test("sdk.md: its program compiles against the package's types, and runs", async () => {
  write('app/main.mts', examples('docs/sdk.md', 'TypeScript', 'ts')[0]);
  const compilerOptions = { target: 'es2022', lib: ['esnext'], module: 'nodenext', types: ['node'], strict: true };
  write('app/tsconfig.json', JSON.stringify({ compilerOptions: { ...compilerOptions, skipLibCheck: true } }));
  const links = `ln -s '${ROOT}' outkey; ln -s '${ROOT}/node_modules/@types' .`;
  await run([
    `cd app; mkdir node_modules; (cd node_modules; ${links}); '${ROOT}/node_modules/.bin/tsc'; node main.mjs`,
  ]);
  const [copy, ...others] = await world.list();
  expect([await world.sh(copy.id, 'python3 main.py'), others]).toEqual(['42', []]);
});
