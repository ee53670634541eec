// Someone may have paused a sandbox on purpose. These are for the calls that are no reason to undo that.
import { once } from 'node:events';
import { OutkeyError } from '../../core/errors.ts';
import type { Agent } from '../runtime/guest/agent.ts';
import { NoSuchSandbox } from '../store/states.ts';
import type { GuestSessions } from './guest-session.ts';
import { Paused } from './pause.ts';
import { agentOf, type Sandbox } from './sandbox.ts';

const MAX_DEFERRED = 256;

export interface Waking {
  /** A call resumes a paused sandbox unless this is false. */
  wake?: boolean | undefined;
}

type Call = (agent: Agent) => Promise<void>;

export function requireRunning(sandbox: Sandbox): void {
  const { id, state } = sandbox.record;
  if (!agentOf(sandbox)) throw new OutkeyError('conflict', `Sandbox ${id} is ${state}.`, 'Resume it first.');
}

/** Waits for someone else to resume the sandbox. It throws if the guest's history ends first. */
export async function untilRunning(sandbox: Sandbox, signal?: AbortSignal): Promise<void> {
  for (const { timeline } = sandbox; !agentOf(sandbox); await once(sandbox, 'change', { signal })) {
    if (timeline.endedBy) throw timeline.endedBy;
    if (sandbox.record.state === 'deleting') throw new NoSuchSandbox(sandbox.id);
  }
}

/** Holds calls to paused guests, in this daemon's memory, until they run again. */
export class DeferredCalls {
  readonly #sessions: GuestSessions;
  readonly #waiting = new WeakMap<Sandbox, Map<string, Call>>();

  constructor(sessions: GuestSessions) {
    this.#sessions = sessions;
  }

  /** Makes a call that is safe to repeat, now or at the next resume. Of those that wait under one key, the last counts. */
  async run(sandbox: Sandbox, key: string, call: Call): Promise<void> {
    try {
      if (agentOf(sandbox)) return await this.#sessions.once(sandbox, call);
    } catch (error) {
      if (!(error instanceof Paused)) throw error;
    }
    const calls = this.#waiting.get(sandbox) ?? this.#open(sandbox);
    if (calls.size >= MAX_DEFERRED && !calls.has(key))
      throw new OutkeyError('too_large', `${MAX_DEFERRED} calls wait for sandbox ${sandbox.id}.`, 'Resume it first.');
    calls.set(key, call);
  }

  #open(sandbox: Sandbox): Map<string, Call> {
    const calls = new Map<string, Call>();
    this.#waiting.set(sandbox, calls);
    untilRunning(sandbox)
      .finally(() => this.#waiting.delete(sandbox))
      .then(() => Promise.all([...calls].map(([key, call]) => this.run(sandbox, key, call))))
      // The callers have had their replies, and a command that is gone needs neither a size nor a signal.
      .catch(() => {});
    return calls;
  }
}
