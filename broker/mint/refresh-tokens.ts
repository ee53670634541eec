// Spends refresh tokens so that a rotated one is never lost, and a spent one is not sent again. Many issuers take a
// second use for theft, and then revoke its successor too.
import { LRUCache } from 'lru-cache';
import { OutkeyError } from '../../core/errors.ts';
import type { Secret } from '../../core/secret.ts';
import type { Keys } from '../secrets/keys.ts';
import { rowKeyOf, type SecretId } from '../secrets/secret-id.ts';
import { parseSecretValue } from '../secrets/secret-input.ts';
import { infoOf, type OpenSecret, prepareRow } from '../secrets/secret-rows.ts';
import { nodeOf } from '../store/nodes.ts';
import type { BrokerStore, Row } from '../store/tables.ts';
import { RotationJournal } from './rotation-journal.ts';

/** A node that is up stores a rotated token within seconds. If it has not done so in this time, it has none. */
const OTHER_NODE_MS = 5 * 60_000;

/** Stores the next refresh token. Gives undefined if it is the same, or someone has set the secret meanwhile. */
export type Rotate = (next: Secret) => Promise<OpenSecret | undefined>;

export class RefreshTokens {
  readonly #store: BrokerStore;
  readonly #keys: Keys;
  readonly #journal: RotationJournal;
  readonly #node: string | undefined;
  readonly #waitingSince = new LRUCache<string, number>({ max: 10_000 });

  /** In a fleet, `node` is this data directory's id. Other nodes cannot read its `folder`. */
  constructor(store: BrokerStore, keys: Keys, { folder, node }: { folder: string; node: string | undefined }) {
    this.#store = store;
    this.#keys = keys;
    this.#journal = new RotationJournal(folder);
    this.#node = node;
  }

  /** Runs `trade`, which sends the token to its issuer. The caller holds the token's lock. */
  async spend<Result>(token: OpenSecret, trade: (rotate: Rotate) => Promise<Result>): Promise<Result> {
    // The key is made first, so that the reply can be sealed whatever has failed by then.
    const sealAs = await prepareRow(this.#keys, { ...token, version: token.version + 1 });
    await this.#claim(token);
    let isSpent = false;
    try {
      return await trade(async (next) => {
        if (next.reveal() === token.value.reveal()) return undefined;
        const row = sealAs(parseSecretValue(next));
        isSpent = true;
        // If only the disk fails, the store still takes the token.
        await this.#journal.add(row).catch(() => {});
        return (await this.#save(row)) ? { ...token, ...infoOf(row), value: next } : undefined;
      });
    } finally {
      if (!isSpent) await this.#mark(token, null);
    }
  }

  /** Stores the rotated tokens that the store could not take, of one secret or of all. It throws while one is left. */
  async saveRotated(only?: SecretId): Promise<void> {
    const failures: unknown[] = [];
    for (const name of await this.#journal.names(only && rowKeyOf(only))) {
      const saving = this.#journal.read(name).then((row) => row && this.#save(row));
      await saving.catch((error: unknown) => failures.push(error));
    }
    if (failures.length > 0) throw failures[0];
  }

  /** Says whether this row is now the secret's. Another process may be storing the same one. */
  async #save(row: Row<'secrets'>): Promise<boolean> {
    const key = { tenant: row.tenant, name: row.name };
    await this.#store
      .updateTable('secrets')
      .set(row)
      .where((where) => where.and({ ...key, version: row.version - 1 }))
      // A removal leaves the version as it was.
      .where('sealed_value', 'is not', null)
      .execute();
    const query = this.#store.selectFrom('secrets').select('wrapped_key');
    const stored = await query.where((where) => where.and(key)).executeTakeFirst();
    await this.#journal.remove(row);
    return Boolean(row.wrapped_key && stored?.wrapped_key?.equals(row.wrapped_key));
  }

  /** A lock lapses while the store is down, so the row itself says which node may hold the token's successor. */
  async #claim(token: OpenSecret): Promise<void> {
    if (this.#node === undefined) return;
    const key = { ...rowKeyOf(token), version: token.version };
    const query = this.#store.selectFrom('secrets').select('spent_by');
    const spender = (await query.where((where) => where.and(key)).executeTakeFirst())?.spent_by ?? this.#node;
    if (spender !== this.#node) await this.#requireGivenUp(token, spender);
    if (await this.#mark(token, this.#node)) return;
    throw new OutkeyError('unavailable', `The secret "${token.name}" has just changed.`, 'Try again.');
  }

  /** Throws while `spender` may hold the successor. Only the time counts in which it is up, or no longer of the fleet. */
  async #requireGivenUp(token: OpenSecret, spender: string): Promise<void> {
    const node = await nodeOf(this.#store, spender);
    const wait = JSON.stringify([rowKeyOf(token), token.version, spender, node?.occupant]);
    if (node && !node.isUp) {
      this.#waitingSince.delete(wait);
      const message = `The node ${node.name} was renewing "${token.name}" when it went down, and may hold its new value.`;
      const fix = `Start that node. If it is lost, run \`outkey node rm ${node.name}\`, or connect the account again.`;
      throw new OutkeyError('unavailable', message, fix);
    }
    const since = this.#waitingSince.get(wait) ?? Date.now();
    if (Date.now() - since >= OTHER_NODE_MS) return void this.#waitingSince.delete(wait);
    this.#waitingSince.set(wait, since);
    const message = `Another node was renewing "${token.name}", and may hold its new value.`;
    throw new OutkeyError('unavailable', message, 'Try again in a few minutes.');
  }

  async #mark(token: OpenSecret, spender: string | null): Promise<boolean> {
    if (this.#node === undefined) return true;
    const { numUpdatedRows } = await this.#store
      .updateTable('secrets')
      .set({ spent_by: spender })
      .where((where) => where.and({ ...rowKeyOf(token), version: token.version }))
      .executeTakeFirstOrThrow();
    return numUpdatedRows === 1n;
  }
}
