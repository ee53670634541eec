// What the policy commands share.
import { readPolicyFile } from '../../broker/policy/file.ts';
import type { Policy } from '../../broker/policy/model.ts';

export async function loadPolicy(file: string): Promise<Policy> {
  const text = readPolicyFile(file);
  const { parsePolicy } = await import('../../broker/policy/parse.ts');
  return parsePolicy(text, file);
}

export function count(total: number, noun: string): string {
  return `${total} ${noun}${total === 1 ? '' : 's'}`;
}
