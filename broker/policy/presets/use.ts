import { z } from 'zod';
import { OutkeyError } from '../../../core/errors.ts';
import { describeIssues } from '../../../core/yaml-issues.ts';
import { mapping } from '../../../core/yaml-schema.ts';
import type { YamlSource } from '../../../core/yaml.ts';
import { limitKeys } from '../limit-schema.ts';
import type { Section } from '../parse.ts';
import { contentKeys, type PolicyFile } from '../schema.ts';
import { fillCredentials, fillRules, type Values } from './fill.ts';
import { findPreset } from './library.ts';
import { parameterSchemas, type Preset } from './preset.ts';

const contentSchema = mapping(contentKeys);

/** What each item of a policy's `use` comes to. */
export function usePresets(source: YamlSource, uses: PolicyFile['use'], policyText: string): Section[] {
  return uses.map(({ preset: reference, as, ...given }, index) => {
    const at = ['use', index];
    const reported = <Result>(prefix: string, step: () => Result): Result => {
      try {
        return step();
      } catch (error) {
        throw error instanceof OutkeyError
          ? source.error({ path: at, message: prefix + error.message, fix: error.fix })
          : error;
      }
    };
    const preset = reported('', () => findPreset(reference, policyText));
    const checked = mapping({ ...parameterSchemas(preset), ...limitKeys }).safeParse(given, { reportInput: true });
    if (!checked.success) {
      const problem = describeIssues(checked.error.issues);
      throw source.error({ ...problem, path: [...at, ...problem.path] });
    }
    const values = Object.fromEntries(
      Object.keys(preset.parameters).map((key) => [key, (checked.data as Values)[key]]),
    );
    const name = as ?? preset.preset;
    const limits = { rate: given.rate, budget: given.budget };
    return {
      ...reported(`In the preset ${reference}: `, () => expand(preset, name, values, limits)),
      preset: { name, at },
    };
  });
}

/** The credential `default` takes the preset's name, and any other has that name before its own. */
function expand(preset: Preset, name: string, values: Values, limits: Values): Section {
  const rename = (credential: unknown): string => (credential === 'default' ? name : `${name}-${String(credential)}`);
  const filled = Object.entries(fillCredentials(preset.credentials, values) as Record<string, Values>);
  if (filled.length === 0 && (limits.rate ?? limits.budget)) {
    throw new OutkeyError('invalid_policy', 'There is no credential to limit.', 'Remove "rate" and "budget".');
  }
  const credentials = Object.fromEntries(
    filled.map(([key, credential]) => [rename(key), { ...credential, ...limits }]),
  );
  const rules = z
    .array(z.looseObject({}))
    .catch([{}])
    .parse(fillRules(preset.rules, values))
    .map(({ credential, ...rule }) => {
      // A preset may do without its credential, as for a public registry.
      const isOmitted =
        credential === undefined || (String(credential) in preset.credentials && !(rename(credential) in credentials));
      return isOmitted ? rule : { ...rule, credential: rename(credential) };
    });
  const result = contentSchema.safeParse({ credentials, rules }, { reportInput: true });
  if (result.success) return result.data;
  const { message, fix } = describeIssues(result.error.issues);
  throw new OutkeyError('invalid_policy', message, fix);
}
