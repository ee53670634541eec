// How a caller reaches a guest's agent. A session wakes the sandbox if need be, and keeps it from going idle.
import { once } from 'node:events';
import { OutkeyError } from '../../core/errors.ts';
import type { Agent } from '../runtime/guest/agent.ts';
import { Paused } from './pause.ts';
import { type ResumeDeps, wake } from './resume.ts';
import { agentOf, type Sandbox, type Timeline } from './sandbox.ts';

export class GuestSession {
  readonly #sandbox: Sandbox;
  readonly #timeline: Timeline;
  #agent: Agent;
  #endUse: (() => void) | undefined;

  constructor(sandbox: Sandbox, agent: Agent) {
    this.#sandbox = sandbox;
    this.#timeline = sandbox.timeline;
    this.#agent = agent;
    this.#endUse = sandbox.beginUse();
  }

  get agent(): Agent {
    return this.#agent;
  }

  /**
   * This is for a stream that failed. If a pause was the cause, it waits until someone else resumes the sandbox, after
   * which `agent` is the new one. Otherwise it throws `error`, or what has ended the guest's history since.
   */
  async waitForResume(error: unknown, signal: AbortSignal): Promise<void> {
    if (!(error instanceof Paused)) throw error;
    for (;;) {
      if (this.#timeline.endedBy) throw this.#timeline.endedBy;
      const agent = agentOf(this.#sandbox);
      if (agent) return void (this.#agent = agent);
      await once(this.#sandbox, 'change', { signal });
    }
  }

  end(): void {
    this.#endUse?.();
    this.#endUse = undefined;
  }
}

export class GuestSessions {
  readonly #deps: ResumeDeps;
  readonly #wakeConditions: ((id: string) => boolean)[] = [];

  constructor(deps: ResumeDeps) {
    this.#deps = deps;
  }

  /** From now on, a call resumes a paused sandbox only if `condition` holds for it. */
  wakeOnlyIf(condition: (id: string) => boolean): void {
    this.#wakeConditions.push(condition);
  }

  /** The caller must end the session. Only waking takes the sandbox's lock. */
  async begin(sandbox: Sandbox): Promise<GuestSession> {
    const { id } = sandbox;
    const { tenancy } = this.#deps;
    // A suspended tenant's guest runs until its pause, which can take time or fail.
    if (tenancy.isSuspended(sandbox.record.tenant)) await tenancy.requireActive(sandbox.record.tenant);
    if (sandbox.machine?.isHeld('disk')) {
      const message = `Sandbox ${id} is frozen, since the host's disk is nearly full.`;
      throw new OutkeyError('at_capacity', message, 'Free some space, and it goes on by itself.');
    }
    const running = agentOf(sandbox);
    if (running) return new GuestSession(sandbox, running);
    return sandbox.withLock(async () => {
      if (sandbox.record.state === 'paused' && !this.#wakeConditions.every((holds) => holds(id)))
        throw new OutkeyError('conflict', `Sandbox ${id} is paused, and no call wakes it.`, 'Resume it first.');
      await wake(this.#deps, sandbox, 'a call');
      const agent = agentOf(sandbox);
      if (agent) return new GuestSession(sandbox, agent);
      throw new OutkeyError('conflict', `Sandbox ${id} has no VM.`, 'See daemon.log in the data directory.');
    });
  }

  /** Makes a call that must happen at most once. A pause fails it. */
  async once<T>(sandbox: Sandbox, call: (agent: Agent) => Promise<T>): Promise<T> {
    const session = await this.begin(sandbox);
    return call(session.agent).finally(() => session.end());
  }

  /** Makes a call that is safe to repeat. If a pause cuts in, the call counts as having come after it, and wakes the sandbox. */
  async repeatable<T>(sandbox: Sandbox, call: (agent: Agent) => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await this.once(sandbox, call);
      } catch (error) {
        if (!(error instanceof Paused)) throw error;
      }
    }
  }

  /** Reads a stream once. A pause fails it. */
  async *stream<T>(sandbox: Sandbox, open: (agent: Agent) => AsyncIterable<T>): AsyncGenerator<T> {
    const session = await this.begin(sandbox);
    try {
      yield* open(session.agent);
    } finally {
      session.end();
    }
  }
}
