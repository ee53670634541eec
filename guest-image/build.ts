import { existsSync } from 'node:fs';
import { mkdir, rename, rm, symlink } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { runProgram } from '../core/program.ts';
import { buildBoot } from './boot.ts';
import { withCacheLock } from './cache.ts';
import { debootstrap, type Build } from './debian.ts';
import {
  EROFS_OPTIONS,
  type GuestImage,
  locateImage,
  missingParts,
  type Part,
  ROOT_FILES,
  TOOL_PACKAGES,
} from './image.ts';
import { fetchPackage } from './npm.ts';
import { type BuiltIn, ROOTS } from './roots.ts';

const STEPS: Record<Part, { title: string; make: (build: Build, image: GuestImage) => Promise<void> }> = {
  tools: { title: 'Unpacking the kernel and QEMU', make: buildTools },
  boot: { title: 'Building the guest agent and the initramfs', make: buildBoot },
  root: { title: 'Building the Debian 13 root file system', make: buildRoot },
};

/** Builds the parts that the cache lacks. Each part appears atomically, so a build can be interrupted at any point. */
export async function buildImage(
  cache: string,
  template: BuiltIn,
  { env, report, signal }: Pick<Build, 'env' | 'report' | 'signal'>,
): Promise<void> {
  const image = locateImage(cache, template);
  if (missingParts(image).length === 0) return;
  await withCacheLock(cache, report, signal, async (staging) => {
    const missing = missingParts(image);
    async function buildPart(part: Part): Promise<void> {
      if (!missing.includes(part)) return;
      const purpose = part === 'root' && template !== 'base' ? ` of the template "${template}"` : '';
      report(`[${missing.indexOf(part) + 1}/${missing.length}] ${STEPS[part].title}${purpose}`);
      const build = { output: join(staging, part), scratch: join(staging, `${part}-scratch`), env, report, signal };
      await mkdir(build.output);
      await mkdir(build.scratch);
      await STEPS[part].make(build, image);
      await rm(build.scratch, { recursive: true });
      await runProgram('sync', ['--file-system', build.output]);
      await rename(build.output, image.parts[part]);
    }
    await buildPart('tools');
    // Both need only the kernel. Neither may still be writing when the staging folder is removed.
    for (const result of await Promise.allSettled([buildPart('boot'), buildPart('root')]))
      if (result.status === 'rejected') throw result.reason;
  });
}

async function buildTools(build: Build): Promise<void> {
  await debootstrap(build, build.output, ['--variant=extract', `--include=${TOOL_PACKAGES.join()}`]);
  // An installation would have made these links.
  for (const name of ['lib', 'lib64']) {
    if (!existsSync(join(build.output, name))) await symlink(`usr/${name}`, join(build.output, name));
  }
}

async function buildRoot(build: Build, image: GuestImage): Promise<void> {
  const { layers, packages, nodePackages } = ROOTS[image.template];
  const [tree, nodeModules] = [join(build.scratch, 'root'), join(build.scratch, 'node_modules')];
  for (const each of nodePackages) {
    build.report(`  fetching ${each.name} ${each.version}`);
    await fetchPackage(build, each, nodeModules);
  }
  await debootstrap(
    build,
    tree,
    [
      '--variant=apt',
      `--include=${packages.join()}`,
      '--dpkgopt=path-exclude=/usr/share/man/*',
      '--dpkgopt=path-exclude=/usr/share/locale/*',
      '--customize-hook=sh "$OUTKEY_FILES/customize.sh" "$1"',
    ],
    {
      OUTKEY_FILES: ROOT_FILES,
      OUTKEY_LAYERS: layers.join(' '),
      OUTKEY_MODULES: join(image.parts.tools, 'usr/lib/modules'),
      OUTKEY_NODE_MODULES: nodeModules,
    },
  );
  build.report('  packing the image');
  const packed = join(build.output, basename(image.root));
  // The image is uncompressed: the host caches it once for all guests, and an emulated guest is slow to decompress.
  await runProgram('mkfs.erofs', [...EROFS_OPTIONS, packed, tree], { signal: build.signal });
}
