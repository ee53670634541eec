// The routes of a private module proxy, crate registry, Maven repository and model hub, each with one package.
import { hash } from 'node:crypto';
import { pack } from '../registries.ts';
import { Answer, file, redirect } from './mock.ts';

export const [HOST, FILES] = ['registry.example.test', 'files.example.test'];

/** https://go.dev/ref/mod#goproxy-protocol. A capital is written as "!", which go escapes, and its small letter. */
export async function goRoutes(home) {
  const [module, folder] = ['example.test/Acme/greet', `GET ${HOST}/example.test/%21acme/greet/@v`];
  const files = {
    [`${module}@v1.0.0/go.mod`]: `module ${module}\n`,
    [`${module}@v1.0.0/greet.go`]: 'package greet\n\nconst Text = "hello"\n',
  };
  const zip =
    'python3 -c "import sys, zipfile; z = zipfile.ZipFile(sys.argv[1], \'w\'); [z.write(f) for f in sys.argv[2:]]; z.close()"';
  return {
    [`${folder}/list`]: file('v1.0.0\n'),
    [`${folder}/v1.0.0.info`]: { Version: 'v1.0.0' },
    [`${folder}/v1.0.0.mod`]: file(`module ${module}\n`),
    [`${folder}/v1.0.0.zip`]: redirect(`https://${FILES}/greet.zip`),
    [`GET ${FILES}/greet.zip`]: file(
      await pack(home, 'module', files, `${zip} m.zip ${Object.keys(files).join(' ')}; cat m.zip`),
    ),
  };
}

/** https://doc.rust-lang.org/cargo/reference/registry-index.html */
export async function cargoRoutes(home) {
  const files = {
    'greet-1.0.0/Cargo.toml': '[package]\nname = "greet"\nversion = "1.0.0"\nedition = "2021"\n',
    'greet-1.0.0/src/lib.rs': '',
  };
  const crate = await pack(home, 'crate', files, 'tar -cz greet-1.0.0');
  const entry = { name: 'greet', vers: '1.0.0', deps: [], cksum: hash('sha256', crate), features: {}, yanked: false };
  return {
    [`GET ${HOST}/index/config.json`]: { dl: `https://${HOST}/crates`, api: `https://${HOST}` },
    [`GET ${HOST}/index/gr/ee/greet`]: entry,
    [`GET ${HOST}/crates/greet/1.0.0/download`]: file(crate),
  };
}

export const pom = (name, rest = '') =>
  `<project><modelVersion>4.0.0</modelVersion><groupId>test.acme</groupId><artifactId>${name}</artifactId>` +
  `<version>1.0</version><packaging>pom</packaging>${rest}</project>`;

/** https://maven.apache.org/repositories/layout.html */
export function mavenRoutes() {
  const path = `GET ${HOST}/maven/test/acme/base/1.0/base-1.0.pom`;
  return { [path]: file(pom('base')), [`${path}.sha1`]: file(hash('sha1', pom('base'))) };
}

/** The headers are those that file_download.py of huggingface_hub 2 reads. */
export function hubRoutes() {
  const [commit, config, weights] = ['1'.repeat(40), '{"model_type":"test"}', 'weights'];
  const [model, cache] = [`GET ${HOST}/api/models/acme/small`, `/api/resolve-cache/models/acme/small/${commit}`];
  const facts = { 'x-repo-commit': commit };
  const linked = { 'x-linked-etag': `"${hash('sha256', weights)}"`, 'x-linked-size': weights.length };
  const files = Object.entries({ 'config.json': config, 'model.bin': weights });
  const info = { id: 'acme/small', sha: commit, siblings: files.map(([rfilename]) => ({ rfilename })) };
  const tree = files.map(([path, text]) => ({ type: 'file', path, size: text.length, oid: hash('sha1', text) }));
  const byRevision = (revision) => ({
    [`${model}/revision/${revision}`]: info,
    [`${model}/tree/${revision}`]: tree,
    [`GET ${HOST}/acme/small/resolve/${revision}/config.json`]: new Answer(307, '', {
      ...facts,
      location: `${cache}/config.json`,
    }),
    [`GET ${HOST}/acme/small/resolve/${revision}/model.bin`]: new Answer(302, '', {
      ...facts,
      ...linked,
      location: `https://${FILES}/weights?signature=1`,
    }),
  });
  return {
    [model]: info,
    ...byRevision('main'),
    ...byRevision(commit),
    [`GET ${HOST}${cache}/config.json`]: new Answer(200, config, { ...facts, etag: `"${hash('sha1', config)}"` }),
    [`GET ${FILES}/weights`]: file(weights),
  };
}

/** GitHub Packages: https://docs.github.com/en/packages/working-with-a-github-packages-registry */
export async function npmRoutes(home) {
  const manifest = { name: '@acme/greet', version: '1.0.0' };
  const files = { 'package/package.json': JSON.stringify(manifest), 'package/index.js': 'console.log("hello");' };
  const tarball = await pack(home, 'tarball', files, 'tar -cz package');
  const path = `${HOST}/download/@acme/greet/1.0.0/${hash('sha1', tarball)}`;
  const versions = { '1.0.0': { ...manifest, dist: { tarball: `https://${path}`, shasum: hash('sha1', tarball) } } };
  return {
    [`GET ${HOST}/@acme%2fgreet`]: { ...manifest, 'dist-tags': { latest: '1.0.0' }, versions },
    [`GET ${path}`]: redirect(`https://${FILES}/greet.tgz?signature=1`),
    [`GET ${FILES}/greet.tgz`]: file(tarball),
    [`POST ${HOST}/-/npm/v1/security/advisories/bulk`]: {},
  };
}
