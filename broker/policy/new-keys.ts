// The keys that the first release does not know. A node that still runs it cannot load a text that has one.
import { z } from 'zod';
import { isMapping } from '../../core/yaml-schema.ts';
import { YamlSource } from '../../core/yaml.ts';
import { attachedPresets, isPresetPath } from './file.ts';

const RULE_KEYS = ['websocket', 'quiet', 'ignoreCase', 'taint', 'whenTainted', 'record', 'effect', 'exposes'];
const CREDENTIAL_KEYS = ['redact', 'perSubject', 'consent', 'tokens'];
const MINT_KEYS = ['registry', 'mcp'];
/** The built-in presets of the first release, which has version 1 of each. */
const FIRST_PRESET = /^(anthropic|apt|brave|gemini|github|gmail|notion|npm|openai|pip|s3|slack|stripe|tavily)(@1)?$/i;
/** The first release has `*` only for a whole label or segment, and `**` only at the end of a path. */
const NEW_WILDCARDS = [
  /\*\*\./, // **.example.com
  /[^\s/.*]\*/, // api-*
  /\*[^\s/.:*]/, // *-api
  /:\/\/[^/]*\/\S*(\.\*|\*[.:])/, // /name.*, /*.json and /*:send
];

/**
 * Lists the new keys in the text of a policy, guardrails or a narrowing that loads, and in the presets that came with it.
 * A built-in preset counts only if it is new itself, since each node reads its own.
 */
export function newKeysOf(text: string): string[] {
  const keys = [text, ...attachedPresets(text)].flatMap((each) => {
    const { use, rules, tests, credentials, passthrough } = read(each);
    const cases = [tests].flat().flatMap((test) => (isMapping(test) && test.cases ? test.cases : [test]));
    const specs = isMapping(credentials) ? Object.values(credentials) : [];
    const presets = [use].flat().map((item) => (isMapping(item) ? item.preset : item));
    return [
      ...[rules, cases].flat().flatMap(newKeysOfRule),
      ...specs.flatMap((spec) => [...among(CREDENTIAL_KEYS, spec), ...among(MINT_KEYS, isMapping(spec) && spec.mint)]),
      ...specs.flatMap((spec) => among(['json'], isMapping(spec) && isMapping(spec.mint) && spec.mint.oauth2)),
      ...specs.flatMap((spec) => among(['postgres'], isMapping(spec) && spec.inject)),
      ...[use].flat().flatMap((item) => among(['perSubject', 'taint', 'tokens'], item)),
      ...presets.filter(isNewPreset).map((name) => `preset: ${name}`),
      ...wildcardsIn([passthrough].flat()),
      ...(each.includes(':escaped}') ? ['${NAME:escaped}'] : []),
    ];
  });
  return [...new Set(keys)].sort();
}

/** Lists the new keys of one rule, such as a grant's. */
export function newKeysOfRule(rule: unknown): string[] {
  const { allow, ask, deny } = isMapping(rule) ? rule : {};
  const isSession = [allow, ask, deny].some((url) => typeof url === 'string' && /^\s*postgres(ql)?:/i.test(url));
  return [...among(RULE_KEYS, rule), ...(isSession ? ['postgres'] : []), ...wildcardsIn([allow, ask, deny])];
}

function wildcardsIn(patterns: readonly unknown[]): string[] {
  const isNew = (pattern: unknown): boolean =>
    typeof pattern === 'string' && NEW_WILDCARDS.some((wildcard) => wildcard.test(pattern));
  return patterns.some(isNew) ? ['a wildcard within a name, or ** in a host'] : [];
}

function isNewPreset(name: unknown): name is string {
  return typeof name === 'string' && !isPresetPath(name) && !FIRST_PRESET.test(name);
}

function among(keys: readonly string[], spec: unknown): string[] {
  return keys.filter((key) => isMapping(spec) && Object.hasOwn(spec, key));
}

function read(text: string): Record<string, unknown> {
  try {
    return new YamlSource(text, 'the policy', 'invalid_policy').read(z.looseObject({}));
  } catch {
    // Only an attached preset that the policy does not use can fail to parse.
    return {};
  }
}
