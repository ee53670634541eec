import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { Outkey } from '../../clients/sdk/index.ts';
import { Transport } from '../../clients/sdk/transport.ts';
import { runProgram } from '../../core/program.ts';
import { freePorts } from '../support/conda.ts';
import { eventually } from '../support/eventually.ts';
import { finish } from '../support/home.ts';
import { assertNoLeaks } from '../support/leaks.ts';
import { compileProbe, installImageTools, makeImage, registryOf, writeLayout } from '../support/oci.ts';
import { startOrigin } from '../support/origin.ts';
import { listProcesses } from '../support/processes.ts';
import { World, VMM } from '../support/world.ts';

const world = new World();
const API = 'https://api.example.test';
let registry, config, url, probe, scratchImage, layouts;

const inHome = (...parts) => join(world.home.root, ...parts);
const builds = () => readdirSync(inHome('templates')).filter((name) => name.includes('.'));
const build = (name, ...flags) => world.home.run(['template', 'build', name, ...flags]);
const mustBuild = (name, ...flags) => world.cli(['template', 'build', name, ...flags]);
const words = (...args) => JSON.stringify(['probe', ...args]);
const layoutOf = (image) => `oci:${writeLayout(image, inHome('images', `${(layouts = (layouts ?? 0) + 1)}`))}:v1`;
const listed = async () => (await world.api.call('GET', '/v1/templates')).templates;
const withToken = async (json) => {
  const { token } = await world.api.call('POST', '/v1/tokens', { json: { name: 'test', ...json } });
  return new Transport({ url, token });
};

async function ask(id, ...args) {
  const { exitCode, stdout, stderr } = await world.exec(id, ['probe', ...args]);
  if (exitCode !== 0) throw new Error(`probe exited with ${exitCode}: ${stdout}${stderr}`);
  return stdout.trim();
}

async function buildOver(api, json, query = '') {
  const lines = [];
  for await (const line of api.lines('POST', `/v1/templates${query}`, { json })) lines.push(line);
  return lines.at(-1).template;
}

/** Starts a build, and returns once it has printed `text`. */
async function buildUntil(text, name, ...flags) {
  const child = world.home.spawn(['template', 'build', name, ...flags]);
  for (let seen = ''; !seen.includes(text);) seen += await once(child.stderr, 'data');
  return child;
}

async function expectNothingLeft() {
  await eventually(async () => {
    expect([await world.list(), builds(), await listed()]).toEqual([[], [], []]);
    expect(listProcesses().filter(({ argv }) => argv.some((word) => word.includes(inHome('scratch'))))).toEqual([]);
    expect(String(await runProgram('losetup', ['--list']))).not.toContain(world.home.root);
    await assertNoLeaks(world);
  });
}

beforeAll(async () => {
  await installImageTools();
  const [port] = await freePorts(1);
  [registry, url] = [await startOrigin({ hosts: ['127.0.0.1'] }), new URL(`http://127.0.0.1:${port}`)];
  config = { api: { listen: url.host }, sandbox: { memoryMiB: 256 }, upstream: { ca: ['registry.pem'] } };
  await world.open(config, (home) => home.write('registry.pem', registry.ca));
  probe = { name: 'opt/bin/probe', mode: 0o755, content: await compileProbe(world.home.root) };
  scratchImage = await makeImage([[probe]], { env: ['PATH=/opt/bin', 'GREETING=a=b c'] });
}, 900_000);

afterEach(async () => {
  await world.removeAll();
  for (const { name } of await listed()) await world.api.call('DELETE', `/v1/templates/${name}`);
});
afterAll(() => registry.close().then(() => world.close()));

