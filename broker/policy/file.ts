// This module loads a parser only for a policy that may name a file, so that commands can call it and still start quickly.
import { createRequire } from 'node:module';
import { dirname, resolve } from 'node:path';
import type * as Yaml from 'yaml';
import { invalidPolicy, OutkeyError } from '../../core/errors.ts';
import { readYamlFile } from '../../core/yaml-file.ts';

const MARK = '#outkey-preset ';
const MAY_NAME_A_PATH = /[\s"'[,]\.{0,2}\//;
/** This is more than a policy may use, so that `parsePolicy` is the one to refuse. */
const MAX_REFERENCES = 101;

/** The text of a policy file, for `parsePolicy`. The presets that it names by path follow it as comments, so that a stored policy is whole. */
export function readPolicyFile(path: string): string {
  // The mark is defused, or a comment in a file under review could stand in for a preset.
  const text = readYamlFile(path, 'invalid_policy').replaceAll(MARK, '# outkey-preset ');
  const attach = (reference: string): string => {
    try {
      return attachPreset(reference, readYamlFile(resolve(dirname(path), reference), 'invalid_policy'));
    } catch (error) {
      if (!(error instanceof OutkeyError)) throw error;
      const line = text.split(/\r\n?|\n/).findIndex((each) => each.replace(/(^|\s)#.*/, '').includes(reference)) + 1;
      const fix = `${error.fix} A preset's path starts at the policy's folder.`;
      throw invalidPolicy(`${path}:${line || 1}: ${error.message}`, fix, { cause: error });
    }
  };
  return text + presetPathsIn(text).map(attach).join('');
}

export function attachPreset(reference: string, text: string): string {
  return `\n${headingOf(reference)}${JSON.stringify(text)}`;
}

export function isPresetPath(reference: string): boolean {
  return /^\.{0,2}\//.test(reference);
}

export function attachedPreset(policyText: string, reference: string): string | undefined {
  const heading = headingOf(reference);
  const line = policyText.split('\n').find((each) => each.startsWith(heading));
  return line && unquote(line.slice(heading.length));
}

export function attachedPresets(policyText: string): string[] {
  const lines = policyText.split('\n').filter((line) => line.startsWith(MARK));
  return lines.flatMap((line) => unquote(line.slice(MARK.length).replace(/^"(\\.|[^"\\])*" /, '')) ?? []);
}

function unquote(json: string): string | undefined {
  try {
    return String(JSON.parse(json));
  } catch {
    return undefined;
  }
}

function headingOf(reference: string): string {
  return `${MARK}${JSON.stringify(reference)} `;
}

/** Returns none if the text does not parse; `parsePolicy` says why. */
function presetPathsIn(text: string): string[] {
  if (!/\buse\b/.test(text) || !MAY_NAME_A_PATH.test(text)) return [];
  const { parse } = createRequire(import.meta.url)('yaml') as typeof Yaml;
  const options = { merge: true, uniqueKeys: false, maxAliasCount: 10_000, logLevel: 'error' } as const;
  try {
    const uses = [parse(text.replace(/\r\n?/g, '\n'), options).use].flat().slice(0, MAX_REFERENCES);
    const references = uses.map((use): unknown => use?.preset ?? use).filter((each) => typeof each === 'string');
    return [...new Set(references.map((each) => each.trim()))].filter(isPresetPath);
  } catch {
    return [];
  }
}
