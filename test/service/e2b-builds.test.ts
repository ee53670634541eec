// Template builds through E2B's API, with its own SDK. test/clients has them on real guests, and from images.
import { linkSync, readdirSync } from 'node:fs';
import { request } from 'node:http';
import { once } from 'node:events';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { Sandbox, Template } from 'e2b';
import { pack } from 'tar-stream';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { Transport } from '../../clients/sdk/transport.ts';
import { openSqlite } from '../../core/database.ts';
import { E2bService } from '../support/e2b-service.ts';
import { startOrigin } from '../support/origin.ts';

const service = new E2bService();
const HASH = 'a'.repeat(64);
const PATIENTLY = { timeout: 60_000 };
const inHome = (...parts: string[]) => join(service.home.root, ...parts);

beforeAll(async () => {
  await service.open();
  await service.remove(await service.create());
  await service.api.call('POST', '/v1/policies', { json: { text: 'version: 1\nname: other\n' } });
  for (const name of ['src/a.txt', 'src/sub/b.txt', 'src/c.log']) service.home.write(`app/${name}`, name);
  linkSync(inHome('app/src/a.txt'), inHome('app/src/same'));
  service.home.write('app/leak', service.secret);
});
afterAll(() => service.close());

const from = () => Template({ fileContextPath: inHome('app') });
const saying = (word: string) => from().fromBaseImage().setEnvs({ WORD: word });
const build = (recipe, name: string, key = service.options) => Template.build(recipe, name, key);
const rest = (line: string, json?: object, key?) => service.rest(line, json, key);
const statusOf = async ({ templateID, buildID }, key?) =>
  (await rest(`GET /templates/${templateID}/builds/${buildID}/status`, undefined, key)).body;
const start = ({ templateID, buildID }, recipe: object, key?) =>
  rest(`POST /v2/templates/${templateID}/builds/${buildID}`, recipe, key);

async function outputs(template: string, ...commands: string[]): Promise<string[]> {
  const sandbox = await Sandbox.create(template, service.options);
  const results = await Promise.all(commands.map((command) => sandbox.commands.run(command)));
  await sandbox.kill();
  return results.map(({ stdout }) => stdout.trim());
}

async function waiting(name: string, key?) {
  const { body } = await rest('POST /v3/templates', { name }, key);
  return { ...body, url: (await rest(`GET /templates/${body.templateID}/files/${HASH}`, undefined, key)).body.url };
}

async function endless(name: string, key?) {
  const started = await waiting(name, key);
  await fetch(started.url, { method: 'PUT', body: await tarOf('file') });
  expect((await start(started, { steps: [{ type: 'RUN', args: ['sleep infinity'] }] }, key)).status).toBe(202);
  await expect.poll(async () => JSON.stringify(await statusOf(started, key)), PATIENTLY).toContain('Step 1: RUN');
  return started;
}

function tarOf(name: string): Promise<Buffer> {
  const archive = pack();
  archive.entry({ name }, 'text');
  archive.finalize();
  return buffer(archive);
}

const remains = () => ({
  ...service.remains(),
  scratch: readdirSync(inHome('scratch')),
  templates: readdirSync(inHome('templates')).filter((id) => id.includes('.tp-')),
});

test("a recipe's steps run in order, and another build can start from the result", async () => {
  const recipe = from()
    .fromBaseImage()
    .setEnvs({ FIRST: `it's "one"` })
    .setEnvs({ BOTH: '${FIRST} \\$two' })
    .runCmd('whoami')
    .runCmd('whoami', { user: 'root' })
    .setWorkdir('/app')
    .copy('src', 'tree')
    .copy('src/**/*.txt', 'texts/', { gzip: false })
    .copy('src/*.log', 'renamed')
    .copy('src/sub/b.txt', '.')
    .setStartCmd('sleep infinity', 'cat /app/b.txt');
  const lines: string[] = [];
  await Template.build(recipe, 'app', {
    ...service.options,
    memoryMB: 256,
    onBuildLogs: ({ message }) => lines.push(message),
  });
  expect(lines.join('\n')).toContain('Step 3: RUN whoami\nuser\nStep 4: RUN whoami root\nroot\n');
  const files = ['tree/same', 'texts/sub/b.txt', 'renamed', 'b.txt'].map((path) => `cat /app/${path}`);
  expect(await outputs('app', ...files)).toEqual(['src/a.txt', 'src/sub/b.txt', 'src/c.log', 'src/sub/b.txt']);

  await build(from().fromTemplate('app').setEnvs({ MORE: '$FIRST more' }).copy('src/sub', 'again'), 'child');
  expect(await outputs('child', 'printenv BOTH MORE OUTKEY_WORKDIR', 'cat /app/again/b.txt')).toEqual([
    `it's "one" $two\nit's "one" more\n/app`,
    'src/sub/b.txt',
  ]);
  expect(remains().scratch).toEqual([]);
});

