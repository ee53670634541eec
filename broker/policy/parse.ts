import { hash } from 'node:crypto';
import { parse as parsePath } from 'node:path';
import { suggest } from '../../core/yaml-issues.ts';
import { YamlSource } from '../../core/yaml.ts';
import { sortRules } from './candidates.ts';
import {
  checkConsistency,
  checkSessionsHaveLogins,
  checkTaintsAreSet,
  type Fail,
  type Located,
} from './consistency.ts';
import { markedPerSubject } from './credentials.ts';
import { limitsOf } from './limit-schema.ts';
import { answeredUrlsOf } from './mint-kinds.ts';
import type { Credential, Policy, PolicyLayer, Rule } from './model.ts';
import { NAME, NAME_FIX } from '../../core/names.ts';
import { parsePattern } from './pattern.ts';
import { usePresets } from './presets/use.ts';
import { MAX_RULES, policySchema, type Section } from './schema.ts';

const MAX_CREDENTIALS = 256;

type Path = readonly PropertyKey[];

/** Throws `invalid_policy` with the file, the line and the likely fix. `kind` says what the text will serve as. */
export function parsePolicy(text: string, fileName: string, kind: 'policy' | PolicyLayer['kind'] = 'policy'): Policy {
  const source = new YamlSource(text, fileName, 'invalid_policy');
  const fail: Fail = (path, message, fix) => {
    throw source.error({ path, message, fix });
  };
  if (source.isEmpty) fail([], 'The policy is empty.', 'Write "version: 1", a name and rules.');
  const file = source.read(policySchema);
  const name = file.name ?? parsePath(fileName).name;
  if (!NAME.test(name)) fail([], 'The policy needs a "name".', NAME_FIX);

  const sections: Section[] = [file, ...usePresets(source, file.use, text)];
  if (sections.flatMap(({ rules }) => rules).length > MAX_RULES)
    fail(['use'], `There are more than ${MAX_RULES} rules.`, 'Split the policy.');
  const credentials = compileCredentials(sections, fail);
  const lookUp = (wanted: string, at: Path): Credential => {
    const names = credentials.map(({ item }) => item.name);
    const fix = names.length > 0 ? suggest(wanted, names) : 'Declare it under "credentials".';
    return (
      credentials[names.indexOf(wanted)]?.item ??
      fail([...at, 'credential'], `The credential "${wanted}" is not declared.`, fix)
    );
  };
  const rules = sections.flatMap(({ rules: drafts, preset }) =>
    drafts.flatMap((draft, index) => {
      const at = preset?.at ?? ['rules', index];
      const credential = draft.credential === undefined ? undefined : lookUp(draft.credential, at);
      const line = source.lineOf(at);
      return draft.parts.map((part): Located<Rule> => ({
        at,
        item: { ...part, credential, line, from: preset?.name },
      }));
    }),
  );
  checkConsistency(file, credentials, rules, fail);
  // A layer lies over many policies, whose rules may set the taints that it waits for, and give the logins.
  if (kind === 'policy') {
    checkTaintsAreSet(rules, fail);
    checkSessionsHaveLogins(rules, fail);
  }
  const endpoints = credentials.flatMap(({ item, at }) => tokenEndpoints(item, source.lineOf(at)));
  return {
    name,
    hash: hash('sha256', text),
    text,
    credentials: credentials.map(({ item }) => item),
    rules: sortRules([...rules.map(({ item }) => item), ...endpoints]),
    passthroughRules: [...file.passthrough, ...file.tcp],
    tests: file.tests.map((test, index) => {
      if (test.credential) lookUp(test.credential, ['tests', index]);
      return { ...test, line: source.lineOf(['tests', index]) };
    }),
    layers: [],
  };
}

function compileCredentials(sections: readonly Section[], fail: Fail): Located<Credential>[] {
  const drafts = sections.flatMap(({ rules }) => rules);
  const entries = sections.flatMap(({ credentials, preset }) =>
    Object.entries(credentials).map(([name, spec]) => ({
      name,
      spec,
      preset,
      at: preset?.at ?? ['credentials', name],
    })),
  );
  if (entries.length > MAX_CREDENTIALS)
    fail(['credentials'], `There are more than ${MAX_CREDENTIALS} credentials.`, 'Split the policy.');
  return entries.map(({ name, spec: { rate, budget, tokens, ...spec }, preset, at }) => {
    const hosts = drafts.flatMap(({ credential, parts }) =>
      credential === name ? parts.map(({ pattern }) => pattern.host) : [],
    );
    const minted = spec.mint ? ` ${hash('sha256', JSON.stringify([spec.mint, spec.certificate]))}` : '';
    // A preset's credentials count together, so that a limit on its use is not multiplied.
    const owner = preset ? `preset ${preset.name}` : `credential ${name}`;
    const { perSubject } = spec;
    const counted = markedPerSubject(owner, perSubject);
    const limits = limitsOf({ rate, budget, tokens }, { key: counted, label: `the ${counted}` }).map((limit) => ({
      ...limit,
      ...(perSubject && { perSubject }),
    }));
    const login = spec.postgres ? ` as ${JSON.stringify(spec.postgres.user)}` : '';
    const source = markedPerSubject(spec.secret + minted + login, perSubject);
    return { at, item: { name, ...spec, source, hosts: [...new Set(hosts)], limits } };
  });
}

/**
 * Makes the rules for a credential's token endpoints. The author need not write them, since nothing is sent to those
 * hosts.
 */
function tokenEndpoints(credential: Credential, line: number): Rule[] {
  const urls = credential.mint && answeredUrlsOf(credential.mint);
  return [...new Set(urls)].map((url) => ({
    verdict: 'allow',
    label: `the token endpoint of ${credential.name}`,
    line,
    written: { allow: `POST ${url}`, reason: 'Outkey answers this itself, with a placeholder.' },
    pattern: parsePattern(`POST ${url}`),
    answers: credential,
    credential: undefined,
    reason: undefined,
    conditions: [],
    websocket: false,
    limits: [],
    permits: [],
    taints: [],
    whenTainted: [],
    record: [],
  }));
}
