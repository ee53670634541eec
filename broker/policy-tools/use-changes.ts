// What an author changed under `use`, where one word can stand for dozens of rules.
import { YamlSource } from '../../core/yaml.ts';
import type { Policy } from '../policy/model.ts';
import { findPreset } from '../policy/presets/library.ts';
import { policySchema } from '../policy/schema.ts';
import { canonical } from './canonical.ts';
import { toYamlLine } from './yaml-text.ts';

type Use = Readonly<Record<string, unknown>>;

/** Returns a line for each use that comes or goes, and for each parameter or item of one that does. */
export function useChangesOf(old: Policy, next: Policy): string[] {
  const [before, after] = [usesOf(old), usesOf(next)];
  return [...new Set([...before.keys(), ...after.keys()])].flatMap((name) => {
    const [was, is] = [before.get(name), after.get(name)];
    if (!was || !is) return `${was ? '-' : '+'} ${toYamlLine(was ?? is)}`;
    return Object.keys({ ...was, ...is }).flatMap((key) => [
      ...onlyIn(was[key], is[key]).map((items) => `- ${name}: ${key} ${items}`),
      ...onlyIn(is[key], was[key]).map((items) => `+ ${name}: ${key} ${items}`),
    ]);
  });
}

function usesOf({ text, name }: Policy): Map<string, Use> {
  const { use } = new YamlSource(text, name, 'invalid_policy').read(policySchema);
  return new Map(use.map((each) => [each.as ?? findPreset(each.preset, text).preset, each]));
}

function onlyIn(own: unknown, other: unknown): string[] {
  const known = new Set([other ?? []].flat().map(canonical));
  const items = [own ?? []].flat().filter((item) => !known.has(canonical(item)));
  return items.length > 0 ? [items.map(toYamlLine).join(', ')] : [];
}