test('a tag moves only to a build that succeeds, and a build goes with its last tag', async () => {
  const { options } = service;
  const before = remains();
  const first = await build(saying('one'), 'tagged');
  await Template.assignTags('tagged:default', ['v1'], options);
  await expect(build(saying('bad').runCmd('false'), 'tagged')).rejects.toThrow('Step 2');
  expect(await outputs('tagged', 'printenv WORD')).toEqual(['one']);
  const second = await build(saying('two'), 'tagged');
  expect(await Template.getTags('tagged', options)).toMatchObject([
    { tag: 'v1', buildId: first.buildId },
    { tag: 'default', buildId: second.buildId },
  ]);
  const references = ['tagged:v1', `tagged:${first.buildId}`, second.templateId];
  expect(await Promise.all(references.map((each) => outputs(each, 'printenv WORD')))).toEqual([
    ['one'],
    ['one'],
    ['two'],
  ]);
  await Template.removeTags('tagged', ['v1'], options);
  await expect(Sandbox.create(`tagged:${first.buildId}`, options)).rejects.toThrow('does not exist');
  expect((await rest('DELETE /templates/tagged')).status).toBe(204);
  expect([await Template.exists('tagged', options), await Template.exists('base', options)]).toEqual([false, true]);
  expect(remains()).toEqual(before);
});

test('no other key reads, uses or replaces a build, or drives its sandbox', async () => {
  const { templateId, buildId } = await build(saying('mine'), 'own');
  const { templates } = await service.api.call('GET', '/v1/templates');
  const stored = templates.find(({ name }) => name.endsWith(buildId)).name;
  const [next, running] = [await waiting('own'), await service.keyFor()];
  await endless('own:slow', running);
  const [builder] = await service.list();
  const strangers = [{ name: 'peer', shared: true }, { policies: ['other'] }, { role: 'admin', tenant: 'other' }];
  for (const key of await Promise.all(strangers.map((claims) => service.keyFor(claims)))) {
    const calls: [string, object?][] = [
      ...['own', templateId, stored].map((templateID): [string, object] => ['POST /sandboxes', { templateID }]),
      ...['tags', `files/${HASH}`, `builds/${buildId}/status`].map((part): [string] => [
        `GET /templates/${templateId}/${part}`,
      ]),
      [`GET /templates/aliases/${stored}`],
      [`POST /v2/templates/${templateId}/builds/${next.buildID}`, {}],
      ['POST /templates/tags', { target: `${templateId}:default`, tags: ['x'] }],
      ['DELETE /templates/tags', { name: templateId, tags: ['default'] }],
      [`DELETE /templates/${templateId}`],
    ];
    for (const [line, json] of calls) expect([line, (await rest(line, json, key)).status]).toEqual([line, 404]);
    await expect(build(from().fromTemplate(stored), 'copy', key)).rejects.toThrow('There is no template');
    const native = new Transport({ url: new URL(service.url), token: key.token, ca: undefined });
    expect((await native.call('GET', '/v1/templates')).templates).toEqual([]);
    await expect(native.call('GET', `/v1/sandboxes/${builder.id}`)).rejects.toMatchObject({ code: 'not_found' });
  }
  await build(saying('theirs'), 'own', await service.keyFor({ name: 'peer' }));
  expect(await outputs('own', 'printenv WORD')).toEqual(['mine']);
  expect(builder.policy).toBe('agent');
  const headers = { 'outkey-policy': 'other' };
  await expect(Template.build(saying('x'), 'x', { ...service.options, headers })).rejects.toThrow(
    'certain applied policies',
  );
  await expect(build(saying('x'), 'x', await service.keyFor({ subjects: ['ann'] }))).rejects.toThrow('no subject');

  await start(next, { steps: 1 });
  await service.api.call('DELETE', `/v1/tokens/${running.tokenId}`);
  await expect.poll(() => [remains().machines, remains().scratch], PATIENTLY).toEqual([[], []]);
  await service.api.call('DELETE', `/v1/templates/${stored}`);
  expect((await rest('GET /templates/own/tags')).status).toBe(404);
});

