import { join } from 'node:path';
import { loadConfig } from '../core/config.ts';
import type { Home } from '../core/home.ts';
import { buildImage } from '../guest-image/build.ts';
import { locateImage, missingParts } from '../guest-image/image.ts';
import { installPackages } from './host/packages.ts';
import { missingPackages, requirePlatform, requireRoot } from './host/requirements.ts';
import { chooseVmm } from './runtime/choose.ts';
import { runtimesOf } from './templates/template.ts';
import type { BuiltIn } from '../guest-image/roots.ts';

/** Installs what the host lacks and builds the guest image. It does only what is left, so it can run again at any time. */
export async function setUp(
  home: Home,
  further: readonly BuiltIn[],
  report: (line: string) => void,
  signal: AbortSignal,
): Promise<void> {
  requirePlatform();
  requireRoot();
  // A jailed VMM must be able to read the image.
  process.umask(0o022);
  const [setting, earlier] = [loadConfig(home).vmm, await runtimesOf(join(home.root, 'templates'))];
  // A setting that this host cannot meet is refused before the long build.
  chooseVmm(setting, { earlier });
  const templates = ['base', ...further] as const;
  const mustBuild = templates.some((name) => missingParts(locateImage(home.cache, name)).length > 0);
  await installPackages([...missingPackages('run'), ...(mustBuild ? missingPackages('build') : [])], report);
  signal.throwIfAborted();
  for (const name of templates) await buildImage(home.cache, name, { env: process.env, report, signal });
  // This module is loaded late, since it binds to glibc, which the platform check looks for.
  const { installRuntime } = await import('./runtime/install.ts');
  await installRuntime({ setting, earlier, cache: home.cache }, report, signal);
}
