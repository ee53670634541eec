import { OutkeyError } from '../../core/errors.ts';
import { newId } from '../../core/ids.ts';
import { patience } from '../../core/patience.ts';
import type { Agent } from './agent.ts';

const DEADLINE_MS = patience(300_000);
const KEPT_STDERR_CHARACTERS = 1000;

/** Runs a script of Outkey's own as root, in a guest that no user has touched yet. */
export async function runScript(agent: Agent, script: string, stdin = ''): Promise<void> {
  const id = newId('p');
  const signal = AbortSignal.timeout(DEADLINE_MS);
  await agent.start({ id, command: ['sh', '-ec', script], user: 'root', env: {}, stdin: true, unlisted: true });
  const input = agent.input(id, id, signal);
  await input.write(1, Buffer.from(stdin));
  await input.write(2, Buffer.alloc(0));
  input.close();
  let complaint = '';
  for await (const event of agent.output(id, 0, signal)) {
    if (event.type === 'stderr') complaint = (complaint + event.data.toString()).slice(-KEPT_STDERR_CHARACTERS);
    if (event.type === 'exit' && event.exitCode !== 0) {
      throw new OutkeyError('guest_failure', `Preparing the guest failed: ${complaint.trim()}`, 'Run `outkey doctor`.');
    }
  }
}