test('a recipe that cannot be built names its step, and leaves nothing', async () => {
  const before = remains();
  const copy = { type: 'COPY', args: ['file', '/file'], filesHash: HASH };
  const whole = await tarOf('file');
  const cases: [object, Buffer | undefined, string, string][] = [
    [{ steps: [copy, { type: 'RUN', args: ['exit 3'] }] }, whole, '2', 'exited with 3'],
    [{ steps: [{ type: 'RUN', args: ['true', 'nobody-here'] }] }, whole, '1', 'no user "nobody-here"'],
    [{ steps: [copy, { type: 'VOLUME', args: [] }] }, whole, '2', 'no step of the type VOLUME'],
    [{ steps: [{ type: 'ENV', args: ['A'] }] }, whole, '1', 'a value for each name'],
    [{ steps: [copy] }, undefined, '1', 'not uploaded'],
    [{ steps: [copy] }, gzipSync(whole).subarray(0, 40), '1', 'damaged'],
    [{ steps: [copy] }, await tarOf('../file'), '1', 'leads out'],
    [{ steps: [copy] }, await tarOf('another'), '1', 'has no file'],
    [{ startCmd: 'false', readyCmd: 'sleep infinity' }, whole, 'finalize', 'start command exited'],
    [{ fromImage: 'not a name' }, whole, 'base', 'malformed'],
  ];
  for (const [recipe, body, step, message] of cases) {
    const asked = await waiting('bad');
    if (body) await fetch(asked.url, { method: 'PUT', body });
    await start(asked, recipe);
    await expect.poll(async () => (await statusOf(asked)).status, PATIENTLY).toBe('error');
    expect((await statusOf(asked)).reason).toMatchObject({ step, message: expect.stringContaining(message) });
  }
  await expect(build(from().fromBaseImage().copy('leak', '/leak'), 'bad')).rejects.toThrow(/Step 1: .*secret/);
  expect([remains(), await Template.exists('bad', service.options)]).toEqual([before, false]);
});

test('an image comes only from a host that the policy and the guardrails allow wholly', async () => {
  const before = remains();
  const registry = await startOrigin();
  onTestFinished(() => registry.close());
  const image = `${registry.address}/app:v1`;
  const host = `https://${registry.address}`;
  const whole = { allow: `GET ${host}/**` };
  const textOf = (name: string, rules: object[]) => JSON.stringify({ version: 1, name, rules });
  const cases: [object[], object[], string][] = [
    [[], [], 'not allowed by the policy "pull"'],
    [[{ allow: `GET ${host}/v2/app/**` }], [], 'not allowed by the policy'],
    [[{ allow: `POST ${host}/**` }], [], 'not allowed by the policy'],
    [[{ ask: `GET ${host}/**` }], [], 'not allowed by the policy'],
    [[whole, { deny: `${host}/v2/private/**` }], [], 'not allowed by the policy'],
    [[{ ...whole, taint: 'private' }], [], 'not allowed by the policy'],
    [[whole], [{ deny: `${host}/v2/private/**` }], 'not allowed by the guardrails'],
    [[whole], [{ allow: 'https://api.example.test/**' }], 'not allowed by the guardrails'],
  ];
  await service.api.call('POST', '/v1/policies', { json: { text: textOf('pull', []) } });
  const key = await service.keyFor({ policies: ['pull'] });
  for (const [rules, guardrails, message] of cases) {
    await service.api.call('POST', '/v1/policies', { json: { text: textOf('pull', rules) } });
    await service.api.call('PUT', '/v1/guardrails', { json: { text: textOf('limits', guardrails) } });
    await expect(build(from().fromImage(image), 'pull', key)).rejects.toThrow(message);
  }
  await service.api.call('DELETE', '/v1/guardrails');
  const admin = await service.keyFor({ role: 'admin' });
  await expect(build(from().fromImage(image), 'pull', admin)).rejects.toThrow('by the policy "no-network"');
  const { entries } = await service.api.call('GET', '/v1/audit?kinds=admin');
  const pulls = entries.filter(({ action }) => action === 'template.pull');
  expect(pulls.map(({ target }) => target)).toEqual(Array(cases.length + 1).fill(`docker://${image}`));
  expect(remains()).toEqual(before);
});

