import type { Agent } from './agent.ts';
import { writeAsRoot } from './system-files.ts';

/** The guest's agent reads no more than 1 MiB of one layer. */
export const MAX_ENVIRONMENT_BYTES = 512 * 1024;

/**
 * Gives variables to every later command. They rest on the guest's disk, so they are encrypted with it and pass to its
 * branches. Layers apply in the order of their names, and the broker's placeholders and a command's own come on top.
 */
export function addEnvironment(
  agent: Agent,
  layer: string,
  variables: Readonly<Record<string, string>>,
): Promise<void> {
  return writeAsRoot(agent, `/etc/outkey/env/${layer}.json`, Buffer.from(JSON.stringify(variables)));
}