describe('an image with one static program and nothing else', { timeout: 600_000 }, () => {
  test('is set up through the broker, and its sandboxes find the start command running', async () => {
    const { code, stdout, stderr } = await build(
      ...['app', '--image', layoutOf(scratchImage), '--policy', 'agent', '--env', 'STAGE=built'],
      ...['--setup', words('get', `${API}/v1/setup`), '--root-setup', words('write', '/etc/motd', 'hello')],
      ...['--start', words('serve'), '--ready', words('get', 'http://localhost:8080')],
    );
    expect({ code, stdout, stderr }).toMatchObject({ code: 0, stdout: 'app\n' });
    expect(world.origin.requests.at(-1).headers.authorization).toBe(`Bearer ${world.secret}`);
    const builder = /sb-\w+/.exec(stderr)[0];
    const [remembered] = /(?<=^ {2})[\da-f]{16}$/m.exec(stderr);
    expect(await listed()).toMatchObject([{ name: 'app', imageDigest: scratchImage.config.digest, memoryMiB: 256 }]);
    expect([await world.list(), builds().length]).toEqual([[], 1]);

    const id = await world.cli(['create', '--template', 'app', '--policy', 'agent']);
    expect(await ask(id, 'get', 'http://localhost:8080')).toBe(remembered);
    expect(await ask(id, 'read', '/etc/motd')).toBe('hello');
    expect([await ask(id, 'env', 'GREETING'), await ask(id, 'env', 'STAGE')]).toEqual(['a=b c', 'built']);
    expect([await ask(id, 'id'), await ask(id, 'env', 'HOME')]).toEqual(['1000', '/home/user']);
    for (const path of ['own', '/tmp/shared']) await ask(id, 'write', path, 'x');
    expect(await ask(id, 'get', `${API}/v1/later`)).toBe('ok');
    expect(await world.get(id)).toMatchObject({ template: 'app', parent: null });

    await eventually(async () =>
      expect(await world.home.auditEntries()).toMatchObject([
        { sandbox: builder, path: '/v1/setup', secret: 'api-key' },
        { sandbox: id, path: '/v1/later' },
      ]),
    );
    const acts = (await world.api.call('GET', '/v1/audit?kinds=admin')).entries;
    expect(acts[0]).toMatchObject({ action: 'template.build', target: 'app', details: { sandbox: builder } });
    expect((await world.home.run(['run', '--template', 'app', '--', 'probe', 'get', `${API}/v1/a`])).code).toBe(22);
    for (const file of ['memory', 'disk'])
      await expect(runProgram('grep', ['-qaF', world.secret, inHome('templates', builds()[0], file)])).rejects.toThrow(
        'exit code 1',
      );
  });

  test('comes from an archive of either kind, keeping its accounts, roots and whiteouts', async () => {
    const first = [
      { name: 'etc/passwd', content: 'root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh' },
      { name: 'etc/pki/tls/certs/ca-bundle.crt', content: registry.ca },
      { name: 'gone', content: 'x' },
      { name: 'owned', content: 'x', uid: 1000, mode: 0o4750 },
    ];
    const layout = layoutOf(await makeImage([first, [probe, { name: '.wh.gone' }]], { env: ['PATH=/opt/bin'] }));
    for (const kind of ['docker-archive', 'oci-archive']) {
      await runProgram('skopeo', ['copy', layout, `${kind}:${inHome(kind)}`]);
      await mustBuild('app', '--image', `${kind}:${inHome(kind)}`);
      const id = await world.create({ template: 'app' });
      const stat = (path) => world.api.call('GET', `/v1/sandboxes/${id}/files/stat?path=${path}`);
      expect([await ask(id, 'id'), await ask(id, 'get', `${API}/v1/a`)]).toEqual(['1001', 'ok']);
      expect(await stat('/owned')).toMatchObject({ uid: 1000, mode: 0o4750 });
      await expect(stat('/gone')).rejects.toMatchObject({ code: 'not_found' });
      const bundle = `${registry.ca.trim()}\n${await world.cli(['ca', 'show'])}`;
      for (const path of ['/etc/ssl/certs/ca-certificates.crt', '/etc/pki/tls/certs/ca-bundle.crt'])
        expect(await ask(id, 'read', path)).toBe(bundle);
    }
  });

  test('comes from a registry that wants a login, with zstd layers', async () => {
    registry.handler = registryOf(await makeImage([[probe]], { compression: 'zstd' }), 'bot:password');
    const image = `${registry.address}/app:v1`;
    expect(await build('app', '--image', image)).toMatchObject({ code: 1, stderr: expect.stringContaining('login') });
    const login = world.home.write('auth.json', `{"auths":{"${registry.address}":{"auth":"${btoa('bot:password')}"}}}`);
    await mustBuild('app', '--image', image, '--auth-file', login);
    expect(await world.cli(['run', '--template', 'app', '--', '/opt/bin/probe', 'id'])).toBe('1000');
  });
});

