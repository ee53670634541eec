// The kernel and its initramfs, which holds only the agent and the modules that it loads. For gVisor, the agent alone.
import { chmod, mkdir, readdir, readFile, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { OutkeyError } from '../core/errors.ts';
import { runProgram } from '../core/program.ts';
import type { Build } from './debian.ts';
import { findGo, LEAST_GO_MINOR } from './go.ts';
import { AGENT_SOURCE, EROFS_OPTIONS, KERNEL_MODULES, type GuestImage } from './image.ts';

type Entry = [path: string, mode: number, content?: Buffer];

export async function buildBoot(build: Build, image: GuestImage): Promise<void> {
  const { tools } = image.parts;
  const [release = ''] = await readdir(join(tools, 'usr/lib/modules'));
  const modules = await collectModules(join(tools, 'usr/lib/modules', release));
  const agent = await compileAgent(build);
  await packAgent(build, agent, join(build.output, basename(image.agent)));
  const entries: Entry[] = [
    ['init', 0o100755, agent],
    ['modules', 0o40755],
    ...[...modules].map(([name, content], index): Entry => [`modules/${10 + index}-${name}.ko`, 0o100644, content]),
  ];
  await writeFile(join(build.output, basename(image.initramfs)), cpio(entries));
  await writeFile(
    join(build.output, basename(image.kernel)),
    await unpackKernel(join(tools, 'boot', `vmlinuz-${release}`)),
  );
}

/** The image is read-only, so it has a folder for each thing that gVisor or the agent mounts. */
async function packAgent({ scratch, signal }: Build, agent: Buffer, to: string): Promise<void> {
  const tree = join(scratch, 'tree');
  for (const name of ['dev', 'disk', 'image', 'next', 'proc', 'sys', 'tmp'])
    await mkdir(join(tree, name), { recursive: true });
  await writeFile(join(tree, 'init'), agent);
  await chmod(join(tree, 'init'), 0o755);
  await runProgram('mkfs.erofs', [...EROFS_OPTIONS, to, tree], { signal });
}

async function compileAgent({ scratch, signal }: Build): Promise<Buffer> {
  const binary = join(scratch, 'agent');
  const target = { GOOS: 'linux', GOARCH: 'amd64', CGO_ENABLED: '0' };
  const offline = {
    GOTOOLCHAIN: 'local',
    GOFLAGS: '',
    GOWORK: 'off',
    GOCACHE: join(scratch, 'go'),
    GOPATH: join(scratch, 'gopath'),
  };
  await runProgram(findGo() ?? 'go', ['build', '-trimpath', '-buildvcs=false', '-ldflags=-s -w', '-o', binary], {
    cwd: AGENT_SOURCE,
    inheritsEnv: true,
    env: { ...target, ...offline },
    signal,
    label: 'go',
    fix: `Put Go 1.${LEAST_GO_MINOR} or later on PATH.`,
  });
  return readFile(binary);
}

/** Firecracker takes only the ELF kernel, and an emulator boots it faster. Offsets are from the x86 boot protocol. */
async function unpackKernel(path: string): Promise<Buffer> {
  const bzImage = await readFile(path);
  const start = (bzImage.readUInt8(0x1f1) + 1) * 512 + bzImage.readUInt32LE(0x248);
  const sizeTrailerBytes = 4;
  const input = bzImage.subarray(start, start + bzImage.readUInt32LE(0x24c) - sizeTrailerBytes);
  return runProgram('zstd', ['--decompress', '--stdout'], { input });
}

/** Collects the kernel modules that the guest needs, in dependency order. */
async function collectModules(directory: string): Promise<Map<string, Buffer>> {
  const nameOf = (path: string): string =>
    basename(path)
      .replace(/\.ko.*/, '')
      .replaceAll('-', '_');
  const files = (await readdir(directory, { recursive: true })).filter((path) => path.endsWith('.ko.xz'));
  const builtIn = (await readFile(join(directory, 'modules.builtin'), 'utf8')).split('\n').map(nameOf);
  const ordered = new Map<string, Buffer>();

  async function add(name: string): Promise<void> {
    if (ordered.has(name) || builtIn.includes(name)) return;
    const file = files.find((path) => nameOf(path) === name);
    if (!file) throw new OutkeyError('host_failure', `Debian's kernel has no module ${name}.`, 'Upgrade Outkey.');
    const content = await runProgram('xz', ['--decompress', '--stdout', join(directory, file)]);
    const needs = content.toString('latin1').match(/depends=([\w,-]*)/)?.[1] ?? '';
    for (const needed of needs.split(',').filter(Boolean)) await add(nameOf(needed));
    ordered.set(name, content);
  }

  for (const name of KERNEL_MODULES) await add(name);
  return ordered;
}

/** Builds a cpio archive in the kernel's "newc" format. */
function cpio(entries: readonly Entry[]): Buffer {
  const padded = (bytes: Buffer): Buffer[] => [bytes, Buffer.alloc(-bytes.length & 3)];
  const trailer: Entry = ['TRAILER!!!', 0];
  return Buffer.concat(
    [...entries, trailer].flatMap(([path, mode, content = Buffer.alloc(0)], inode) => {
      const fields = [inode, mode, 0, 0, 1, 0, content.length, 0, 0, 0, 0, path.length + 1, 0];
      const header = `070701${fields.map((field) => field.toString(16).padStart(8, '0')).join('')}${path}\0`;
      return [...padded(Buffer.from(header)), ...padded(content)];
    }),
  );
}
