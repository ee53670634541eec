// What the policy commands share.
import { existsSync } from 'node:fs';
import { readPolicyFile } from '../../broker/policy/file.ts';
import type { Policy } from '../../broker/policy/model.ts';
import { DEFAULT_TENANT } from '../../core/home.ts';
import { inHome } from './in-home.ts';

export async function loadPolicy(file: string): Promise<Policy> {
  const text = readPolicyFile(file);
  const { parsePolicy } = await import('../../broker/policy/parse.ts');
  return parsePolicy(text, file);
}

/** Tells a file from the name of an applied policy. A missing `agent.yaml` is still a file, so that the error says so. */
export function isPolicyFile(reference: string): boolean {
  return existsSync(reference) || /\/|\.(ya?ml|json)$/i.test(reference);
}

export function findPolicy(reference: string): Promise<Policy> {
  return isPolicyFile(reference)
    ? loadPolicy(reference)
    : inHome(({ policies }) => policies.get(DEFAULT_TENANT, reference));
}
