import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { startOrigin } from '../support/origin.ts';
import { KEY } from '../support/stage.ts';
import { service, startGuest } from './guest.ts';
import { compileJava, debianPackages } from './prepare.ts';
import { aptRoutes, npmRoutes, pipRoutes } from './registries.ts';

const [TOKEN, LOGIN, MIRROR] = ['token.example.test', 'login.example.test', 'mirror.example.test'];
const BEARER = { authorization: `Bearer ${KEY}` };
const BASIC = { authorization: `Basic ${btoa(`bot:${KEY}`)}` };
let guest, secure, plain;

const withKey = (method, path) => ({ method, path, secret: 'key', status: 200 });

beforeAll(async () => {
  [secure, plain] = [await startOrigin({ hosts: [TOKEN, LOGIN] }), await startOrigin({ plain: true })];
  guest = await startGuest(
    { [TOKEN]: secure, [LOGIN]: secure, [MIRROR]: plain },
    {
      credentials: {
        token: { secret: 'key', env: 'TOKEN', inject: 'bearer' },
        login: { secret: 'key', inject: { basic: { user: 'bot' } } },
      },
      rules: [
        { allow: `https://${TOKEN}/**`, credential: 'token' },
        { allow: `GET https://${LOGIN}/**`, credential: 'login' },
        { allow: `GET http://${MIRROR}/**` },
      ],
    },
  );
});
afterAll(() => guest?.close());

test('npm installs a scoped package, and publishes one', async () => {
  secure.handler = service(BEARER, await npmRoutes(guest.home, `https://${TOKEN}`));
  const output = await guest.sh(`
    printf 'registry=https://${TOKEN}/\n//${TOKEN}/:_authToken=\${TOKEN}\n' >~/.npmrc
    mkdir app && cd app && echo '{"name":"@acme/app","version":"1.0.0"}' >package.json
    npm install @acme/greet >&2
    npm publish >&2
    node -r @acme/greet -e ''`);
  expect(output).toBe('hello');
  await guest.expectAudited(withKey('GET', '/@acme/greet/-/greet-1.0.0.tgz'), withKey('PUT', '/@acme%2fapp'));
});

test.for([
  ['for the user', ''],
  ['in a virtual environment', 'python3 -m venv venv; . venv/bin/activate'],
])('pip installs %s', async ([, enter]) => {
  secure.handler = service(BASIC, await pipRoutes(guest.home));
  const script = `${enter}\npip install --no-cache-dir --index-url https://${LOGIN}/simple greet >&2; python3 -m greet`;
  expect(await guest.sh(script)).toBe('hello');
  await guest.expectAudited(withKey('GET', '/simple/greet/'), withKey('GET', '/files/greet-1.0-py3-none-any.whl'));
});

function aptInstall(url, name) {
  const only = '-oDir::Etc::SourceList=/tmp/test.list';
  return guest.sh(`
    echo 'deb [trusted=yes] ${url} /' >/tmp/test.list
    sudo apt-get ${only} update
    sudo DEBIAN_FRONTEND=noninteractive apt-get ${only} install --yes --no-install-recommends ${name} >&2`);
}

test('apt installs from a private repository', async () => {
  secure.handler = service(BASIC, await aptRoutes(await debianPackages(guest, ['hello'])));
  await aptInstall(`https://${LOGIN}`, 'hello');
  expect(await guest.sh('hello')).toBe('Hello, world!');
  await guest.expectAudited(withKey('GET', '/pool/0.deb'));
});

test('H10: apt installs Java over plain HTTP, and that needs no proxy setting and no trust store', async () => {
  plain.handler = service({}, await aptRoutes(await debianPackages(guest, ['default-jre-headless'])));
  await aptInstall(`http://${MIRROR}`, 'default-jre-headless');
  await guest.expectAudited({ scheme: 'http', path: '/pool/0.deb', secret: null, status: 200 });

  secure.handler = service(BEARER, { 'POST /java': ({ body }, response) => response.end(body) });
  await guest.copyIn(await compileJava(join(guest.home.root, 'classes')), '/home/user/classes');
  expect(await guest.sh(`java -cp classes Client https://${TOKEN}/java`)).toBe('HTTP_2 200 streamed\n200 buffered');
  await guest.expectAudited(withKey('POST', '/java'));
});
