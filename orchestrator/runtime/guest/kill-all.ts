import { codeOf } from '../../../core/errors.ts';
import type { Agent } from './agent.ts';
import { runScript } from './script.ts';
import { writeSystemFile } from './system-files.ts';

export const SYSRQ = '/proc/sysrq-trigger';

/** Kills every process of a guest but its init. Linux has a key for that. gVisor refuses it, and needs a shell. */
export async function killAllProcesses(agent: Agent): Promise<void> {
  try {
    await writeSystemFile(agent, SYSRQ, 'i');
  } catch (error) {
    if (codeOf(error) !== 'invalid_input') throw error;
    await runScript(agent, 'kill -9 -1');
  }
}
