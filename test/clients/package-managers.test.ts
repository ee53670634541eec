// Each registry's preset, with its real client on the host: a download, and one refusal.
import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { KEY } from '../support/stage.ts';
import { service } from './guest.ts';
import { hostArchives, hostPython } from './prepare.ts';
import { aptRoutes, pipRoutes } from './registries.ts';
import { Answer, mock } from './vendors/mock.ts';
import { cargoRoutes, FILES, goRoutes, HOST, hubRoutes, mavenRoutes, npmRoutes, pom } from './vendors/registries.ts';
import { stageFor } from './vendors/stage.ts';

const [REGISTRY, files] = [`https://${HOST}`, `https://${FILES}`];
const [BASIC, BEARER] = [`Basic ${btoa(`bot:${KEY}`)}`, `Bearer ${KEY}`];
const lacks = (program) => !process.env.PATH.split(':').some((folder) => existsSync(join(folder, program)));

/** The registry wants the key, and the host of its files must never see it. */
async function open(use, authorization, routesFor) {
  const stage = await stageFor({ use: { secret: 'key', ...use }, secrets: { key: KEY } });
  const refuse = ({ headers }) =>
    headers.authorization === (headers.host === FILES ? undefined : authorization) ? undefined : new Answer(401);
  if (routesFor) stage.origin.handler = mock(await routesFor(stage.home), refuse);
  return stage;
}

test('go', async () => {
  const use = { preset: 'go', url: REGISTRY, files, user: 'bot', modules: ['example.test/%21acme'] };
  const stage = await open(use, BASIC, goRoutes);
  stage.home.write('app/go.mod', 'module app\n\ngo 1.19\n');
  const env = { GOPROXY: REGISTRY, GOSUMDB: 'off', GOTOOLCHAIN: 'local', GOFLAGS: '-modcacherw', GOTELEMETRY: 'off' };
  const script = 'cd app; go mod download example.test/Acme/greet@latest; go list -m example.test/Acme/greet@latest';
  expect(await stage.day(script, env)).toBe('example.test/Acme/greet v1.0.0');
  // The command looks a version up twice, with no wait between.
  await stage.refused('cd app; go mod download example.test/outsider/greet@v1.0.0', env, 2);
});

test.skipIf(lacks('cargo'))('cargo', async () => {
  const stage = await open(
    { preset: 'cargo', url: `${REGISTRY}/index`, privateFiles: `${REGISTRY}/crates` },
    KEY,
    cargoRoutes,
  );
  const manifest = '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\n';
  stage.home.write('app/Cargo.toml', `${manifest}greet = { version = "1", registry = "acme" }\n`);
  stage.home.write('app/src/lib.rs', '');
  const env = {
    RUSTUP_HOME: process.env.RUSTUP_HOME ?? join(homedir(), '.rustup'),
    CARGO_REGISTRIES_ACME_INDEX: `sparse+${REGISTRY}/index/`,
    CARGO_REGISTRIES_ACME_TOKEN: stage.broker.env.CARGO_REGISTRY_TOKEN,
  };
  expect(await stage.day('cd app; cargo fetch; cargo tree', env)).toContain('greet v1.0.0');
  await stage.refused('cargo yank --registry acme greet@1.0.0', env);
});

test.skipIf(lacks('mvn'))('Maven', async () => {
  const stage = await open({ preset: 'maven', url: `${REGISTRY}/maven`, user: 'bot' }, BASIC, mavenRoutes);
  const { port, password } = new URL(stage.broker.proxyUrl);
  const login = `<username>outkey</username><password>${password}</password>`;
  const proxy = `<proxy><protocol>https</protocol><host>127.0.0.1</host><port>${port}</port>${login}</proxy>`;
  const mirror = '<mirror><id>acme</id><mirrorOf>*</mirrorOf><url>${env.MIRROR}</url></mirror>';
  stage.home.write('settings.xml', `<settings><proxies>${proxy}</proxies><mirrors>${mirror}</mirrors></settings>`);
  const parent = '<groupId>test.acme</groupId><artifactId>base</artifactId><version>1.0</version><relativePath/>';
  stage.home.write('pom.xml', pom('app', `<parent>${parent}</parent>`));
  await stage.day('keytool -importcert -noprompt -file "$SSL_CERT_FILE" -keystore roots.p12 -storepass changeit');
  const trust = '-Djavax.net.ssl.trustStore=roots.p12 -Djavax.net.ssl.trustStorePassword=changeit';
  const MAVEN_OPTS = `${trust} -Djdk.http.auth.tunneling.disabledSchemes=`;
  const mvn = 'mvn -B -C -s settings.xml -gs settings.xml validate -Dmaven.repo.local=';
  expect(await stage.day(`${mvn}first`, { MAVEN_OPTS, MIRROR: `${REGISTRY}/maven` })).toContain('BUILD SUCCESS');
  await stage.refused(`${mvn}second`, { MAVEN_OPTS, MIRROR: `${REGISTRY}/other` });
});

