// Writes what was done to sandboxes, and by whom, to the audit log.
import { randomUUID } from 'node:crypto';
import { type AuditAction, COMMAND_ACTION, type CommandEnd } from '../../broker/audit/record.ts';
import type { AuditService } from '../../broker/audit/service.ts';
import {
  type AdminAction,
  beginAction,
  type Intent,
  intentOf,
  type ActionResult,
  type PendingAction,
  perform,
} from '../../broker/audit/write/intent.ts';
import { type Actor, holderOf } from '../../core/actor.ts';
import type { ProcessSpec } from '../runtime/guest/agent.ts';
import { type HasRecord, lineageOf } from './sandbox.ts';

/** The log needs only an actor's name. */
export type Author = Pick<Actor, 'name'>;

/** The author of what nobody asked for: timers and recovery. */
export const SYSTEM: Author = { name: 'system' };

export type SandboxAction = Pick<AuditAction, 'action' | 'details'>;

/** Names a command's entry, to which any daemon can add the end. */
export interface CommandEntry {
  readonly tenant: string;
  readonly sandbox: string;
  readonly requestId: string;
}

export class SandboxAudit {
  readonly #service: AuditService;
  readonly #runtime: string;

  constructor(service: AuditService, runtime: string) {
    this.#service = service;
    this.#runtime = runtime;
  }

  /** Records an action that is done. */
  record(sandbox: HasRecord, author: Author, action: string, details?: AuditAction['details']): Promise<void> {
    return this.#service.record(this.#eventOf(sandbox, author, action, details));
  }

  /** Only the program is recorded, since its arguments may hold anything. */
  async recordCommand(
    sandbox: HasRecord,
    author: Author,
    spec: Pick<ProcessSpec, 'command' | 'user'>,
  ): Promise<CommandEntry> {
    const program = /^\S{0,128}/.exec(spec.command[0] ?? '')?.[0];
    const requestId = randomUUID();
    const event = this.#eventOf(sandbox, author, COMMAND_ACTION, { program, user: spec.user });
    await this.#service.record({ ...event, requestId });
    return { tenant: event.tenant, sandbox: sandbox.record.id, requestId };
  }

  recordEnd({ tenant, sandbox, requestId }: CommandEntry, end: CommandEnd): Promise<void> {
    return this.#service.recordEnd({ tenant, sandbox, vmm: this.#runtime }, requestId, end);
  }

  /** `write` runs as the daemon stops, while records can still be added. */
  beforeClose(write: () => Promise<void>): void {
    this.#service.beforeClose(write);
  }

  /** Records the intent of an action that must not happen unrecorded. */
  begin(sandbox: HasRecord, author: Author, { action, details }: SandboxAction): Promise<PendingAction> {
    return beginAction(this.#service, this.#eventOf(sandbox, author, action, details));
  }

  /** Records the intent of an action that is tried until it is done. All tries make one entry. */
  beginOnce(sandbox: HasRecord, author: Author, action: string): Promise<PendingAction> {
    const key = `${action} ${sandbox.record.id}`;
    return beginAction(this.#service, { ...this.#eventOf(sandbox, author, action), key });
  }

  /** Runs an action that destroys something, and so must not happen unrecorded. */
  perform<Result>(
    sandbox: HasRecord,
    author: Author,
    { action, details }: SandboxAction,
    work: () => Promise<Result>,
  ): Promise<Result> {
    return perform(this.#service, this.#eventOf(sandbox, author, action, details), work);
  }

  /** Runs an admin's action between the record of its intent and that of its outcome. */
  performAdmin<Result>(
    actor: Actor,
    event: AdminAction,
    work: () => Promise<Result>,
    learn?: (result: Result) => ActionResult,
  ): Promise<Result> {
    return perform(this.#service, intentOf(actor, event), work, learn);
  }

  #eventOf({ record }: HasRecord, author: Author, action: string, details?: AuditAction['details']): Intent {
    const ancestors = lineageOf(record).slice(0, -1);
    return {
      kind: 'lifecycle',
      tenant: record.tenant,
      sandbox: record.id,
      vmm: this.#runtime,
      action,
      actor: author.name,
      details,
      ...identityOf(record),
      ancestors: ancestors.length > 0 ? ancestors : undefined,
    };
  }
}

/** Every record repeats these, so that a sandbox can be found by them after its first records have expired. */
function identityOf({
  name,
  labels,
  subject,
  createdBy,
}: HasRecord['record']): Pick<Intent, 'owner' | 'name' | 'labels' | 'subject'> {
  return {
    owner: holderOf(createdBy),
    name: name ?? undefined,
    labels: labels === '{}' ? undefined : (JSON.parse(labels) as Record<string, string>),
    subject: subject ?? undefined,
  };
}
