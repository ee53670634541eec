// Requests that wait for a person's approval. They are in the store, so that any process can answer one.
import type { Updateable } from 'kysely';
import { exclusively } from '../../core/database.ts';
import { OutkeyError } from '../../core/errors.ts';
import { newId } from '../../core/ids.ts';
import { DAY_MS } from '../../core/units.ts';
import { withoutQuery } from '../http/url.ts';
import type { BrokerStore, Row } from '../store/tables.ts';
import { type Approval, type ApprovalRequest, type ApprovalStatus, describeStatus } from './approval.ts';

const MAX_PENDING_PER_SANDBOX = 32;
/** A question can be answered for this long, and its answer then waits as long for the request to come again. */
const LIFETIME_MS = DAY_MS;
/** After its end, a question is kept this long, so that whoever looks for it learns what became of it. */
const KEPT_MS = 3_600_000;

/** The first release emptied a question that was used. */
const FORGOTTEN = {
  method: '',
  url: '',
  operations: [],
  headers: [],
  body: '',
  isBodyCut: false,
  rule: '',
  reason: null,
  secret: null,
};

interface Asker {
  readonly tenant: string;
  readonly sandbox: string;
}

type ApprovalId = Asker & { readonly id: string };
type Changes = Updateable<Row<'approvals'>>;

export interface Answer {
  readonly state: 'approved' | 'denied';
  readonly actor: string;
  readonly note?: string | undefined;
}

export class Approvals {
  /** How long a request is held on its connection. */
  readonly holdMs: number;
  readonly #store: BrokerStore;

  constructor(store: BrokerStore, { timeoutSeconds }: { readonly timeoutSeconds: number }) {
    this.#store = store;
    this.holdMs = 1000 * timeoutSeconds;
  }

