// Giving a sandbox a machine: the last step of a create, a branch, a resume and a rollback.
import type { Machine } from '../machines/machine.ts';
import type { Sandbox } from './sandbox.ts';

/** The caller holds the sandbox's turn, and room for it. On failure the machine is gone again. */
export async function start(sandbox: Sandbox, machine: Machine): Promise<void> {
  try {
    await sandbox.connect(machine);
    await machine.wake(sandbox.record.maxProcesses);
    await sandbox.advance('start', { machine: machine.id, epoch: sandbox.record.epoch + 1 });
  } catch (error) {
    await sandbox.disconnect();
    throw error;
  }
}
