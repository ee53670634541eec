// The routes of a private registry for npm, for pip and for apt.
import { hash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { runProgram } from '../../core/program.ts';

/** Each packs files that it first writes under `home`, a test home. */
export async function pack(home, folder, files, command) {
  for (const [name, content] of Object.entries(files)) home.write(join(folder, name), content);
  return runProgram('sh', ['-ec', command], { cwd: join(home.root, folder) });
}

export async function npmRoutes(home, url) {
  const manifest = { name: '@acme/greet', version: '1.0.0' };
  const files = { 'package/package.json': JSON.stringify(manifest), 'package/index.js': 'console.log("hello");' };
  const tarball = await pack(home, 'npm', files, 'tar -cz package');
  const dist = {
    tarball: `${url}/@acme/greet/-/greet-1.0.0.tgz`,
    integrity: `sha512-${hash('sha512', tarball, 'base64')}`,
  };
  return {
    'GET /@acme%2fgreet': {
      ...manifest,
      'dist-tags': { latest: '1.0.0' },
      versions: { '1.0.0': { ...manifest, dist } },
    },
    'GET /@acme/greet/-/greet-1.0.0.tgz': tarball,
    'POST /-/npm/v1/security/advisories/bulk': {},
    'PUT /@acme%2fapp': { ok: true },
  };
}

export async function pipRoutes(home) {
  const name = 'greet-1.0-py3-none-any.whl';
  const files = {
    'greet.py': 'print("hello")\n',
    'greet-1.0.dist-info/METADATA': 'Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n',
    'greet-1.0.dist-info/WHEEL': 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n',
    'greet-1.0.dist-info/RECORD': '',
  };
  const wheel = await pack(home, 'pip', files, 'python3 -m zipfile -c wheel.zip greet*; cat wheel.zip');
  const page = `<!DOCTYPE html><a href="/files/${name}#sha256=${hash('sha256', wheel)}">${name}</a>`;
  return {
    'GET /simple/greet/': (_, response) => response.setHeader('content-type', 'text/html').end(page),
    [`GET /files/${name}`]: wheel,
  };
}

/** A flat repository of the .deb files in a folder, with its index at `path`. */
export async function aptRoutes(folder, path = '') {
  const routes = {};
  let index = '';
  for (const [number, name] of readdirSync(folder).entries()) {
    const bytes = (routes[`GET /pool/${number}.deb`] = readFileSync(join(folder, name)));
    index += await runProgram('dpkg-deb', ['--field', join(folder, name)]);
    index += `Filename: pool/${number}.deb\nSize: ${bytes.length}\nSHA256: ${hash('sha256', bytes)}\n\n`;
  }
  const packages = Buffer.from(index);
  const release = `Date: ${new Date(0).toUTCString()}\nSHA256:\n ${hash('sha256', packages)} ${packages.length} Packages\n`;
  return { ...routes, [`GET ${path}/Packages`]: packages, [`GET ${path}/Release`]: Buffer.from(release) };
}
