// Holds a request until a person has answered for it, or for as long as a client can be expected to wait.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Approval, ApprovalRequest, ApprovalStatus } from '../../access/approval.ts';
import type { CancelToken } from '../../net/cancel-token.ts';
import { SELF_SERVICE_HOST } from '../../net/host.ts';
import { Refusal } from '../../net/refusal.ts';
import { HELD_WRITE } from '../../policy/decision.ts';

const POLL_MS = 200;
const MAX_HELD = 64;
/** A guest's inquiry about its approvals costs the authority a query, so only this many can be open. */
const MAX_INQUIRIES = 64;

export interface ApprovalSource {
  /** Returns the approval's id and how long to hold its request, or undefined if too many are waiting. */
  ask(fingerprint: string, question: ApprovalRequest): Promise<{ id: string; holdMs: number } | undefined>;
  claim(id: string): Promise<ApprovalStatus | undefined>;
  /** Takes back a claim whose request was not sent. */
  release(id: string): Promise<void>;
  /** These two never reject. */
  leave(id: string): Promise<void>;
  withdraw(id: string, reason: string): Promise<void>;
  status(id: string): Promise<ApprovalStatus | undefined>;
  pending(): Promise<readonly Approval[]>;
  /** The ids of the approvals that still wait. */
  unanswered(): Promise<readonly string[]>;
}

export interface HeldRequest {
  /** What the person is shown. */
  readonly question: ApprovalRequest;
  /** A retry with the same fingerprint joins the earlier request, and can use the answer to it. */
  readonly fingerprint: string;
}

export interface ApprovalNote {
  id: string;
  by?: string;
}

/** Holds one sandbox's requests while they wait for approval. */
export class ApprovalGate {
  readonly source: ApprovalSource;
  /** Each request that is held has its approval's id here, once it knows it. */
  readonly #held = new Set<{ id?: string }>();
  #inquiries = 0;
  #poll: Promise<readonly string[]> | undefined;

  constructor(source: ApprovalSource) {
    this.source = source;
  }

  /** Returns once the request is approved, and throws otherwise. `note` is told what is known of it, for the audit log. */
  async hold(
    { question, fingerprint }: HeldRequest,
    cancelToken: CancelToken,
    note: (known: ApprovalNote) => void,
  ): Promise<void> {
    if (this.#held.size >= MAX_HELD) throwTooMany();
    const held: { id?: string } = {};
    this.#held.add(held);
    try {
      for (let until: number | undefined; ;) {
        cancelToken.throwIfCancelled();
        const { id, holdMs } = (await this.source.ask(fingerprint, question)) ?? throwTooMany();
        held.id = id;
        note({ id });
        until ??= performance.now() + holdMs;
        const status = await this.#claimOnceAnswered(id, until, cancelToken);
        // An identical request has spent the approval.
        if (status?.state === 'used') continue;
        if (status?.by) note({ id, by: status.by });
        if (status?.state === 'approved') return;
        throw refusalOf(id, status, question);
      }
    } catch (error) {
      this.#held.delete(held);
      if (held.id !== undefined) await this.#abandon(held.id, cancelToken.reason);
      throw error;
    } finally {
      this.#held.delete(held);
    }
  }

  isHeld(id: string): boolean {
    return [...this.#held].some((held) => held.id === id);
  }

  /** Tells the guest which of its approvals still wait. */
  pendingIds(): Promise<readonly string[]> {
    return this.#inquire(() => this.source.unanswered());
  }

  /** Tells the guest what became of an approval, once it is answered or at `until`. */
  awaitStatus(id: string, until: number, cancelToken: CancelToken): Promise<ApprovalStatus | undefined> {
    return this.#inquire(() => this.#waitFor(id, until, cancelToken).then(() => this.source.status(id)));
  }

  async #inquire<Answer>(query: () => Promise<Answer>): Promise<Answer> {
    if (this.#inquiries >= MAX_INQUIRIES)
      throw new Refusal('too_many_approvals', `Only ${MAX_INQUIRIES} requests can wait here at once. Send fewer.`);
    this.#inquiries += 1;
    return query().finally(() => (this.#inquiries -= 1));
  }

  /** Returns once the approval is no longer pending, or at `until` by `performance.now()`. */
  async #waitFor(id: string, until: number, cancelToken: CancelToken): Promise<void> {
    while (performance.now() < until && (await cancelToken.race(this.#nextPoll())).includes(id));
  }

  async #claimOnceAnswered(id: string, until: number, cancelToken: CancelToken): Promise<ApprovalStatus | undefined> {
    for (;;) {
      cancelToken.throwIfCancelled();
      const status = await this.source.claim(id);
      if (status?.state !== 'pending' || performance.now() >= until) return status;
      await this.#waitFor(id, until, cancelToken);
    }
  }

  /** A question outlasts its client, but not a policy under which no answer would help. */
  async #abandon(id: string, cause: Refusal | undefined): Promise<void> {
    if (cause?.isDenial) await this.source.withdraw(id, cause.message);
    else if (!this.isHeld(id)) await this.source.leave(id);
  }

  /** All held requests share one query. */
  #nextPoll(): Promise<readonly string[]> {
    return (this.#poll ??= sleep(POLL_MS)
      .then(() => this.source.unanswered())
      .finally(() => (this.#poll = undefined)));
  }
}

function refusalOf(id: string, status: ApprovalStatus | undefined, { isHeldWrite }: ApprovalRequest): Refusal {
  if (status?.state === 'denied')
    return new Refusal('approval_denied', `A person denied this request${status.note ? `: ${status.note}` : '.'}`);
  if (status?.state === 'withdrawn') return new Refusal('policy_changed', `The question was withdrawn. ${status.note}`);
  if (status?.state !== 'pending')
    return new Refusal('approval_timeout', 'This request needs approval, and its question has expired. Send it again.');
  const cause = isHeldWrite ? HELD_WRITE : 'This request needs approval.';
  const wait = `GET https://${SELF_SERVICE_HOST}/approvals/${id} waits for the answer.`;
  return new Refusal(
    'approval_timeout',
    `${cause} It is still pending. ${wait} Once it is approved, send the same request again.`,
  );
}

function throwTooMany(): never {
  throw new Refusal('too_many_approvals', 'Too many requests wait for approval. Wait for their answers.');
}
