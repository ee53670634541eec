// Turns a preset and its parameters' values into credentials and rules. Errors name the preset's own line.
import type { z } from 'zod';
import { invalidPolicy } from '../../../core/errors.ts';
import { describeIssues } from '../../../core/yaml-issues.ts';
import { credentialSchema } from '../credential-schema.ts';
import { ruleSchema } from '../rule-schema.ts';
import { MAX_RULES, type Section } from '../schema.ts';
import { fillCredential, fillRule, type Values } from './fill.ts';
import type { Preset } from './preset.ts';

/** The keys of a `use` that are not its preset's parameters. */
interface Common {
  /** Each credential gets these keys. */
  readonly inherited: Values;
  /** Each rule that lets a request pass gets this, beside its own. */
  readonly taint?: unknown;
}

/** The credential `default` takes `name`, and any other has `name` before its own. */
export function expand(preset: Preset, name: string, values: Values, { inherited, taint }: Common): Section {
  const rename = (key: string): string => (key === 'default' ? name : `${name}-${key}`);
  const credentials: Section['credentials'] = {};
  for (const [key, written] of Object.entries(preset.credentials)) {
    preset.source.at(['credentials', key], () => {
      const filled = fillCredential(written, values);
      if (filled) credentials[rename(key)] = checked(credentialSchema, { ...filled, ...inherited });
    });
  }
  const withCredential = ({ credential, ...rule }: Values): Values => {
    if (credential === undefined) return rule;
    const key = String(credential);
    if (!Object.hasOwn(preset.credentials, key)) {
      const fix = 'Declare it under the "credentials" of the preset.';
      throw invalidPolicy(`The credential "${key}" is not declared.`, fix);
    }
    // A preset may do without its credential, as for a public registry.
    return Object.hasOwn(credentials, rename(key)) ? { ...rule, credential: rename(key) } : rule;
  };
  const withTaint = (rule: Values): Values =>
    taint === undefined || 'deny' in rule || 'whenTainted' in rule
      ? rule
      : { ...rule, taint: [...new Set([rule.taint ?? [], taint].flat())] };
  const rules: Section['rules'] = [];
  for (const [index, written] of preset.rules.entries()) {
    preset.source.at(['rules', index], () => {
      for (const rule of fillRule(written, values)) rules.push(checked(ruleSchema, withTaint(withCredential(rule))));
    });
    if (rules.length > MAX_RULES) throw invalidPolicy(`There are more than ${MAX_RULES} rules.`, 'Split the policy.');
  }
  return { credentials, rules };
}

function checked<Out>(schema: z.ZodType<Out>, value: unknown): Out {
  const result = schema.safeParse(value, { reportInput: true });
  if (result.success) return result.data;
  const { message, fix } = describeIssues(result.error.issues);
  throw invalidPolicy(message, fix);
}
