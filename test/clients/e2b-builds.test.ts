// E2B's JavaScript SDK builds templates on real guests. test/service has the names, tags and guards.
import { chmodSync, readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { Sandbox, Template, waitForFile } from 'e2b';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { REGISTRY, RegistryWorld } from './registry-world.ts';

const world = new RegistryWorld();
const PATIENTLY = { timeout: 600_000, interval: 500 };
const inHome = (...parts: string[]) => join(world.home.root, ...parts);
const from = () => Template({ fileContextPath: inHome('app') });
const build = (recipe, name: string) => Template.build(recipe, name, world.options);

beforeAll(async () => {
  await world.open();
  for (const name of ['src/a.txt', 'src/sub/b.txt']) world.home.write(`app/${name}`, name);
  chmodSync(inHome('app/src/a.txt'), 0o640);
  symlinkSync('a.txt', inHome('app/src/link'));
});
afterAll(() => world.close());

async function linesOf(template: string, script: string): Promise<string[]> {
  const sandbox = await Sandbox.create(template, world.options);
  const { stdout } = await sandbox.commands.run(script, { timeoutMs: 0 });
  await sandbox.kill();
  return stdout.trimEnd().split('\n');
}

test("a build runs under the key's policy, and its start command lives on in a template that is built on it", async () => {
  const call = (host: string) =>
    `curl -s -o /dev/null -w '%{http_code} ' -H "Authorization: Bearer $API_KEY" https://${host}/v1/a`;
  const recipe = from()
    .fromBaseImage()
    .setEnvs({ STAGE: 'one' })
    .setWorkdir('/app')
    .runCmd(`(${call('api.example.test')}; ${call('other.example.test')}; echo $STAGE) >statuses`)
    .copy('.', 'all')
    .copy('src/a.txt', 'b', { user: 'user', mode: 0o600 })
    .setStartCmd('echo $$ >pid; exec sleep infinity', waitForFile('pid'));
  await build(recipe, 'web');
  expect(world.origin.requests).toMatchObject([{ headers: { authorization: `Bearer ${world.secret}` } }]);
  await build(from().fromTemplate('web').setEnvs({ STAGE: '$STAGE two' }).runCmd('pwd >where'), 'child');
  const script = "cat statuses where /proc/$(<pid)/comm; echo $STAGE; stat -c '%U %a %N' all/src/{a.txt,link} b";
  expect(await linesOf('child', script)).toEqual([
    ...['200 403 one', '/app', 'sleep', 'one two'],
    ...["root 640 'all/src/a.txt'", "root 777 'all/src/link' -> 'a.txt'", "user 600 'b'"],
  ]);
});

test('an image comes with a login, and from no address that the configuration does not list', async () => {
  world.needsLogin = true;
  const { address } = world.registry;
  const text = `version: 1\nname: direct\nrules:\n  - allow: GET https://${address}/**\n`;
  await world.api.call('POST', '/v1/policies', { json: { text } });
  const key = await world.keyFor('--role', 'operator', '--policy', 'direct');
  await expect(Template.build(from().fromImage(`${address}/app:v1`), 'image', key)).rejects.toThrow(
    /Base: .*under upstream/s,
  );
  expect(world.registry.requests).toEqual([]);
  const image = `${REGISTRY}/app:v1`;
  await expect(build(from().fromImage(image), 'image')).rejects.toThrow('its login');
  await build(
    from().fromImage(image, { username: 'bot', password: 'made-up' }).runCmd('id -un >who').setUser('root'),
    'image',
  );
  expect(await linesOf('image', 'cat /home/user/who; id -un; echo $ORIGIN')).toEqual(['user', 'root', 'the image']);
});

test('a daemon that is killed during a build leaves nothing of it, and the next one says so', async () => {
  const remains = () => [world.machines(), readdirSync(inHome('scratch')), readdirSync(inHome('templates'))];
  const before = remains();
  const recipe = from().fromBaseImage().copy('src', '/src').runCmd('sleep infinity');
  const started = await Template.buildInBackground(recipe, 'cut', world.options);
  const status = () => Template.getBuildStatus(started, world.options);
  await expect.poll(async () => JSON.stringify(await status()), PATIENTLY).toContain('Step 2');
  await world.killDaemon();
  await world.cli(['ls']);
  expect(await status()).toMatchObject({
    status: 'error',
    reason: { message: expect.stringContaining('daemon stopped') },
  });
  await expect.poll(remains, PATIENTLY).toEqual(before);
});

test("a registry cannot send the pull on to a host that the build's policy does not allow", async () => {
  const text = 'version: 1\nname: pull\nrules: [{ allow: GET https://api.example.test/** }]\n';
  await world.api.call('POST', '/v1/policies', { json: { text } });
  const key = await world.keyFor('--role', 'operator', '--policy', 'pull');
  world.origin.handler = (_, response) => response.writeHead(307, { location: 'https://layers.example.test/' }).end();
  await expect(Template.build(from().fromImage('api.example.test/app:v1'), 'moved', key)).rejects.toThrow(
    'A pull from layers.example.test is not allowed by the policy "pull"',
  );
});
