// The guest image's inputs, and the locations of its parts in the cache.
import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { OutkeyError } from '../core/errors.ts';
import { type BuiltIn, ROOTS } from './roots.ts';

export const SUITE = 'trixie';

/** These are unpacked, not installed. QEMU runs from the cache, so that a host upgrade cannot make snapshots unusable. */
export const TOOL_PACKAGES = ['qemu-system-x86', 'util-linux', 'linux-image-cloud-amd64'];

/** The agent loads these at boot. The rest are in the root file system, where the kernel finds them when needed. */
export const KERNEL_MODULES = [
  'virtio_mmio',
  'virtio_blk',
  'virtio_net',
  'virtio_balloon',
  'erofs',
  'overlay',
  'tcp_diag',
];

/** gVisor cannot map a file whose tail is stored in its inode. */
export const EROFS_OPTIONS = ['--quiet', '-Enoinline_data'];

/** Raise this version when the build's code changes what it makes from the same inputs. */
const RECIPE_VERSION = 1;

// The Go source is not compiled into dist/, so look past that folder.
const here = import.meta.dirname;
const sources = existsSync(join(here, 'agent')) ? here : join(dirname(dirname(here)), 'guest-image');
export const AGENT_SOURCE = join(sources, 'agent');
export const ROOT_FILES = join(sources, 'files');
/** The keys only verify what is fetched, so they are no input of the image. */
export const DEBIAN_KEYS = join(sources, 'debian-keys.asc');

export type Part = 'tools' | 'root' | 'boot';

export interface GuestImage {
  /** Changes whenever an input of any part does. */
  readonly id: string;
  /** The built-in templates share all parts but the root. */
  readonly template: BuiltIn;
  /** Each part's folder, named by a hash of its inputs. */
  readonly parts: Readonly<Record<Part, string>>;
  readonly kernel: string;
  readonly initramfs: string;
  /** gVisor starts the agent from this file system, in place of the kernel and the initramfs. */
  readonly agent: string;
  readonly root: string;
}

/** Where the image for this version of Outkey is, or will be once it is built. */
export function locateImage(cache: string, template: BuiltIn = 'base'): GuestImage {
  const agentSource = readdirSync(AGENT_SOURCE)
    .filter((name) => !name.endsWith('_test.go'))
    .sort()
    .map((name) => readFileSync(join(AGENT_SOURCE, name), 'utf8'));
  const tools = digest(SUITE, TOOL_PACKAGES);
  const root = digest(
    tools,
    EROFS_OPTIONS,
    ROOTS[template],
    ['customize.sh', ...ROOTS[template].layers].map(readSource),
  );
  const boot = digest(tools, KERNEL_MODULES, agentSource);
  const parts = {
    tools: join(cache, `tools-${tools}`),
    root: join(cache, `root-${root}`),
    boot: join(cache, `boot-${boot}`),
  };
  return {
    id: digest(root, boot),
    template,
    parts,
    kernel: join(parts.boot, 'vmlinux'),
    initramfs: join(parts.boot, 'initramfs'),
    agent: join(parts.boot, 'agent.erofs'),
    root: join(parts.root, 'root.erofs'),
  };
}

export function missingParts(image: GuestImage): Part[] {
  return (['tools', 'boot', 'root'] as const).filter((part) => !existsSync(image.parts[part]));
}

export function requireImage(cache: string): GuestImage {
  return requireBuilt(locateImage(cache));
}

export function requireBuilt(image: GuestImage): GuestImage {
  if (missingParts(image).length === 0) return image;
  const message = `The guest image for this version is not in ${dirname(image.parts.root)}.`;
  throw new OutkeyError('not_set_up', message, 'Run `outkey setup`.');
}

/** Gives a file's text, or a folder's names with what each holds. */
function readSource(name: string): unknown {
  const path = join(ROOT_FILES, name);
  if (statSync(path).isFile()) return readFileSync(path, 'utf8');
  return readdirSync(path)
    .sort()
    .map((inner) => [inner, readSource(join(name, inner))]);
}

function digest(...inputs: unknown[]): string {
  return createHash('sha256')
    .update(JSON.stringify([RECIPE_VERSION, inputs]))
    .digest('hex')
    .slice(0, 16);
}