describe('a hostile image', { timeout: 600_000 }, () => {
  test('writes and reads nothing outside its root', async () => {
    const outside = inHome('outside');
    mkdirSync(outside);
    const victim = world.home.write('outside/victim', 'untouched');
    const before = statSync(victim);
    const climb = `${'../'.repeat(20)}${outside.slice(1)}`;
    const link = (name, linkname, type = 'symlink') => ({ name, linkname, type });
    const file = (name) => ({ name, content: 'planted' });
    const escapes = [
      [probe, file(`${climb}/dots`), file(`${outside}/absolute`), link('abs', outside), link('rel', climb)],
      [file('abs/through-abs'), file('rel/through-rel'), file('abs/.wh.victim'), link('etc/passwd', victim)],
      [link('etc/hosts', victim), { name: 'zero', type: 'character-device' }],
    ];
    await mustBuild('app', '--image', layoutOf(await makeImage(escapes, { env: ['PATH=/opt/bin'] })));
    const id = await world.create({ template: 'app' });
    for (const name of ['dots', 'absolute', 'through-abs', 'through-rel'])
      expect(await ask(id, 'read', `${outside}/${name}`)).toBe('planted');
    expect(await ask(id, 'read', '/etc/passwd')).not.toContain('untouched');

    const hardLink = layoutOf(await makeImage([[link('stolen', `${climb}/victim`, 'link')]]));
    expect((await build('other', '--image', hardLink)).stderr).toContain('Unpacking the image failed');

    // A layout whose layer is a link to a file beside it.
    const image = await makeImage([[file('a')]]);
    const [[digest, layer]] = [...image.blobs].slice(1);
    image.blobs.delete(digest);
    const layout = layoutOf(image);
    symlinkSync(world.home.write('layer', layer), join(layout.split(':')[1], 'blobs', digest.replace(':', '/')));
    expect((await build('other', '--image', layout)).stderr).toContain('Fetching the image failed');

    expect([readdirSync(outside), readFileSync(victim, 'utf8')]).toEqual([['victim'], 'untouched']);
    expect(statSync(victim).ctimeMs).toBe(before.ctimeMs);
  });

  test('is refused if it is too large, has too many files, is for another CPU or cannot boot', async () => {
    const many = Array.from({ length: 3000 }, (_, index) => ({ name: `${index}` }));
    const cases = [
      [await makeImage([[{ name: 'bomb', content: Buffer.alloc(64 << 20) }]]), 'do not fit in 16 MiB'],
      [await makeImage([many]), 'do not fit in 16 MiB'],
      [await makeImage([[]], { architecture: 'arm64\x1b[2J' }), 'is for linux/arm64\\u{1b}[2J'],
      [await makeImage([[{ name: 'etc' }]]), 'The image cannot be prepared'],
      [await makeImage([[{ name: 'proc' }]]), 'The image did not boot'],
    ];
    for (const [image, complaint] of cases) {
      const result = await build('app', '--image', layoutOf(image), '--unpack-limit', '16M');
      expect(result).toMatchObject({ code: 1, stderr: expect.stringContaining(complaint) });
    }
    await expectNothingLeft();
  });
});

