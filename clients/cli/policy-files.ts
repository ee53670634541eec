// Loads a policy from a file, or by the name that it was applied under.
import { statSync } from 'node:fs';
import { readPolicyFile } from '../../broker/policy/file.ts';
import type { Policy } from '../../broker/policy/model.ts';
import { NAME } from '../../core/names.ts';
import { route } from '../sdk/transport.ts';
import { withLocalStore } from './local-store.ts';
import { remoteDaemon } from './remote.ts';
import { ownTenant } from './tenant.ts';

export async function loadPolicy(file: string): Promise<Policy> {
  const text = readPolicyFile(file);
  const { parsePolicy } = await import('../../broker/policy/parse.ts');
  return parsePolicy(text, file);
}

/** Tells a file from the name of an applied policy. A missing `agent.yaml` is still a file, so that the error says so. */
export function isPolicyFile(reference: string): boolean {
  return looksLikePath(reference) || Boolean(statSync(reference, { throwIfNoEntry: false })?.isFile());
}

export function looksLikePath(reference: string): boolean {
  return !NAME.test(reference) || /\.(ya?ml|json)$/i.test(reference);
}

/** Gives a policy as the API takes it: a file's text, or the name of an applied one. */
export function policySource(reference: string): string | { text: string; file: string } {
  return isPolicyFile(reference) ? { text: readPolicyFile(reference), file: reference } : reference;
}

export async function findPolicy(reference: string): Promise<Policy> {
  if (isPolicyFile(reference)) return loadPolicy(reference);
  const daemon = remoteDaemon();
  if (!daemon) return withLocalStore(({ policies }) => policies.get(ownTenant(), reference));
  const { text } = await daemon.call<{ text: string }>('GET', route`/v1/policies/${reference}`);
  return (await import('../../broker/policy/parse.ts')).parsePolicy(text, `${reference}.yaml`);
}
