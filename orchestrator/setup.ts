import { OutkeyError } from '../core/errors.ts';
import type { Home } from '../core/home.ts';
import { findProgram, runProgram } from '../core/program.ts';
import { buildImage } from '../guest-image/build.ts';
import { locateImage, missingParts } from '../guest-image/image.ts';
import { missingPackages, requirePlatform, requireRoot } from './host/requirements.ts';

/** Installs what the host lacks and builds the guest image. It does only what is left, so it can run again at any time. */
export async function setUp(home: Home, report: (line: string) => void, signal: AbortSignal): Promise<void> {
  requirePlatform();
  requireRoot();
  const mustBuild = missingParts(locateImage(home.cache)).length > 0;
  const packages = [...missingPackages('run'), ...(mustBuild ? missingPackages('build') : [])];
  if (packages.length > 0) {
    report(`Installing system packages: ${packages.join(' ')}`);
    await install(packages);
    signal.throwIfAborted();
  }
  await buildImage(home.cache, report, signal);
}

async function install(packages: readonly string[]): Promise<void> {
  if (!findProgram('apt-get')) {
    throw new OutkeyError(
      'not_set_up',
      'This host has no apt-get.',
      'Use Debian or Ubuntu, or install those packages yourself.',
    );
  }
  // In a session of its own, so that Ctrl-C cannot leave dpkg half done.
  const apt = (...args: string[]): Promise<Buffer> =>
    runProgram('setsid', ['--wait', 'apt-get', '-o', 'DPkg::Lock::Timeout=300', ...args], {
      label: 'apt-get',
      env: { DEBIAN_FRONTEND: 'noninteractive' },
      fix: "Mend the host's apt sources or network, then run `outkey setup` again.",
    });
  // One dead third-party source fails an update. Whether it mattered shows at the install.
  await apt('update').catch(() => {});
  await apt('install', '--yes', '--no-install-recommends', ...packages);
}
