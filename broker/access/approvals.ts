// Requests that wait for a person's approval. They are in the store, so that any process can answer one.
import { exclusively } from '../../core/database.ts';
import { OutkeyError } from '../../core/errors.ts';
import { newId } from '../../core/ids.ts';
import type { BrokerStore, Row } from '../store/tables.ts';

const MAX_PENDING_PER_SANDBOX = 32;

/** What the approver is shown. Every field but `rule`, `reason` and `secret` comes from the guest, and is untrusted. */
export interface ApprovalRequest {
  readonly method: string;
  /** The URL, with its query. */
  readonly url: string;
  readonly operations: readonly string[];
  readonly headers: readonly (readonly [name: string, value: string])[];
  /** The body, or only its start if `isBodyCut`. */
  readonly body: string;
  readonly isBodyCut: boolean;
  readonly rule: string;
  readonly reason: string | null;
  readonly secret: string | null;
}

export interface Approval extends ApprovalRequest {
  readonly id: string;
  readonly sandbox: string;
  readonly createdAt: string;
  readonly expiresAt: string;
}

export type ApprovalDecision =
  | { readonly state: 'pending' | 'expired' | 'used' }
  | { readonly state: 'approved' | 'denied'; readonly by: string; readonly note: string | null };

export class Approvals {
  readonly #store: BrokerStore;
  readonly #settings: { readonly timeoutSeconds: number };

  constructor(store: BrokerStore, settings: { readonly timeoutSeconds: number }) {
    this.#store = store;
    this.#settings = settings;
  }

  /**
   * Opens an approval. A client that gave up and tries again joins its earlier approval, and can use the answer to it.
   * Returns undefined if the sandbox has too many waiting.
   */
  open(
    asker: { tenant: string; sandbox: string },
    fingerprint: string,
    question: ApprovalRequest,
  ): Promise<{ approval: Approval; isNew: boolean } | undefined> {
    return exclusively(this.#store, [`approvals ${asker.tenant}`], async (tx) => {
      await tx
        .deleteFrom('approvals')
        .where('tenant', '=', asker.tenant)
        .where('expires_at', '<', new Date(Date.now() - 1000 * this.#settings.timeoutSeconds).toISOString())
        .execute();
      const live = await tx
        .selectFrom('approvals')
        .selectAll()
        .where((where) => where.and(asker))
        .where('state', 'in', ['pending', 'approved'])
        .where('expires_at', '>', new Date().toISOString())
        .execute();
      const same = live.find((row) => row.fingerprint === fingerprint);
      if (same) return { approval: approvalOf(same), isNew: false };
      if (live.length >= MAX_PENDING_PER_SANDBOX) return undefined;
      const times = { created_at: new Date().toISOString(), expires_at: this.#deadline() };
      const row = {
        ...asker,
        ...times,
        id: newId('ask'),
        fingerprint,
        question: JSON.stringify(question),
        state: 'pending' as const,
        actor: null,
        note: null,
      };
      await tx.insertInto('approvals').values(row).execute();
      return { approval: approvalOf(row), isNew: true };
    });
  }

  /**
   * Reads an approval's state, and spends it if it is approved. Only one caller gets "approved"; the others get "used".
   */
  async claim(id: { tenant: string; sandbox: string; id: string }): Promise<ApprovalDecision> {
    const row = await this.#store
      .selectFrom('approvals')
      .selectAll()
      .where((where) => where.and(id))
      .executeTakeFirst();
    if (row?.state === 'denied') return { state: 'denied', by: row.actor ?? '', note: row.note };
    if (!row || Date.parse(row.expires_at) <= Date.now()) return { state: 'expired' };
    if (row.state !== 'approved') return { state: row.state };
    const query = this.#store.updateTable('approvals').set({ state: 'used', question: '{}' });
    const { numUpdatedRows } = await query
      .where((where) => where.and({ ...id, state: 'approved' }))
      .executeTakeFirstOrThrow();
    return numUpdatedRows === 1n ? { state: 'approved', by: row.actor ?? '', note: row.note } : { state: 'used' };
  }

  /** Takes back a claim whose request was refused before it was sent. The approval keeps its deadline. */
  async release(id: { tenant: string; sandbox: string; id: string }): Promise<void> {
    await this.#store
      .updateTable('approvals')
      .set({ state: 'approved' })
      .where((where) => where.and({ ...id, state: 'used' }))
      .execute();
  }

  /** The ids of a sandbox's approvals that still wait, so that one query serves all of its held requests. */
  async unanswered(asker: { tenant: string; sandbox: string }): Promise<string[]> {
    const rows = await this.#store
      .selectFrom('approvals')
      .select('id')
      .where((where) => where.and({ ...asker, state: 'pending' }))
      .where('expires_at', '>', new Date().toISOString())
      .execute();
    return rows.map(({ id }) => id);
  }

  async pending(tenant: string): Promise<Approval[]> {
    const query = this.#store
      .selectFrom('approvals')
      .selectAll()
      .where((where) => where.and({ tenant, state: 'pending' }));
    return (await query.where('expires_at', '>', new Date().toISOString()).orderBy('created_at').execute()).map(
      approvalOf,
    );
  }

  /** Records a person's answer. The deadline starts again, so that the request has time to claim it. */
  async answer(
    tenant: string,
    id: string,
    given: { state: 'approved' | 'denied'; actor: string; note?: string | undefined },
  ): Promise<Approval> {
    const row = await this.#store
      .updateTable('approvals')
      .set({ ...given, expires_at: this.#deadline() })
      .where((where) => where.and({ tenant, id, state: 'pending' }))
      .where('expires_at', '>', new Date().toISOString())
      .returningAll()
      .executeTakeFirst();
    if (row) return approvalOf(row);
    throw new OutkeyError(
      'not_found',
      `No request is waiting as ${id}: it may have been answered, or timed out.`,
      'See `outkey approvals`.',
    );
  }

  #deadline(): string {
    return new Date(Date.now() + 1000 * this.#settings.timeoutSeconds).toISOString();
  }
}

function approvalOf({ id, sandbox, question, created_at, expires_at }: Row<'approvals'>): Approval {
  return { id, sandbox, createdAt: created_at, expiresAt: expires_at, ...(JSON.parse(question) as ApprovalRequest) };
}