test('hard links count as the copies that they become', async () => {
  const archive = pack();
  archive.entry({ name: 'file' }, Buffer.alloc(2 ** 24));
  for (let index = 0; index < 256; index++) archive.entry({ name: `link${index}`, type: 'link', linkname: 'file' });
  archive.finalize();
  const asked = await waiting('links');
  await fetch(asked.url, { method: 'PUT', body: await buffer(archive) });
  await start(asked, { steps: [{ type: 'COPY', args: ['file', '/file'], filesHash: HASH }] });
  await expect.poll(async () => (await statusOf(asked)).status, PATIENTLY).not.toBe('building');
  expect((await statusOf(asked)).reason?.message).toContain('The context has more than');
});

test("an upload's URL takes one hash, up to a size, for as long as its token and its build last", async () => {
  const put = async (url: string) => (await fetch(url, { method: 'PUT', body: 'x' })).status;
  const key = await service.keyFor();
  const { url } = await waiting('upload', key);
  expect([await put(url), await put(url.replace(HASH, 'b'.repeat(64))), await put(url.split('?')[0])]).toEqual([
    200, 401, 401,
  ]);
  await service.api.call('DELETE', `/v1/tokens/${key.tokenId}`);
  expect(await put(url)).toBe(401);
  await expect.poll(() => remains().scratch, PATIENTLY).toEqual([]);

  const large = await waiting('large');
  expect(await put(large.url)).toBe(200);
  const sending = request(large.url, { method: 'PUT', headers: { 'content-length': 2 ** 30 + 1 } });
  sending.on('error', () => {}).flushHeaders();
  const [reply] = await once(sending, 'response');
  sending.destroy();
  expect([reply.statusCode, reply.statusMessage]).toEqual([413, expect.stringContaining('at most 1024 MiB')]);
  expect([remains().scratch, await put(large.url)]).toEqual([[], 404]);
});

test('builds that run are listed and limited as Harbor expects, and a daemon that stops leaves nothing of them', async () => {
  const before = remains();
  const first = await endless('slow:1');
  expect((await rest('GET /templates/slow/tags')).body).toMatchObject([{ tag: '1', buildID: first.buildID }]);
  expect((await rest('POST /v3/templates', { name: 'slow:1' })).status).toBe(409);
  await expect(Sandbox.create(`slow:${first.buildID}`, service.options)).rejects.toThrow('does not exist');
  await Promise.all([2, 3, 4].map((tag) => endless(`slow:${tag}`)));
  expect((await rest('POST /v3/templates', { name: 'more' })).body).toEqual({
    code: 429,
    message: expect.stringContaining('maximum number of concurrent'),
  });
  await service.restart();
  expect(await statusOf(first)).toMatchObject({
    status: 'error',
    reason: { message: expect.stringContaining('daemon stopped') },
  });
  await expect.poll(remains, PATIENTLY).toEqual(before);
  expect(await outputs('app', 'cat /app/b.txt')).toEqual(['src/sub/b.txt']);
});

test('a build ends when an admin changes its policy', async () => {
  const key = await service.keyFor({ policies: ['other'] });
  const started = await endless('stale', key);
  await service.api.call('POST', '/v1/policies', { json: { text: 'version: 1\nname: other\nrules: []\n' } });
  await expect.poll(async () => (await statusOf(started, key)).reason?.message, PATIENTLY).toContain('was changed');
  expect(await service.list()).toEqual([]);
});

test("a tenant's builds are erased with it", async () => {
  const before = remains();
  const key = await service.keyFor({ role: 'admin', tenant: 'leaving' });
  await build(saying('gone'), 'app', key);
  await endless('slow', key);
  await service.api.call('DELETE', '/v1/tenants/leaving?force=true');
  await expect.poll(remains, PATIENTLY).toEqual(before);
  const database = openSqlite(service.home.database);
  expect(database.prepare("select * from template_builds where tenant = 'leaving'").all()).toEqual([]);
  database.close();
});
