// Records an action's intent before it is done and its outcome after, so that no crash leaves it out of the audit log.
import { hash, randomUUID } from 'node:crypto';
import { codeOf, messageOf, OutkeyError } from '../../../core/errors.ts';
import { stepDone } from '../../../core/step.ts';
import type { AuditAction, AuditEvent, Attribution } from '../record.ts';
import type { AuditService } from '../service.ts';

/** These actions only take access away or free space, so they go ahead even when the log cannot be written. */
const NEVER_REFUSED = new Set([
  ...['access.narrow', 'access.revoke', 'approval.denied', 'grant.withdraw', 'token.revoke', 'secret.remove'],
  'subject.remove',
  ...['checkpoint.remove', 'sandbox.remove', 'template.remove', 'policy.remove', 'node.drain', 'node.remove'],
]);

export interface Intent extends AuditAction, Pick<Attribution, 'tenant'>, Partial<Omit<Attribution, 'tenant'>> {
  /** Names an action that is tried until it is done. Every try with one key, in any process, is part of one entry. */
  key?: string | undefined;
}

/** An intent without the fields that its caller's helper fills in. */
export type AdminAction = Omit<Intent, 'kind' | 'actor' | 'tenant'>;

/** What only the result of an action can tell. Its `details` are added to the intent's. */
export type ActionResult = Partial<Pick<Intent, 'sandbox' | 'target' | 'details'>>;

export interface PendingAction {
  /** Neither method fails: the action has happened or not, whatever becomes of the record. */
  done(learned?: ActionResult): Promise<void>;
  failed(error: unknown): Promise<void>;
}

export function intentOf({ tenant, name }: { tenant: string; name: string }, action: AdminAction): Intent {
  return { kind: 'admin', tenant, actor: name, ...action };
}

/** Runs `work` between its two records. What follows the change itself, such as telling workers, belongs outside it. */
export async function perform<Result>(
  auditService: AuditService,
  intent: Intent,
  work: () => Promise<Result>,
  learn?: (result: Result) => ActionResult,
): Promise<Result> {
  const pending = await beginAction(auditService, intent);
  const result = await work().catch(async (error: unknown) => {
    await pending.failed(error);
    throw error;
  });
  stepDone(intent.action);
  await pending.done(learn?.(result));
  return result;
}

/** Resolves once the intent is on disk. Until an outcome follows, the entry says that the outcome is unknown. */
export async function beginAction(auditService: AuditService, intent: Intent): Promise<PendingAction> {
  const { tenant, sandbox = null, vmm = null, subject, key, ...action } = intent;
  const requestId = key === undefined ? randomUUID() : idOf(tenant, key);
  async function append(event: AuditEvent, about = sandbox): Promise<void> {
    const writer = await auditService.writer();
    writer.append({ tenant, sandbox: about, vmm, subject }, event);
    // The store's commit survives a power cut, so the intent before it must too.
    if (event.type === 'intent') await writer.sync();
  }

  try {
    await append({ type: 'intent', requestId, ...action });
  } catch (cause) {
    if (!NEVER_REFUSED.has(action.action)) throw unrecordable(cause);
    auditService.report(cause);
  }
  return {
    done({ sandbox: about, target = action.target, details } = {}) {
      const whole = { ...action, target, details: details ? { ...action.details, ...details } : action.details };
      return append({ type: 'act', requestId, ...whole }, about).catch(auditService.report);
    },
    async failed(error) {
      // The next try of a keyed action goes on from where this one stopped.
      if (key !== undefined) return;
      // Only the code is kept, since a message may quote its input.
      const code = error instanceof OutkeyError ? error.code : 'internal';
      // A refusal comes before any change. A fault, such as a lost database, may come after one.
      const outcome = error instanceof OutkeyError && error.status < 500 ? 'failed' : 'unknown';
      const end = { type: 'end', requestId, status: null, error: code, outcome } as const;
      await append(end).catch(auditService.report);
    },
  };
}

/** Derives an id from a key, in the form of every other entry's id. */
function idOf(tenant: string, key: string): string {
  return hash('sha256', JSON.stringify([tenant, key])).replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, '$1-$2-$3-$4-$5');
}

function unrecordable(cause: unknown): OutkeyError {
  const root = (cause instanceof OutkeyError && cause.code === 'audit_unavailable' && cause.cause) || cause;
  if (root instanceof OutkeyError) return root;
  const message = `The audit log cannot be written (${codeOf(root) ?? messageOf(root)}), so nothing was changed.`;
  const fix = 'Free space on the host, and try again. Revoking and removing still work.';
  return new OutkeyError('audit_unavailable', message, fix, { cause });
}
