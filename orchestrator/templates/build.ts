import { chown, link, mkdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { runProgram } from '../../core/program.ts';
import type { GuestImage } from '../../guest-image/image.ts';
import { runScript } from '../guest/script.ts';
import { INSTALL_CA } from '../guest/trust.ts';
import { commitDirectory } from '../host/durable.ts';
import { cloneFile, createSparseFile } from '../host/sparse.ts';
import type { Machines } from '../machines/machines.ts';
import { MANIFEST_FILE, templateAt, type TemplateManifest } from './template.ts';

const MIB = 1024 * 1024;

/** What nearly every sandbox runs. Once in the template's page cache, all of them share it. */
const WARM_UP = 'bash -c true; curl --version; sync';

export interface TemplateRecipe {
  manifest: TemplateManifest;
  image: GuestImage;
  caCertificate: string;
}

/** Boots a guest, prepares it and saves it as `directory`, which appears whole or not at all. */
export async function buildTemplate(machines: Machines, recipe: TemplateRecipe, directory: string): Promise<void> {
  const staging = `${directory}.partial`;
  const template = templateAt(staging, recipe.manifest);
  await mkdir(staging, { recursive: true, mode: 0o700 });
  try {
    // The template keeps its own hold on the image, so that clearing the cache strands no sandbox.
    for (const part of ['kernel', 'initramfs', 'root'] as const) {
      await link(recipe.image[part], template[part]).catch(() => cloneFile(recipe.image[part], template[part]));
    }
    await formatDisk(template.disk, template.shape.diskMiB);
    const machine = await machines.launch(template, { disk: template.disk });
    try {
      await machine.wake();
      await runScript(machine.agent, `${INSTALL_CA}\n${WARM_UP}`, recipe.caCertificate);
      await machine.vm.freeze();
      await machine.vm.capture(template.state);
      await cloneFile(machine.spec.disk, template.disk);
    } finally {
      await machine.destroy();
    }
    // The VMM's user may have written it, and from here on every sandbox maps it.
    await chown(template.state.memory, 0, 0);
    await writeFile(join(staging, MANIFEST_FILE), JSON.stringify(recipe.manifest));
    await commitDirectory(staging, directory);
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
}

async function formatDisk(path: string, sizeMiB: number): Promise<void> {
  await createSparseFile(path, sizeMiB * MIB);
  // Holes already read as zeros, so nothing needs wiping, and the file stays a few hundred kilobytes.
  const lazily = 'lazy_itable_init=1,lazy_journal_init=1';
  await runProgram('mkfs.ext4', ['-q', '-F', '-b4096', '-m1', '-O', '^resize_inode', '-E', lazily, path]);
}
