// Installs the Python SDK as a user would, and runs its own tests against a daemon.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { json, text } from 'node:stream/consumers';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { ensurePythonTools } from '../../scripts/python-tools.js';
import { CLI, finish } from '../support/home.ts';
import { startOrigin } from '../support/origin.ts';
import { Service } from '../support/service.ts';

const ROOT = join(import.meta.dirname, '../..');
const PROJECT = join(ROOT, 'clients/python');

const ELSEWHERE = [
  // The SDK leaves repositories to the `outkey` command, which calls these.
  /\/repository|\/v1\/scans/,
  // `exec` and `tokens.revoke` do all that these do, over other routes.
  /\/exec$|^DELETE \/v1\/tokens/,
  // The tests call this, but a reply that its caller hangs up on is not measured.
  /^POST \/v1\/runs$/,
  /openapi/,
];

const service = new Service();
const scratch = mkdtempSync(join(tmpdir(), 'outkey-python-'));
const called = new Set<string>();
let python, origin, secure, harness;

async function run(command, args, env = {}) {
  const { code, stdout, stderr } = await finish(spawn(command, args, { env: { ...process.env, ...env } }));
  if (code !== 0) throw new Error(`${command} exited with ${code}:\n${stdout}${stderr}`);
  return stdout;
}

async function install(source, name) {
  const target = join(scratch, name);
  await run(python, ['-m', 'pip', 'install', '--quiet', '--no-deps', '--no-compile', '--target', target, source]);
  return target;
}

/** The daemon's own metrics say which routes were reached. A restart resets them. */
async function noteRoutes() {
  const metrics = await text(await service.api.open('GET', '/metrics'));
  for (const route of metrics.match(/(?<=route=")[^"]+/g) ?? []) called.add(route);
}

/** These are what `control` in the Python tests asks for. */
const ACTIONS = {
  '/stop': () => noteRoutes().then(() => service.stop()),
  '/start': () => service.start(),
  '/fetch': ({ sandbox, url, ...request }) => service.fetchAs(sandbox, url, request),
};

beforeAll(async () => {
  python = join(ensurePythonTools(), 'bin/python');
  origin = await startOrigin();
  secure = await startOrigin({ hosts: ['localhost'], handler: (_, response) => response.end('{"status":"ok"}') });
  service.host.hasTraffic = true;
  service.home.write('origin.pem', origin.ca);
  await service.open({ upstream: { hosts: { 'api.example.test': origin.address }, ca: ['origin.pem'] } });
  harness = createServer(async (request, response) => {
    try {
      response.end(JSON.stringify((await ACTIONS[request.url](await json(request))) ?? null));
    } catch (error) {
      response.writeHead(500).end(error.stack);
    }
  });
  await once(harness.listen(0, '127.0.0.1'), 'listening');
});

afterAll(async () => {
  harness?.close();
  await Promise.all([service.close(), origin?.close(), secure?.close()]);
  rmSync(scratch, { recursive: true });
});

test('the Python SDK installs from its path, passes its tests, and has a call for every route', async () => {
  const daemon = {
    home: service.home.root,
    url: service.url,
    secret: service.secret,
    command: [process.execPath, CLI],
    control: `http://127.0.0.1:${harness.address().port}`,
    secureUrl: `https://localhost:${secure.port}`,
    secureCa: service.home.write('secure.pem', secure.ca),
  };
  await run(python, ['-m', 'pytest', '-q', '--tb=short', '-p', 'no:cacheprovider', join(PROJECT, 'tests')], {
    PYTHONPATH: await install(PROJECT, 'from-path'),
    OUTKEY_TEST_DAEMON: JSON.stringify(daemon),
  });

  await noteRoutes();
  const { paths } = await service.api.call('GET', '/openapi.json');
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => `${method.toUpperCase()} ${path.replace(/\{(\w+)\}/g, ':$1')}`),
  );
  expect(routes.filter((route) => !called.has(route) && !ELSEWHERE.some((other) => other.test(route)))).toEqual([]);
});

test("the Python SDK installs from a git URL, with its types, one dependency and the daemon's version", async () => {
  // A copy is committed, so that the test sees uncommitted work and needs no checkout.
  const clone = join(scratch, 'clone');
  cpSync(PROJECT, join(clone, 'clients/python'), { recursive: true });
  const git = (...args) => run('git', ['-C', clone, ...args], { GIT_CONFIG_GLOBAL: '/dev/null' });
  await git('init');
  await git('add', '.');
  await git('-c', 'user.name=Test', '-c', 'user.email=test@example.test', 'commit', '-m', 'Add the SDK');

  const target = await install(`git+file://${clone}#subdirectory=clients/python`, 'from-git');
  const script = 'import outkey, importlib.metadata as m; print(m.version("outkey"), *m.requires("outkey"))';
  const { version } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
  expect((await run(python, ['-c', script], { PYTHONPATH: target })).split(' ')).toEqual([
    version,
    expect.stringMatching(/^httpx\b/),
  ]);
  expect(existsSync(join(target, 'outkey/py.typed'))).toBe(true);
});