describe('a template of the base image', { timeout: 600_000 }, () => {
  const marked = (mark) => mustBuild('tools', '--setup', `echo ${mark} >mark`);

  test('is outlived by its sandboxes, outlives the daemon, and goes with the last that needs it', async () => {
    await marked('one');
    const [paused, running] = [await world.create({ template: 'tools' }), await world.create({ template: 'tools' })];
    await world.remember(paused, 'kept');
    await world.post(paused, 'pause');
    await marked('two');
    await world.killDaemon();
    await world.cli(['ls']);
    const sandbox = await new Outkey({ home: world.home.root }).create({ template: 'tools' });
    expect((await sandbox.exec('cat mark')).stdout).toBe('two\n');
    await sandbox.remove();
    expect(builds()).toHaveLength(2);

    await world.cli(['template', 'rm', 'tools']);
    expect(builds()).toHaveLength(1);
    await expect(world.create({ template: 'tools' })).rejects.toMatchObject({ code: 'not_found' });
    await world.cli(['down']);
    await world.cli(['ls']);
    const [branch] = await world.branch(paused);
    expect([await world.recall(branch), await world.sh(running, 'cat mark')]).toEqual(['kept', 'one']);
    await world.removeAll();
    await expectNothingLeft();
  });

  test("has the CA in OpenSSL's folder, also after the roots are rebuilt", async () => {
    const check = 'openssl verify -no-CAfile -no-CAstore -CApath /etc/ssl/certs /etc/ssl/certs/outkey.pem';
    const steps = ['--setup', check, '--root-setup', 'update-ca-certificates', '--setup', check];
    const { code, stderr } = await build('tools', '--policy', 'agent', ...steps, '--setup', `curl -sSf ${API}/v1/a`);
    expect({ code, stderr }).toEqual({ code: 0, stderr: expect.stringMatching(/(outkey.pem: OK.*){2}/s) });
  });

  test('has its own size, and is refused under another VMM', async () => {
    await mustBuild('tools', '--disk', '512M');
    expect(await world.cli(['template', 'ls'])).toMatch(/^tools +base +1 +256M +512M/m);
    expect(await world.get(await world.create({ template: 'tools', diskMiB: 512 }))).toMatchObject({ diskMiB: 512 });
    expect(await world.get(await world.create({ template: 'base' }))).toMatchObject({ template: 'base' });
    for (const json of [{ cpus: 2 }, { from: 'cp-1' }])
      await expect(world.create({ template: 'tools', ...json })).rejects.toMatchObject({ code: 'invalid_input' });

    await world.removeAll();
    await world.cli(['down']);
    const manifest = inHome('templates', builds()[0], 'template.json');
    const other = VMM === 'qemu' ? 'firecracker' : 'qemu';
    writeFileSync(manifest, readFileSync(manifest, 'utf8').replace(`"${VMM}"`, `"${other}"`));
    expect((await world.home.run(['template', 'ls'])).stderr).toContain(`was built under ${other}`);
    await expect(world.create({ template: 'tools' })).rejects.toMatchObject({ code: 'conflict' });
  });

  test('keeps its name when a rebuild fails, and shows the output as text', async () => {
    await marked('one');
    const failures = [
      [['--setup', String.raw`printf 'a\033[2Jb'; exit 3`], /a\\u\{1b\}\[2Jb\n.*Set-up command 1 exited with 3/],
      [['--start', 'exit 4', '--ready', 'false'], /The start command exited with 4/],
      [['--ready', 'no-such-program'], /The ready command exited with 127/],
      [['--ready', 'false', '--timeout', '5s'], /took more than 5 s/],
    ];
    for (const [flags, complaint] of failures)
      expect(await build('tools', ...flags)).toMatchObject({ code: 1, stderr: expect.stringMatching(complaint) });
    expect(builds()).toHaveLength(1);
    expect(await world.cli(['run', '--template', 'tools', '--', 'cat', 'mark'])).toBe('one');
  });

  test("carries neither its builder's grants nor its connections, and no operator can reach the builder", async () => {
    const held = new Promise((resolve) => {
      world.origin.handler = (request, response) => (request.url === '/v1/held' ? resolve() : response.end('ok'));
    });
    const child = await buildUntil(
      ...['Set-up', 'tools', '--policy', 'agent', '--setup', `until curl -sf ${API}/granted; do sleep 1; done`],
      ...['--start', `curl -s ${API}/v1/held; echo $? >cut; sleep 9999`, '--ready', 'test -e go'],
    );
    const [{ id: builder }] = await world.list();
    const operator = await withToken({ role: 'operator', policies: ['agent'], shared: true });
    await expect(operator.call('GET', `/v1/sandboxes/${builder}`)).rejects.toMatchObject({ code: 'not_found' });
    expect((await build('tools')).stderr).toContain('is being built');
    await world.cli(['grant', builder, `GET ${API}/granted`, '--for', '1h', '--reason', 'test']);
    await held;
    await world.sh(builder, 'touch go');
    expect((await finish(child)).code).toBe(0);

    const { id } = await operator.call('POST', '/v1/sandboxes', { json: { template: 'tools', policy: 'agent' } });
    expect(await world.sh(id, `curl -s -o /dev/null -w '%{http_code}' ${API}/granted`)).toBe('403');
    expect(await world.sh(id, 'until test -s cut; do sleep 0.2; done; cat cut')).not.toBe('0');
  });
});

describe('an interrupted build leaves nothing', { timeout: 600_000 }, () => {
  const stalled = () => new Promise((resolve) => (registry.handler = resolve));
  const stages = {
    async 'in the fetch'() {
      const [asked, child] = [stalled(), buildUntil('Fetching', 'app', '--image', `${registry.address}/app:v1`)];
      return asked.then(() => child);
    },
    'in a command': () => buildUntil('Start', 'app', '--image', layoutOf(scratchImage), ...neverReady),
  };
  const neverReady = ['--start', words('serve'), '--ready', words('read', '/none')];

  test.each(Object.keys(stages))('when its caller or the daemon is killed %s', async (stage) => {
    (await stages[stage]()).kill('SIGKILL');
    await expectNothingLeft();
    const ending = finish(await stages[stage]());
    await world.killDaemon();
    expect((await ending).code).toBe(1);
    await world.cli(['ls']);
    await expectNothingLeft();
  });
});

test("a token names no image, and sees only its own tenant's templates", async () => {
  const stranger = await withToken({ role: 'admin', tenant: 'other' });
  const image = layoutOf(scratchImage);
  await mustBuild('ours');
  for (const [json, query] of [[{ image }], [{ authFile: inHome('auth.json') }], [{}, '?tenant=default']])
    await expect(buildOver(stranger, { name: 'a', ...json }, query)).rejects.toMatchObject({ status: 403 });
  await expect(stranger.call('DELETE', '/v1/templates/ours')).rejects.toMatchObject({ status: 404 });
  const create = (template) => stranger.call('POST', '/v1/sandboxes', { json: { template } });
  await expect(create('ours')).rejects.toMatchObject({ status: 404 });

  expect(await buildOver(world.api, { name: 'theirs', image }, '?tenant=other')).toMatchObject({ name: 'theirs' });
  expect(await stranger.call('GET', '/v1/templates')).toMatchObject({ templates: [{ name: 'theirs' }] });
  expect(await listed()).toMatchObject([{ name: 'ours' }]);
  await stranger.call('DELETE', `/v1/sandboxes/${(await create('theirs')).id}`);
  await stranger.call('DELETE', '/v1/templates/theirs');
}, 600_000);

test('bad input is refused before anything is built', async () => {
  const cases = [
    ...['base', '../up', 'A', ''].map((name) => [{ name }, 'invalid_input']),
    ...['oci:relative', 'dir:/tmp', 'docker://a:b@127.0.0.1:1/c', '-x'].map((image) => [{ image }, 'invalid_input']),
    [{ image: `oci:${inHome('none')}` }, 'not_found'],
    [{ image: `oci-archive:${world.home.root}` }, 'not_found'],
    [{ policy: 'unknown' }, 'not_found'],
    [{ setup: Array(101).fill({ command: ['true'] }) }, 'invalid_input'],
  ];
  for (const [json, code] of cases)
    await expect(buildOver(world.api, { name: 'a', ...json })).rejects.toMatchObject({ code });
  expect((await build('a', '--image', './app.tar')).stderr).toContain('before a path');
  expect((await world.home.run(['template', 'rm', 'none', 'base'])).stderr).toMatch(/no template.*built-in/s);
  expect(existsSync(inHome('none'))).toBe(false);
});

test('the warm pool serves a template without a shell, and lets go of it with its name', async () => {
  await world.cli(['down']);
  world.configure({ ...config, sandbox: { memoryMiB: 320 }, pool: { size: 1 } });
  await mustBuild('app', '--image', layoutOf(scratchImage));
  const warm = async () => (await world.api.call('GET', '/healthz')).warm;
  await eventually(async () => expect(await warm()).toBe(1));
  const [waiting] = world.machines();
  const id = await world.create({ template: 'app' });
  expect([(await world.get(id)).machine, await ask(id, 'get', `${API}/v1/a`)]).toEqual([waiting, 'ok']);
  await world.cli(['template', 'rm', 'app']);
  await world.removeAll();
  await expectNothingLeft();
}, 600_000);

test('an image with a huge /etc/passwd is refused', async () => {
  const image = await makeImage([[probe, { name: 'etc/passwd', content: 'a\n'.repeat(1_000_000) }]]);
  expect((await build('app', '--image', layoutOf(image))).stderr).toContain('more than the 131072 bytes');
  await expectNothingLeft();
});

test('of the sizes that no sandbox has, only the last few keep their templates', { timeout: 600_000 }, async () => {
  const sizes = () =>
    readdirSync(inHome('templates'))
      .map((id) => JSON.parse(readFileSync(inHome('templates', id, 'template.json'))).shape.memoryMiB)
      .filter((size) => size > 256);
  const kept = await world.create({ memoryMiB: 258 });
  await world.post(kept, 'pause');
  for (const memoryMiB of [260, 262, 264, 266, 268])
    await world.api.call('DELETE', `/v1/sandboxes/${await world.create({ memoryMiB })}`);
  expect(sizes().sort()).toEqual([258, 262, 264, 266, 268]);
  expect(await world.sh(kept, 'echo whole')).toBe('whole');
});
