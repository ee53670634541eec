// From an OCI image to a guest's read-only root: fetch → inspect → unpack → pack. The image is hostile throughout.
import { hash } from 'node:crypto';
import { chmod, readFile, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import type { UpstreamConfig } from '../../../core/config.ts';
import { invalidInput, messageOf, OutkeyError } from '../../../core/errors.ts';
import { findProgram } from '../../../core/program.ts';
import { parseJson } from '../../../core/text.ts';
import { EROFS_OPTIONS } from '../../../guest-image/image.ts';
import { freeBytes } from '../../host/disk-space.ts';
import type { ImageSettings } from '../plan.ts';
import type { Progress } from '../template.ts';
import { registryHostOf, requirePath, SOURCE_INSIDE, type Source } from './source.ts';
import { type Confinement, type RunConfined, withWorkspace, WORK } from './workspace.ts';
import { MIB } from '../../../core/units.ts';
import { type CheckHost, GUARDED_PROXY_URL, GuardedProxy } from './guarded-proxy.ts';

/** This much of the host's disk is left for running sandboxes and the audit log. */
const RESERVE_MIB = 512;
const MAX_ENVIRONMENT_BYTES = 512 * 1024;
const MAX_AUTH_FILE_BYTES = MIB;
const PACKAGES = { skopeo: 'skopeo', umoci: 'umoci', 'mkfs.erofs': 'erofs-utils' };

const SKOPEO = ['skopeo', '--override-os=linux', '--override-arch=amd64'];
const LAYOUT = `${WORK}/layout:image`;
const TREE = `${WORK}/root`;
/** These capabilities give files their owners, modes and attributes. Device files are inert in the workspace. */
const UNPACKING = ['CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'FSETID', 'SETFCAP', 'MKNOD'];
/** An image made from scratch has neither of these folders. */
const ADD_FOLDERS = 'cd "$1"; add() { [ -e "$2" ] || [ -L "$2" ] || mkdir -m "$1" "$2"; }; add 755 etc; add 1777 tmp';

const words = z
  .array(z.string().max(128 * 1024))
  .max(1000)
  .nullish();
const configSchema = z.object({
  os: z.string().max(64),
  architecture: z.string().max(64),
  config: z
    .object({
      Env: z.array(z.string()).nullish(),
      User: z.string().max(256).nullish(),
      WorkingDir: z.string().max(4096).nullish(),
      Entrypoint: words,
      Shell: words,
      OnBuild: words,
    })
    .nullish(),
});

export interface Login {
  username: string;
  password: string;
}

export interface ImageOrder {
  source: Source;
  /** A registry's credentials, as `skopeo login` and `docker login` write them. */
  authFile?: string | undefined;
  /** This is for the image's own registry, in place of a file. */
  login?: Login | undefined;
  /** The caller is not on the host, so advice about the command line's flags is of no use to it. */
  isPrivate?: boolean | undefined;
  /** This bounds the layers together with the files that they hold. */
  unpackMiB: number;
  upstream: UpstreamConfig;
  /** Asks for the settings that only Docker's format has, which takes a second look at the source. */
  withDockerSettings: boolean;
  /** The owner did not type the image's name, so its registry must pass the address guard. */
  isGuarded: boolean;
  /** With `isGuarded`, this judges every host that the fetch reaches: the registry, and wherever that sends it. */
  checkHost?: CheckHost;
  /** This folder is private and empty. The caller removes it. */
  folder: string;
}

export interface RootImage extends ImageSettings {
  path: string;
  /** This is the digest of the image's configuration, which names every layer. */
  digest: string;
}

export async function importImage(order: ImageOrder, { step, signal }: Progress): Promise<RootImage> {
  requireTools();
  const { folder } = order;
  // The workspace and the packed root stand side by side.
  const sizeMiB = Math.min(order.unpackMiB, Math.floor((freeBytes(folder) / MIB - RESERVE_MIB) / 2));
  if (sizeMiB < 16) throw new OutkeyError('unavailable', "The host's disk is nearly full.", 'Free some space.');
  const path = join(folder, 'root.erofs');
  const fetching = await fetchingFor(order);

  let proxy: GuardedProxy | undefined;
  return withWorkspace({ folder, sizeMiB, signal, hasOwnNetwork: order.isGuarded }, async (confined, holderPid) => {
    if (order.isGuarded) proxy = new GuardedProxy(holderPid, order.upstream, order.checkHost);
    const run: RunConfined = (confinement, command) =>
      confined(confinement, command).catch((error: unknown) =>
        Promise.reject(proxy?.denial ?? explain(proxy?.refusal ?? error, sizeMiB, order)),
      );

    step('Fetching the image');
    await run(fetching, [
      ...[...SKOPEO, 'copy', '--quiet', '--remove-signatures'],
      // umoci reads no zstd.
      ...['--dest-compress-format=gzip', '--dest-compress-level=1'],
      ...(fetching.input ? ['--src-authfile=/auth.json'] : []),
      ...[order.source.reference, `oci:${LAYOUT}`],
    ]);
    const reading = { label: 'Reading the image', capabilities: ['DAC_OVERRIDE'] };
    const config = await run(reading, ['skopeo', 'inspect', '--config', '--raw', `oci:${LAYOUT}`]);
    const settings = settingsOf(config);
    // The conversion to OCI's format has dropped Shell and OnBuild.
    if (order.withDockerSettings && order.source.reference.startsWith('docker')) {
      const login = fetching.input ? ['--authfile=/auth.json'] : [];
      const original = await run(fetching, [
        ...SKOPEO,
        'inspect',
        '--config',
        '--raw',
        ...login,
        order.source.reference,
      ]);
      const { shell, hasTriggers } = settingsOf(original);
      Object.assign(settings, { shell, hasTriggers });
    }

    step('Unpacking the image');
    const unpacking = { label: 'Unpacking the image', capabilities: UNPACKING };
    await run(unpacking, ['umoci', '--log=error', 'raw', 'unpack', '--image', LAYOUT, TREE]);
    await run(unpacking, ['sh', '-ec', ADD_FOLDERS, 'sh', TREE]);
    await writeFile(path, '');
    const packing = { ...reading, label: 'Packing the image', mounts: ['--bind', path, '/root.erofs'] };
    await run(packing, ['mkfs.erofs', ...EROFS_OPTIONS, '/root.erofs', TREE]);
    await chmod(path, 0o644);
    return { path, digest: `sha256:${hash('sha256', config)}`, ...settings };
  }).finally(() => proxy?.close());
}

function requireTools(): void {
  const missing = Object.entries(PACKAGES).flatMap(([program, name]) => (findProgram(program) ? [] : name));
  if (missing.length === 0) return;
  const message = `Building from an image needs ${missing.join(' and ')}.`;
  throw new OutkeyError('not_set_up', message, `Run \`apt-get install ${missing.join(' ')}\`.`);
}

/** skopeo gets either the network or the one local path, never both. */
async function fetchingFor({ source, authFile, login, upstream, isGuarded, folder }: ImageOrder): Promise<Confinement> {
  const label = 'Fetching the image';
  const share = (...paths: string[]): string[] => paths.flatMap((path) => ['--ro-bind-try', path, path]);
  if (source.path) {
    const mounts = [...share('/etc/containers'), '--ro-bind', source.path, SOURCE_INSIDE];
    return { label, capabilities: UNPACKING, mounts };
  }
  const input = authFile ? await readAuthFile(authFile) : login && authFileOf(source, login);
  const roots = join(folder, 'roots.pem');
  await writeFile(roots, upstream.ca.join('\n'));
  const mounts = [
    ...['--perms', '0755', '--dir', '/etc/ssl', '--ro-bind', roots, '/roots.pem'],
    ...share('/etc/containers', '/etc/ssl/certs', '/etc/resolv.conf', '/etc/hosts', '/etc/nsswitch.conf'),
    ...(input ? ['--perms', '0444', '--ro-bind-data', '0', '/auth.json'] : []),
  ];
  const { proxy, noProxy } = isGuarded ? { proxy: GUARDED_PROXY_URL, noProxy: [] } : upstream;
  const env = { SSL_CERT_FILE: '/roots.pem', HTTPS_PROXY: proxy, HTTP_PROXY: proxy, NO_PROXY: noProxy.join() };
  return {
    label,
    network: true,
    mounts,
    input,
    // skopeo looks for a login of its own, and fails if it may not even look there.
    env: { ...env, XDG_RUNTIME_DIR: WORK },
  };
}

async function readAuthFile(path: string): Promise<Buffer> {
  requirePath(path, 'file');
  const bytes = (await stat(path)).size <= MAX_AUTH_FILE_BYTES ? await readFile(path) : undefined;
  if (bytes && parseJson(bytes.toString())) return bytes;
  const message = `${path} is not JSON of at most ${MAX_AUTH_FILE_BYTES} bytes.`;
  throw invalidInput(message, 'Write one with `skopeo login --authfile FILE`.');
}

function authFileOf(source: Source, { username, password }: Login): Buffer {
  const host = registryHostOf(source);
  if (!host) throw invalidInput('A login needs the host that it is for.', 'Write the image as HOST/NAME:TAG.');
  const auth = Buffer.from(`${username}:${password}`).toString('base64');
  return Buffer.from(JSON.stringify({ auths: { [host]: { auth } } }));
}

function settingsOf(config: Buffer): ImageSettings {
  const image = configSchema.safeParse(parseJson(config.toString())).data;
  if (!image) throw invalidInput("The image's configuration is malformed.", 'Build it again.');
  if (image.os !== 'linux' || image.architecture !== 'amd64') {
    const message = `The image is for ${image.os}/${image.architecture}.`;
    throw invalidInput(message, 'Use one for linux/amd64.');
  }
  const { Env, User, WorkingDir, Entrypoint, Shell, OnBuild } = image.config ?? {};
  return {
    environment: environmentOf(Env ?? []),
    user: User || undefined,
    workdir: WorkingDir || undefined,
    entrypoint: Entrypoint ?? undefined,
    shell: Shell?.length ? Shell : undefined,
    hasTriggers: Boolean(OnBuild?.length),
  };
}

function environmentOf(lines: readonly string[]): Record<string, string> {
  const pairs = lines.map((line) => /^([^\0=]+)=([^\0]*)$/.exec(line));
  const environment = Object.fromEntries(pairs.flatMap((pair) => (pair ? [[pair[1], pair[2]]] : [])));
  if (Buffer.byteLength(JSON.stringify(environment)) <= MAX_ENVIRONMENT_BYTES) return environment;
  throw new OutkeyError('too_large', `The image's Env exceeds ${MAX_ENVIRONMENT_BYTES} bytes.`, 'Use files instead.');
}

function explain(cause: unknown, sizeMiB: number, { unpackMiB, isGuarded, isPrivate }: ImageOrder): OutkeyError {
  const message = messageOf(cause).replace(/time="[^"]*" level=fatal msg=|⨯ /, '');
  if (/no space left|file too large|SIGXFSZ|exit code 153/i.test(message)) {
    const atLimit = isPrivate ? 'Use a smaller image.' : 'Raise --unpack-limit.';
    const fix = sizeMiB < unpackMiB ? "Free some space on the host's disk." : atLimit;
    return new OutkeyError('too_large', `The image's layers and files do not fit in ${sizeMiB} MiB.`, fix, { cause });
  }
  if (isPrivate) {
    const fix =
      "Check the image's name and its login. A registry on a private address must be listed under upstream in config.yaml.";
    return invalidInput(message, fix, { cause });
  }
  const fix = "Check the image's name, that it is whole, and that --auth-file is given if its registry needs a login.";
  const more = isGuarded ? ' For a registry on this host or its network, name the image with --image.' : '';
  return invalidInput(message, fix + more, { cause });
}
