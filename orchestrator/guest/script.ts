import { newId } from '../../core/ids.ts';
import { REPLY_DEADLINE_MS, type Agent } from './agent.ts';

/** Runs a script only for the pages that it touches. How it ends does not matter, since an image may have no shell. */
export async function warmUp(agent: Agent, script: string): Promise<void> {
  const id = newId('p');
  await agent.start({ id, command: ['sh', '-c', script], user: 'root', env: {}, unlisted: true });
  for await (const event of agent.output(id, 0, AbortSignal.timeout(2 * REPLY_DEADLINE_MS))) {
    if (event.type === 'exit') return;
  }
}
