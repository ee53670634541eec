import type { AuditAction } from '../../broker/audit/record.ts';
import type { CheckpointRecord, SandboxRecord } from '../store/schema.ts';
import type { Author } from './audit.ts';
import { checkpoint, type CheckpointOptions, removeCheckpoint, rollBack } from './checkpoint.ts';
import { requireLifetime } from './lifetimes.ts';
import { pause } from './pause.ts';
import type { RecoveryDeps } from './recovery.ts';
import { expire, remove } from './remove.ts';
import { resume, type ResumeOptions } from './resume.ts';
import type { Sandbox } from './sandbox.ts';

/** The changes of the lifecycle, each with its audit record. A caller has one of these only while the lock is held for it. */
export class LockedSandbox {
  readonly #deps: RecoveryDeps;
  readonly #sandbox: Sandbox;
  readonly #author: Author;

  constructor(deps: RecoveryDeps, sandbox: Sandbox, author: Author) {
    this.#deps = deps;
    this.#sandbox = sandbox;
    this.#author = author;
  }

  get record(): Readonly<SandboxRecord> {
    return this.#sandbox.record;
  }

  /** This is false for a paused sandbox, and for a running one whose VM this daemon has not adopted. */
  get isReachable(): boolean {
    return this.record.state === 'running' && this.#sandbox.machine !== undefined;
  }

  /** Has the guest write its files to its disk, and says whether it did. */
  async flush(): Promise<boolean> {
    const flushing = this.#sandbox.machine?.agent.flush();
    return (
      flushing !== undefined &&
      flushing.then(
        () => true,
        () => false,
      )
    );
  }

  async pause(details?: AuditAction['details']): Promise<void> {
    await pause(this.#deps, this.#sandbox);
    await this.#record('sandbox.pause', details);
  }

  async resume(options?: ResumeOptions): Promise<void> {
    await resume(this.#deps, this.#sandbox, options);
    await this.#record('sandbox.resume');
  }

  async checkpoint(kind: 'manual' | 'rolling', options?: CheckpointOptions): Promise<CheckpointRecord> {
    const taken = await checkpoint(this.#deps, this.#sandbox, kind, options);
    await this.#record('checkpoint.take', { checkpoint: taken.id, name: options?.name });
    return taken;
  }

  removeCheckpoint(reference: string): Promise<void> {
    const event = { action: 'checkpoint.remove', details: { checkpoint: reference } };
    return this.#deps.audit.perform(this, this.#author, event, () =>
      removeCheckpoint(this.#deps, this.#sandbox, reference),
    );
  }

  async rollBack(reference: string, options?: ResumeOptions): Promise<CheckpointRecord> {
    const target = await rollBack(this.#deps, this.#sandbox, reference, options);
    await this.#record('sandbox.rollback', { checkpoint: reference });
    return target;
  }

  remove(): Promise<void> {
    return remove(this.#deps, this.#sandbox, this.#author);
  }

  /** Sets the lifetime to end this long from now. */
  async extend(seconds: number): Promise<void> {
    const { tenant, createdAt, expiresAt } = this.record;
    const until = new Date(Date.now() + 1000 * seconds).toISOString();
    // A sandbox from before a limit may be older than that, and must still be able to get an end, or an earlier one.
    const ageSeconds = expiresAt === null ? 0 : (Date.now() - Date.parse(createdAt)) / 1000;
    if (until > (expiresAt ?? '')) requireLifetime(seconds, await this.#deps.tenancy.lifetimes(tenant), ageSeconds);
    await this.#sandbox.amend({ expiresAt: until });
    await this.#record('sandbox.extend', { until });
  }

  expire(): Promise<void> {
    return expire(this.#deps, this.#sandbox);
  }

  #record(action: string, details?: AuditAction['details']): Promise<void> {
    return this.#deps.audit.record(this, this.#author, action, details);
  }
}
