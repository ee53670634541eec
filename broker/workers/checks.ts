// All that a worker may ask and answer. A message as a whole is bounded by its link.
import { z } from 'zod';
import type { Schemas } from '../../core/ipc-channel.ts';
import { FINDINGS } from '../audit/record.ts';
import { Refusal, type RefusalCode } from '../net/refusal.ts';
import { NAME } from '../../core/names.ts';
import type { ParentCalls, WorkerCalls } from './protocol.ts';

const MAX_ITEMS = 65_536;
const MAX_LABELS = 256;
/** A request's head holds 64 KiB, and a character can take three to escape. */
const MAX_TEXT_CHARACTERS = 256 * 1024;

/** The length is checked first, since zod would otherwise describe the fault of each of millions of items. */
export function listOf<Item>(item: z.ZodType<Item>, max: number): z.ZodType<Item[]> {
  return z.custom((value) => Array.isArray(value) && value.length <= max).pipe(z.array(item));
}

const name = z.string().max(1024);
const text = z.string().max(MAX_TEXT_CHARACTERS);
const count = z.int().nonnegative();
const nothing = z.undefined();
const sandbox = name;
const head = z.object({ records: count, hash: z.string().max(128), bytes: count });

/** The labels go into metrics, which keep each one permanently, so only known ones pass. */
function countsBy(isLabel: (label: string) => boolean): z.ZodType<Record<string, number>> {
  return z
    .custom((value) => Object.keys(value ?? {}).length <= MAX_LABELS)
    .pipe(z.record(z.string().refine(isLabel), count));
}

function isOutcome(label: string): boolean {
  const { status } = new Refusal(label as RefusalCode, '');
  return label === 'ok' || status === null || typeof status === 'number';
}

const limits = listOf(z.object({ key: text, count: z.number(), cost: count.optional() }), MAX_ITEMS);
const approval = z.object({ sandbox, id: name });

const question = z.object({
  method: text,
  url: text,
  operations: listOf(text, MAX_ITEMS),
  headers: listOf(z.tuple([text, text]), MAX_ITEMS),
  body: text,
  isBodyCut: z.boolean(),
  hasPack: z.boolean().optional(),
  isHeldWrite: z.boolean().optional(),
  rule: text,
  reason: text.nullable(),
  secret: name.nullable(),
});

export const WORKER_SCHEMAS: Schemas<WorkerCalls, ParentCalls> = {
  calls: {
    lease: z.object({ sandbox, source: text, purpose: z.enum(['send', 'scrub']) }),
    invalidateToken: z.object({ sandbox, source: text }),
    attachWorkload: z.object({ sandbox, token: text }),
    reserve: z.object({ sandbox, limits, wanted: z.int().positive() }),
    giveBack: z.object({ id: count, unused: z.int().positive() }),
    reserveTokens: z.object({ sandbox, limits, needed: count, wanted: count }),
    settleTokens: z.object({ id: name, used: count }),
    taint: z.object({ sandbox, taints: listOf(z.string().regex(NAME), MAX_LABELS), rule: z.string().max(2048) }),
    ask: z.object({ sandbox, fingerprint: z.hash('sha256'), question }),
    claim: approval,
    release: approval,
    leave: approval,
    withdraw: approval.extend({ reason: text }),
    approvalStatus: approval,
    pendingApprovals: sandbox,
    unanswered: sandbox,
    placeholders: sandbox,
    issuer: z.object({ tenant: name, root: name.optional() }),
    dial: z.object({ sandbox, host: z.string().regex(/^[!-~]{1,255}$/), port: z.int().min(0).max(65_535) }),
    checkAudit: z.null(),
  },
  answers: {
    start: nothing,
    attach: nothing,
    setPolicy: nothing,
    detach: nothing,
    drain: nothing,
    hangUp: z.object({ requests: count, connections: count }),
    isBusy: z.boolean(),
    serveUntil: nothing,
    auditStatus: z.object({ head, isLost: z.boolean() }),
    rotateAudit: head,
    finish: head,
    takeCounters: z.object({
      requests: countsBy(isOutcome),
      bytes: countsBy((label) => label === 'sent' || label === 'received'),
      findings: countsBy((label) => FINDINGS.some((finding) => finding === label)),
    }),
  },
};
