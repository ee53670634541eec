// What a host needs in order to build guests and to run them.
import { OutkeyError } from '../../core/errors.ts';
import { findProgram } from '../../core/program.ts';
import { findGo, goPackage } from '../../guest-image/go.ts';

/** Each program, with the Debian and Ubuntu package that holds it. */
const NEEDS = {
  run: {
    bwrap: 'bubblewrap',
    ip: 'iproute2',
    nft: 'nftables',
    'mkfs.ext4': 'e2fsprogs',
    losetup: 'mount',
    unshare: 'util-linux',
  },
  build: {
    mmdebstrap: 'mmdebstrap',
    'mkfs.erofs': 'erofs-utils',
    xz: 'xz-utils',
    zstd: 'zstd',
  },
};

export function missingPackages(purpose: keyof typeof NEEDS): string[] {
  const missing = Object.entries(NEEDS[purpose])
    .filter(([name]) => !findProgram(name))
    .map(([, pkg]) => pkg);
  return purpose === 'build' && !findGo() ? [...missing, goPackage()] : missing;
}

export function requirePlatform(): void {
  if (process.platform === 'linux' && process.arch === 'x64') return;
  throw new OutkeyError(
    'not_set_up',
    `Sandboxes need Linux on x86-64, and this is ${process.platform} on ${process.arch}.`,
    'Use such a host, or run the broker alone with `outkey broker`.',
  );
}

export function requireRoot(): void {
  if (process.geteuid?.() === 0) return;
  throw new OutkeyError(
    'permission_denied',
    'Sandboxes need root, to make network namespaces and jail their VMs.',
    'Run it again with sudo. Root has a data directory of its own, so set secrets and apply policies with sudo too. `outkey broker` needs no root.',
  );
}

export function requirePackages(): void {
  const missing = missingPackages('run');
  if (missing.length > 0)
    throw new OutkeyError('not_set_up', `The host lacks ${missing.join(', ')}.`, 'Run `outkey setup`.');
}

export function requireHost(): void {
  requirePlatform();
  requireRoot();
  requirePackages();
}
