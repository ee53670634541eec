// Where presets come from: the package, or the end of the policy's own text.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { invalidPolicy } from '../../../core/errors.ts';
import { suggest } from '../../../core/yaml-issues.ts';
import { attachedPreset, isPresetPath } from '../file.ts';
import { parsePreset, type Preset } from './preset.ts';

const parsed = new Map<string, Preset>();

/** Lists the presets with their versions, such as `github@1`. */
export function builtInPresets(): string[] {
  return readdirSync(folder())
    .flatMap((file) => /^(.+@\d+)\.yaml$/.exec(file)?.[1] ?? [])
    .sort();
}

/** A name without a version means version 1 permanently, so that no upgrade widens a stored policy. */
export function builtInIdOf(reference: string): string {
  return reference.toLowerCase() + (reference.includes('@') ? '' : '@1');
}

export function findPreset(reference: string, policyText = ''): Preset {
  if (isPresetPath(reference)) {
    const text = attachedPreset(policyText, reference);
    if (text !== undefined) return parsePreset(text, reference);
    const fix = 'Give the policy to the command line as a file, which brings its presets along.';
    throw invalidPolicy(`The preset ${reference} did not come with the policy.`, fix);
  }
  const id = builtInIdOf(reference);
  let preset = parsed.get(id);
  if (preset) return preset;
  const known = builtInPresets();
  if (!known.includes(id)) {
    // Of versions that are equally near, the newest is suggested.
    const names = reference.includes('@')
      ? known.toReversed()
      : [...new Set(known.map((each) => each.replace(/@.*/, '')))];
    throw invalidPolicy(
      `There is no preset "${reference}".`,
      `${suggest(reference, names)} A file's path starts with "./".`,
    );
  }
  preset = parsePreset(readFileSync(join(folder(), `${id}.yaml`), 'utf8'), id);
  parsed.set(id, preset);
  return preset;
}

/** This file lies one level deeper once it is compiled. */
function folder(): string {
  let root = import.meta.dirname;
  while (!existsSync(join(root, 'policies/presets')) && root !== '/') root = dirname(root);
  return join(root, 'policies/presets');
}
