// What `create` and `run` share.
import { existsSync } from 'node:fs';
import type { Command } from 'commander';
import { readPolicyFile } from '../../broker/policy/file.ts';
import type { CreateRequest, SandboxView } from '../../orchestrator/api/schemas.ts';
import { progress } from './output.ts';

const SLOW_START_MS = 2500;

export interface CreateFlags {
  policy?: string;
}

export function withCreateFlags(command: Command): Command {
  return command.option(
    '--policy <file|name>',
    'a policy file, or the name of an applied policy (default: no network)',
  );
}

export function createRequest({ policy }: CreateFlags): CreateRequest {
  if (policy === undefined) return {};
  const isFile = existsSync(policy) || /\/|\.(ya?ml|json)$/i.test(policy);
  return { policy: isFile ? { text: readPolicyFile(policy), file: policy } : policy };
}

/** Waits for a new sandbox, explaining a long wait and warning of a weak boundary. */
export async function announce(creating: Promise<SandboxView>): Promise<SandboxView> {
  const timer = setTimeout(
    () => progress('outkey: still starting. The first sandbox of a size boots its template.'),
    SLOW_START_MS,
  );
  const sandbox = await creating.finally(() => clearTimeout(timer));
  if (sandbox.isolation === 'emulation')
    progress('outkey: warning: this sandbox runs under emulation, with no hardware boundary.');
  return sandbox;
}