  /**
   * Opens an approval. A client that sends a request again joins its earlier approval, and gets the answer to it.
   * Returns undefined if the sandbox has too many waiting.
   */
  open(
    asker: Asker,
    fingerprint: string,
    question: ApprovalRequest,
  ): Promise<{ approval: Approval; isNew: boolean } | undefined> {
    return exclusively(this.#store, [`approvals ${asker.tenant}`], async (tx) => {
      const live = await tx
        .selectFrom('approvals')
        .select(['id', 'fingerprint', 'state'])
        .where((where) => where.and({ ...asker, is_delivered: 0 }))
        .where('state', 'in', ['pending', 'approved', 'denied'])
        .where('expires_at', '>', timeIn(0))
        .execute();
      const same = live.find((row) => row.fingerprint === fingerprint);
      if (!same && live.filter(({ state }) => state === 'pending').length >= MAX_PENDING_PER_SANDBOX) return undefined;
      const held = { held_until: timeIn(this.holdMs) };
      const fresh = {
        ...{ ...asker, ...held, id: newId('ask'), fingerprint, state: 'pending' as const, actor: null, note: null },
        question: JSON.stringify(question),
        is_held_write: Number(question.isHeldWrite ?? false),
        is_delivered: 0,
        created_at: timeIn(0),
        expires_at: timeIn(LIFETIME_MS),
      };
      const query = same
        ? tx.updateTable('approvals').set(held).where('id', '=', same.id).returningAll()
        : tx.insertInto('approvals').values(fresh).returningAll();
      return { approval: approvalOf(await query.executeTakeFirstOrThrow()), isNew: !same };
    });
  }

  /** Gives a request the answer, if there is one. An approval is spent by that: only one caller gets "approved". */
  async claim(id: ApprovalId): Promise<ApprovalStatus | undefined> {
    const row = await this.#row(id);
    if (!row) return undefined;
    const status = statusOf(row);
    const delivered = { is_delivered: 1, held_until: null, question: summaryOf(row) };
    if (status.state === 'denied') await this.#update({ ...id, is_delivered: 0 }, delivered);
    if (status.state !== 'approved') return status;
    const [spent] = await this.#update({ ...id, state: 'approved' }, { ...delivered, state: 'used' });
    return spent ? status : { ...status, state: 'used' };
  }

  /** Takes back a claim whose request was refused before it was sent. The approval keeps its deadline. */
  async release(id: ApprovalId): Promise<void> {
    await this.#update({ ...id, state: 'used' }, { state: 'approved', is_delivered: 0 });
  }

  /** Notes that no client waits on its connection any more. */
  async leave(id: ApprovalId): Promise<void> {
    await this.#update(id, { held_until: null });
  }

  /** Closes one of a sandbox's questions, or all of them, since no answer could let the request pass. */
  async withdraw(which: Asker & { id?: string }, note: string): Promise<void> {
    const closed = { state: 'withdrawn', note, held_until: null, expires_at: timeIn(0) } as const;
    for (const state of ['pending', 'approved'] as const) await this.#update({ ...which, state }, closed);
    const query = this.#store.selectFrom('approvals').selectAll();
    for (const row of await query.where((where) => where.and({ ...which, is_delivered: 0 })).execute())
      await this.#update({ id: row.id }, { question: summaryOf(row) });
  }

  /** Approves the questions that only a hold on the sandbox's writes raised, and returns how many they were. */
  async approveHeldWrites(asker: Asker, actor: string): Promise<number> {
    const answer = {
      state: 'approved',
      actor,
      note: 'Its sandbox was promoted.',
      expires_at: timeIn(LIFETIME_MS),
    } as const;
    return (await this.#update({ ...asker, state: 'pending', is_held_write: 1 }, answer)).length;
  }

  /** The ids of a sandbox's approvals that still wait, so that one query serves all of its held requests. */
  async unanswered(asker: Asker): Promise<string[]> {
    const query = this.#store.selectFrom('approvals').select('id');
    const pending = query.where((where) => where.and({ ...asker, state: 'pending' }));
    return (await pending.where('expires_at', '>', timeIn(0)).execute()).map(({ id }) => id);
  }

  async status(id: ApprovalId): Promise<ApprovalStatus | undefined> {
    const query = this.#store.selectFrom('approvals').select(['state', 'actor', 'note', 'expires_at']);
    const row = await query.where((where) => where.and(id)).executeTakeFirst();
    return row && statusOf(row);
  }

  /** Lists a tenant's pending questions, or one sandbox's. The oldest comes first. */
  async pending(whose: Asker | Pick<Asker, 'tenant'>): Promise<Approval[]> {
    const query = this.#store.selectFrom('approvals').selectAll();
    const pending = query.where((where) => where.and({ ...whose, state: 'pending' }));
    return (await pending.where('expires_at', '>', timeIn(0)).orderBy('created_at').execute()).map(approvalOf);
  }

  async get(tenant: string, id: string): Promise<Approval> {
    const row = await this.#row({ tenant, id });
    if (row) return approvalOf(row);
    throw new OutkeyError('not_found', `No request is waiting as ${id}.`, 'See `outkey approvals`.');
  }

  /** Records a person's answer. The deadline starts again, so that the agent has time to send its request again. */
  async answer(tenant: string, id: string, answer: Answer): Promise<Approval> {
    const [row] = await this.#update({ tenant, id, state: 'pending' }, { ...answer, expires_at: timeIn(LIFETIME_MS) });
    if (row) return approvalOf(row);
    const message = `No request is waiting as ${id}: it ${describeStatus(await this.get(tenant, id))}.`;
    throw new OutkeyError('not_found', message, 'See `outkey approvals`.');
  }

  async prune(): Promise<void> {
    await this.#store.deleteFrom('approvals').where('expires_at', '<', timeIn(-KEPT_MS)).execute();
  }

  #row(match: Partial<ApprovalId>): Promise<Row<'approvals'> | undefined> {
    const query = this.#store.selectFrom('approvals').selectAll();
    return query.where((where) => where.and(match)).executeTakeFirst();
  }

  /** A question that has expired cannot be answered, withdrawn or used. */
  #update(match: Partial<Row<'approvals'>>, changes: Changes): Promise<Row<'approvals'>[]> {
    const query = this.#store
      .updateTable('approvals')
      .set(changes)
      .where((where) => where.and(match));
    return (changes.state ? query.where('expires_at', '>', timeIn(0)) : query).returningAll().execute();
  }
}

function timeIn(ms: number): string {
  return new Date(Date.now() + ms).toISOString();
}

function statusOf(row: Pick<Row<'approvals'>, 'state' | 'actor' | 'note' | 'expires_at'>): ApprovalStatus {
  const isOver = (row.state === 'pending' || row.state === 'approved') && row.expires_at <= timeIn(0);
  return { state: isOver ? 'expired' : row.state, by: row.actor, note: row.note, expiresAt: row.expires_at };
}

function questionOf({ question }: Row<'approvals'>): ApprovalRequest {
  return { ...FORGOTTEN, ...(JSON.parse(question) as Partial<ApprovalRequest>) };
}

/** What a guest sent is kept only for as long as a person may need to read it. */
function summaryOf(row: Row<'approvals'>): string {
  const question = questionOf(row);
  return JSON.stringify({
    ...question,
    url: withoutQuery(question.url),
    headers: [],
    body: '',
    isBodyCut: false,
  });
}

function approvalOf(row: Row<'approvals'>): Approval {
  return {
    ...{ id: row.id, sandbox: row.sandbox, createdAt: row.created_at, ...statusOf(row) },
    isClientWaiting: (row.held_until ?? '') > timeIn(0),
    isDelivered: row.is_delivered === 1,
    ...questionOf(row),
  };
}
