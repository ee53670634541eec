// The two ways in which a template's folder comes to be: from a boot, and from a guest that has been set up.
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { commitDirectory } from '../host/durable.ts';
import { runScript } from '../runtime/guest/script.ts';
import { installCa } from '../runtime/guest/trust.ts';
import { Machine } from '../runtime/machine.ts';
import type { Runtime } from '../runtime/runtime.ts';
import { provision } from './provision.ts';
import { MANIFEST_FILE, storedFormOf, type Template, templateAt, type TemplateManifest } from './template.ts';
import { OutkeyError } from '../../core/errors.ts';
import type { BuiltIn } from '../../guest-image/roots.ts';

/** Nearly every sandbox runs these. Once they are in the template's page cache, all sandboxes share them. */
const WARM_UP = 'bash -lc true; curl --version';
/** Each built-in image but the base has this program, which finishes a template once the CA is in place. */
const PREPARE = '/etc/outkey/prepare';

export interface TemplateRecipe {
  manifest: TemplateManifest;
  caCertificate: string;
  /** This is a built-in root file system, or one from an OCI image. */
  root: BuiltIn | { path: string; environment: Record<string, string> };
}

/** Boots a guest, prepares it and saves it as `directory`. */
export async function buildTemplate(
  runtime: Runtime,
  { manifest, caCertificate, root }: TemplateRecipe,
  directory: string,
): Promise<void> {
  if (typeof root === 'string') await runtime.ensureImage(root);
  await writeTemplate(directory, manifest, async (template) => {
    const machine = new Machine(await runtime.boot(template, root));
    try {
      if (typeof root !== 'string') await provision(machine, root.environment);
      else await machine.wake().then(() => runScript(machine.agent, WARM_UP));
      await installCa(machine.agent, caCertificate);
      if (typeof root === 'string' && root !== 'base') await prepare(machine, root);
      await saveGuest(runtime, machine, template, template);
    } finally {
      await machine.destroy();
    }
  });
}

async function prepare(machine: Machine, builtIn: BuiltIn): Promise<void> {
  const { exitCode, lastWords } = await runScript(machine.agent, PREPARE);
  if (exitCode === 0) return;
  const message = `The template "${builtIn}" could not be built. In its guest, ${PREPARE} exited with ${exitCode}: ${lastWords}`;
  throw new OutkeyError('guest_failure', message, 'Try again with more --memory or --disk.');
}

/** Saves a running guest that came from the template `from` as `directory`, and leaves it frozen. */
export function captureTemplate(
  runtime: Runtime,
  { machine, from, name }: { machine: Machine; from: Template; name: string },
  directory: string,
): Promise<void> {
  return writeTemplate(directory, { ...from, name, runtime }, (template) =>
    saveGuest(runtime, machine, from, template),
  );
}

async function saveGuest(runtime: Runtime, machine: Machine, from: Template, to: Template): Promise<void> {
  const folder = join(to.directory, 'capture');
  await mkdir(folder);
  await machine.agent.flush();
  await runtime.saveTemplate(await machine.captureFrozen(folder), from, to);
  await rm(folder, { recursive: true });
}

/** `directory` appears whole or not at all. */
async function writeTemplate(
  directory: string,
  manifest: TemplateManifest,
  fill: (template: Template) => Promise<void>,
): Promise<void> {
  const staging = `${directory}.partial`;
  await mkdir(staging, { recursive: true, mode: 0o700 });
  try {
    await fill(templateAt(staging, manifest));
    await writeFile(join(staging, MANIFEST_FILE), JSON.stringify(storedFormOf(manifest)));
    await commitDirectory(staging, directory);
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
}
