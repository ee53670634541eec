import { readYamlFile } from '../../core/yaml-file.ts';

/** The text of a policy file, for `parsePolicy`. This module loads no parser. */
export function readPolicyFile(path: string): string {
  return readYamlFile(path, 'invalid_policy');
}