test('huggingface_hub', async () => {
  const stage = await open({ preset: 'huggingface', url: REGISTRY, files, models: 'acme/small' }, BEARER, hubRoutes);
  const env = {
    PYTHONPATH: await hostPython(['huggingface_hub']),
    HF_ENDPOINT: REGISTRY,
    HF_HUB_DISABLE_TELEMETRY: '1',
  };
  const download = (model) => `python3 -c "import huggingface_hub as hub; print(hub.snapshot_download('${model}'))"`;
  expect(await stage.day(`cd "$(${download('acme/small')})"; cat *`, env)).toBe('{"model_type":"test"}weights');
  await stage.refused(download('outsider/small'), env);
});

test('npm, from a registry laid out as GitHub Packages is', async () => {
  const stage = await open({ preset: 'npm@2', url: REGISTRY, files }, BEARER, npmRoutes);
  stage.home.write('.npmrc', `registry=${REGISTRY}/\n//${HOST}/:_authToken=\${NPM_TOKEN}\nupdate-notifier=false\n`);
  stage.home.write('app/package.json', '{"name":"@acme/app","version":"1.0.0"}');
  const env = { npm_config_globalconfig: stage.home.write('empty', ''), npm_config_fetch_retries: '0' };
  expect(await stage.day('cd app; npm install @acme/greet >&2; node -r @acme/greet -e ""', env)).toBe('hello');
  await stage.refused('cd app; npm publish', env);
});

test('pip', async () => {
  const stage = await open({
    preset: 'pip',
    url: `${REGISTRY}/simple`,
    privateFiles: `${REGISTRY}/files`,
    user: 'bot',
  });
  stage.origin.handler = service({ authorization: BASIC }, await pipRoutes(stage.home));
  const pip = 'python3 -m pip --disable-pip-version-check install --target site --index-url';
  const env = { PIP_CONFIG_FILE: '/dev/null', PYTHONPATH: 'site' };
  expect(await stage.day(`${pip} ${REGISTRY}/simple greet >&2; python3 -m greet`, env)).toBe('hello');
  await stage.refused(`${pip} ${REGISTRY}/simple ${REGISTRY}/other/other-1.0-py3-none-any.whl`, env);
});

test('apt', async () => {
  const stage = await open({ preset: 'apt', url: REGISTRY, user: 'bot' });
  stage.origin.handler = service(
    { authorization: BASIC },
    await aptRoutes(await hostArchives(['hello']), '/dists/flat'),
  );
  const { root } = stage.home;
  const places = {
    'Etc::SourceList': 'sources.list',
    'Etc::Parts': 'none',
    'Etc::SourceParts': 'none',
    State: '',
    Cache: '',
  };
  const settings = Object.entries(places).map(([name, path]) => `Dir::${name} "${join(root, path)}";\n`);
  const trust = `Acquire::https::CaInfo "${stage.broker.caFile}";\nAPT::Sandbox::User "root";\n`;
  const env = { APT_CONFIG: stage.home.write('apt.conf', settings.join('') + trust) };
  const update = (url) =>
    `mkdir -p none lists/partial; echo 'deb [trusted=yes] ${url} dists/flat/' >sources.list; apt-get update`;
  expect(await stage.day(`${update(REGISTRY)} >&2; apt-get download hello >&2; ls *.deb`, env)).toMatch(/^hello_/);
  await stage.refused(update(`${REGISTRY}/other`), env);
});
