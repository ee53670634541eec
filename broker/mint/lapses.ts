// Notes the user's tokens that their provider has refused for good, and which of them the webhook has yet to hear of.
import { DAY_MS } from '../../core/units.ts';
import type { AuditService } from '../audit/service.ts';
import { rowKeyOf } from '../secrets/secret-id.ts';
import { infoOf, type Lapse, type SecretInfo } from '../secrets/secret-rows.ts';
import type { BrokerStore, Row } from '../store/tables.ts';

/** The wait before the next try is the lapse's age, within these bounds. So it doubles each time. */
const RETRY_MS = { least: 5000, most: 3_600_000 };
const GIVE_UP_MS = 3 * DAY_MS;
const BATCH = 16;

export type LapsedSecret = SecretInfo & { readonly lapse: Lapse };

export class Lapses {
  readonly #store: BrokerStore;
  readonly #auditService: AuditService;

  constructor(store: BrokerStore, auditService: AuditService) {
    this.#store = store;
    this.#auditService = auditService;
  }

  /** A version that has lapsed under another credential is not announced again. */
  async note(
    secret: SecretInfo,
    { attempt, ...refused }: Pick<Lapse, 'policy' | 'credential'> & { attempt: string },
  ): Promise<void> {
    const { tenant, subject, name, version, lapse: earlier } = secret;
    const at = earlier?.at ?? new Date().toISOString();
    const attempts = [...(earlier?.attempts ?? []), attempt];
    const lapse = JSON.stringify({ version, at, ...refused, attempts } satisfies Lapse);
    const isNoted = await this.#update(secret, { lapse, ...(!earlier && { announce_at: at }) });
    if (!isNoted || earlier) return;
    const details = { version, policy: refused.policy, credential: refused.credential };
    const action = { kind: 'admin', action: 'secret.lapse', actor: 'system', target: name, details } as const;
    await this.#auditService.record({ tenant, subject, ...action });
  }

  /** The secret has worked again, as it does once a mistake in its policy is mended. */
  async clear(secret: SecretInfo): Promise<void> {
    await this.#update(secret, { lapse: null, announce_at: null });
  }

  /**
   * Passes the lapses that are due to `announce`, and says whether more are due. One whose call fails, or whose process
   * dies, comes up again.
   */
  async announceDue(
    announce: (secret: LapsedSecret) => Promise<void>,
    report: (error: unknown) => void,
  ): Promise<boolean> {
    const query = this.#store.selectFrom('secrets').selectAll().where('announce_at', '<=', new Date().toISOString());
    const due = await query.orderBy('announce_at').limit(BATCH).execute();
    const claims = await Promise.all(due.map((row) => this.#postpone(row, infoOf(row).lapse)));
    const outcomes = await Promise.allSettled(
      due
        .filter((_, index) => claims[index])
        .map(async (row) => {
          const { lapse, ...secret } = infoOf(row);
          if (!lapse) return;
          await announce({ ...secret, lapse });
          await this.#update(secret, { announce_at: null });
        }),
    );
    const failure = outcomes.find((outcome) => outcome.status === 'rejected');
    // One tenant's failures must not slow the others' calls, so they are reported and not thrown.
    if (failure) report(failure.reason);
    return due.length === BATCH;
  }

  /** Of the processes that find a lapse due, the one that moves its time announces it. */
  async #postpone({ tenant, name, announce_at }: Row<'secrets'>, lapse: Lapse | undefined): Promise<boolean> {
    const ageMs = lapse ? Date.now() - Date.parse(lapse.at) : Infinity;
    const next = new Date(Date.now() + Math.min(Math.max(ageMs, RETRY_MS.least), RETRY_MS.most)).toISOString();
    const { numUpdatedRows } = await this.#store
      .updateTable('secrets')
      .set({ announce_at: ageMs < GIVE_UP_MS ? next : null })
      .where((where) => where.and({ tenant, name, announce_at }))
      .executeTakeFirstOrThrow();
    return numUpdatedRows === 1n;
  }

  async #update(secret: Omit<SecretInfo, 'lapse'>, changes: Partial<Row<'secrets'>>): Promise<boolean> {
    const { numUpdatedRows } = await this.#store
      .updateTable('secrets')
      .set(changes)
      .where((where) => where.and({ ...rowKeyOf(secret), version: secret.version }))
      .where('sealed_value', 'is not', null)
      .executeTakeFirstOrThrow();
    return numUpdatedRows === 1n;
  }
}
