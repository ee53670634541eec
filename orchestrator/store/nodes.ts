import type { Kysely } from 'kysely';
import { type Database, databaseTime, exclusively } from '../../core/database.ts';
import { OutkeyError } from '../../core/errors.ts';
import { newId } from '../../core/ids.ts';
import { release } from './released.ts';
import { type NodeRecord, type SandboxRecord, type Tables, tablesOf } from './schema.ts';
import type { Claim } from './store.ts';

export interface Node extends NodeRecord {
  /** Whether the node's lease is still running. */
  isLive: boolean;
}

/** Stores a fleet's nodes and their leases, and moves sandboxes between nodes. Only the database's clock counts. */
export class NodeStore {
  readonly #db: Kysely<Tables>;

  constructor(database: Database) {
    this.#db = tablesOf(database);
  }

  async list(): Promise<Node[]> {
    const now = await databaseTime(this.#db);
    const rows = await this.#db.selectFrom('nodes').selectAll().orderBy('name').orderBy('id').execute();
    return rows.map((row) => ({ ...row, isLive: row.leaseUntil > now }));
  }

  async get(id: string): Promise<Node | undefined> {
    const now = await databaseTime(this.#db);
    const row = await this.#db.selectFrom('nodes').selectAll().where('id', '=', id).executeTakeFirst();
    return row && { ...row, isLive: row.leaseUntil > now };
  }

  /** Counts each node's sandboxes. */
  async counts(): Promise<Map<string, number>> {
    const query = this.#db.selectFrom('sandboxes').select(({ fn }) => ['node', fn.countAll<number>().as('count')]);
    return new Map((await query.groupBy('node').execute()).map(({ node, count }) => [node, count]));
  }

  /**
   * Extends the node's lease to `leaseMs` from now, and says whether the lease was still running. With `isStopping`,
   * any daemon of the same data directory may take the lease next.
   */
  renew(self: Omit<NodeRecord, 'leaseUntil'>, leaseMs: number, { isStopping = false } = {}): Promise<'kept' | 'new'> {
    return this.#about(self.id, async (tx, node, now) => {
      if (node?.occupant && node.occupant !== self.occupant && node.leaseUntil > now) {
        throw new OutkeyError(
          'conflict',
          `The node ${node.name} at ${node.address} holds this data directory's lease.`,
          'If this host has just crashed, wait for that to run out. If this data directory is a copy, start from an empty one.',
        );
      }
      const row = { ...self, leaseUntil: now + leaseMs, ...(isStopping && { occupant: null }) };
      await tx
        .insertInto('nodes')
        .values(row)
        .onConflict((conflict) => conflict.column('id').doUpdateSet(row))
        .execute();
      return node && node.leaseUntil > now ? 'kept' : 'new';
    });
  }

  /** Claims a sandbox that was handed to `node`. Gives undefined if its owner has changed since it was read. */
  accept(claim: Claim, node: string): Promise<SandboxRecord | undefined> {
    return reassign(this.#db, claim, node);
  }

  /**
   * Takes a sandbox from a node whose lease has run out, and applies `changes`. Files that only the lost node has are
   * kept for its return. Gives undefined if that node is back, or if another node was first.
   */
  takeOver(
    lost: Claim & { node: string },
    node: string,
    changesFor: (record: SandboxRecord) => Partial<SandboxRecord>,
  ): Promise<SandboxRecord | undefined> {
    return this.#about(lost.node, async (tx, owner, now) => {
      const record = owner && owner.leaseUntil > now ? undefined : await reassign(tx, lost, node);
      if (!record) return undefined;
      await keepNewerFiles(tx, record, lost.node);
      const changed = tx.updateTable('sandboxes').set(changesFor(record)).where('id', '=', record.id);
      return changed.returningAll().executeTakeFirstOrThrow();
    });
  }

  /**
   * Gives the node's sandboxes that can be taken over: those with a snapshot in the bucket, and those due for removal.
   */
  movable(node: string, limit: number): Promise<SandboxRecord[]> {
    return this.#db
      .selectFrom('sandboxes')
      .selectAll()
      .where('node', '=', node)
      .where((where) =>
        where.or([
          where('uploaded', 'is not', null),
          where('state', 'in', ['creating', 'deleting']),
          where('ephemeral', '=', 1),
          where('expiresAt', '<=', new Date().toISOString()),
        ]),
      )
      .orderBy((order) => order('state', '=', 'paused'))
      .limit(limit)
      .execute();
  }

  /** Deletes a node whose lease has run out and which has no sandboxes. Says whether it was deleted. */
  remove(id: string): Promise<boolean> {
    return this.#about(id, async (tx, node, now) => {
      const owned = await tx.selectFrom('sandboxes').select('id').where('node', '=', id).limit(1).executeTakeFirst();
      if (owned || (node && node.occupant !== null && node.leaseUntil > now)) return false;
      await tx.deleteFrom('ports').where('node', '=', id).execute();
      await tx.deleteFrom('nodes').where('id', '=', id).execute();
      return true;
    });
  }

  /** Runs `work` under the node's lock, so that a renewal and a takeover never overlap. */
  #about<Result>(
    id: string,
    work: (tx: Kysely<Tables>, node: NodeRecord | undefined, now: number) => Promise<Result>,
  ): Promise<Result> {
    return exclusively(this.#db, [`node ${id}`], async (tx, now) =>
      work(tx, await tx.selectFrom('nodes').selectAll().where('id', '=', id).executeTakeFirst(), now),
    );
  }
}

function reassign(db: Kysely<Tables>, { id, epoch }: Claim, node: string): Promise<SandboxRecord | undefined> {
  return db
    .updateTable('sandboxes')
    .set({ node, epoch: epoch + 1 })
    .where((where) => where.and({ id, epoch }))
    .returningAll()
    .executeTakeFirst();
}

async function keepNewerFiles(tx: Kysely<Tables>, record: SandboxRecord, node: string): Promise<void> {
  const { id: sandbox, tenant, machine, snapshot, uploaded, taints } = record;
  if (machine !== null) return release(tx, [machine], { node, sandbox });
  if (snapshot === null || snapshot === uploaded) return;
  const origin = { id: newId('cp'), tenant, sandbox, snapshot, createdAt: new Date().toISOString() };
  await tx
    .insertInto('checkpoints')
    .values({ ...origin, kind: 'rescue', name: null, isPrunable: 0, taints })
    .execute();
}
