// OCI images that the tests make themselves, and a registry on loopback for them.
import { hash } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { pack } from 'tar-stream';
import { findProgram, runProgram } from '../../core/program.ts';
import { findGo } from '../../guest-image/go.ts';
import { installPackages } from '../../orchestrator/host/packages.ts';

const TYPE = 'application/vnd.oci.image';
const digestOf = (bytes) => `sha256:${hash('sha256', bytes)}`;
const COMPRESSORS = { gzip: (tar) => gzipSync(tar, { level: 1 }), zstd: (input) => runProgram('zstd', [], { input }) };

export function installImageTools() {
  const missing = ['skopeo', 'umoci'].filter((name) => !findProgram(name));
  return installPackages(missing, (line) => process.stderr.write(`${line}\n`));
}

export async function compileProbe(folder) {
  const binary = join(folder, 'probe');
  const source = join(import.meta.dirname, 'probe.go');
  await runProgram(findGo(), ['build', '-ldflags=-s -w', '-o', binary, source], { env: { CGO_ENABLED: '0' } });
  return readFileSync(binary);
}

/** An entry is a tar header, with its `content`. */
function tarOf(entries) {
  const archive = pack();
  for (const { content = '', ...header } of entries) archive.entry(header, header.type ? undefined : content);
  archive.finalize();
  return buffer(archive);
}

/** `layers` is a list of lists of entries. */
export async function makeImage(
  layers,
  { env = [], architecture = 'amd64', compression = 'gzip', settings = {} } = {},
) {
  const blobs = new Map();
  const add = (kind, bytes) => {
    blobs.set(digestOf(bytes), bytes);
    return { mediaType: `${TYPE}.${kind}`, digest: digestOf(bytes), size: bytes.length };
  };
  const addJson = (kind, value) => add(`${kind}.v1+json`, Buffer.from(JSON.stringify(value)));
  const tars = await Promise.all(layers.map(tarOf));
  const rootfs = { type: 'layers', diff_ids: tars.map(digestOf) };
  const config = addJson('config', { os: 'linux', architecture, config: { Env: env, ...settings }, rootfs });
  const packed = await Promise.all(tars.map(async (tar) => COMPRESSORS[compression](tar)));
  const manifest = addJson('manifest', {
    ...{ schemaVersion: 2, mediaType: `${TYPE}.manifest.v1+json`, config },
    layers: packed.map((bytes) => add(`layer.v1.tar+${compression}`, bytes)),
  });
  return { blobs, manifest, config };
}

/** Its one tag is `v1`. */
export function writeLayout({ blobs, manifest }, folder) {
  mkdirSync(join(folder, 'blobs/sha256'), { recursive: true });
  for (const [digest, bytes] of blobs) writeFileSync(join(folder, 'blobs', digest.replace(':', '/')), bytes);
  const manifests = [{ ...manifest, annotations: { 'org.opencontainers.image.ref.name': 'v1' } }];
  writeFileSync(join(folder, 'index.json'), JSON.stringify({ schemaVersion: 2, manifests }));
  writeFileSync(join(folder, 'oci-layout'), '{"imageLayoutVersion":"1.0.0"}');
  return folder;
}

/** A handler for `startOrigin`, which serves the image as `app:v1` to a caller with the login. */
export function registryOf({ blobs, manifest }, login) {
  return ({ url, headers }, response) => {
    if (headers.authorization !== `Basic ${btoa(login)}`)
      return response.writeHead(401, { 'www-authenticate': 'Basic realm="test"' }).end();
    if (url === '/v2/app/manifests/v1')
      return response.writeHead(200, { 'content-type': manifest.mediaType }).end(blobs.get(manifest.digest));
    const blob = blobs.get(url.replace('/v2/app/blobs/', ''));
    return response.writeHead(blob ? 200 : 404).end(blob);
  };
}
