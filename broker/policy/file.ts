// This module loads no parser, so that commands can call it and still start quickly.
import { dirname, resolve } from 'node:path';
import { readYamlFile } from '../../core/yaml-file.ts';

const MARK = '#outkey-preset ';
const COMMENT = /(^|\s)#.*/g;
const PRESET_PATH = /(?:\bpreset["']? *: *["']?|^ *- +|\buse: +)(\.{0,2}\/[^\s"',}\]]+\.ya?ml)/gm;

/** The text of a policy file, for `parsePolicy`. The presets that it names by path follow it as comments, so that a stored policy is whole. */
export function readPolicyFile(path: string): string {
  // Else a comment in a file under review could stand in for a preset.
  const text = readYamlFile(path, 'invalid_policy').replaceAll(MARK, '# outkey-preset ');
  const references = new Set(
    [...text.replace(COMMENT, '').matchAll(PRESET_PATH)].map(([, reference = '']) => reference),
  );
  const read = (reference: string): string => readYamlFile(resolve(dirname(path), reference), 'invalid_policy');
  return text + [...references].map((reference) => attachPreset(reference, read(reference))).join('');
}

export function attachPreset(reference: string, text: string): string {
  return `\n${MARK}${reference} ${JSON.stringify(text)}`;
}

export function isPresetPath(reference: string): boolean {
  return /^\.{0,2}\//.test(reference);
}

export function attachedPreset(policyText: string, reference: string): string | undefined {
  const start = `${MARK}${reference} `;
  const line = policyText.split('\n').find((each) => each.startsWith(start));
  try {
    return line && String(JSON.parse(line.slice(start.length)));
  } catch {
    return undefined;
  }
}
