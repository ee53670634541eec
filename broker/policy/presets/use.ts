import { describeIssues } from '../../../core/yaml-issues.ts';
import type { YamlSource } from '../../../core/yaml.ts';
import { MAX_RULES, type PolicyFile, type Section } from '../schema.ts';
import { expand } from './expand.ts';
import { findPreset } from './library.ts';
import { argumentsSchema, commonKeys } from './parameters.ts';

/** Expands each item of a policy's `use`. */
export function usePresets(source: YamlSource, uses: PolicyFile['use'], policyText: string): Section[] {
  let rules = 0;
  return uses.map(({ preset: reference, as, ...given }, index) => {
    const at = ['use', index];
    const preset = source.at(at, () => findPreset(reference, policyText));
    const values = argumentsSchema(preset.parameters).safeParse(given, { reportInput: true });
    if (!values.success) {
      const problem = describeIssues(values.error.issues);
      throw source.error({ ...problem, path: [...at, ...problem.path] });
    }
    const name = as ?? preset.preset;
    const isCommon = (key: string): boolean => key in commonKeys && !Object.hasOwn(preset.parameters, key);
    const { taint, ...inherited } = Object.fromEntries(Object.entries(given).filter(([key]) => isCommon(key)));
    const section = source.at(at, () => expand(preset, name, values.data, { inherited, taint }));
    if ((rules += section.rules.length) > MAX_RULES)
      throw source.error({
        path: ['use'],
        message: `There are more than ${MAX_RULES} rules.`,
        fix: 'Split the policy.',
      });
    const [idle] = Object.keys(inherited);
    if (idle !== undefined && Object.keys(section.credentials).length === 0) {
      const [message, fix] =
        idle === 'perSubject'
          ? ['"perSubject" chooses whose secret is sent, and this preset sends none.', 'Remove it, or name a secret.']
          : [
              `A "${idle}" counts the uses of a secret, and this preset sends none.`,
              'Remove it, or put it on a rule of your own.',
            ];
      throw source.error({ path: [...at, idle], message, fix });
    }
    return { ...section, preset: { name, at } };
  });
}
