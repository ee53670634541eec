// What the broker reads of a fleet's nodes. Their table is the daemon's.
import { sql } from 'kysely';
import { databaseTime } from '../../core/database.ts';
import { OutkeyError } from '../../core/errors.ts';
import type { BrokerStore } from './tables.ts';

/** Each node notes this in its row. It rises with each release that adds keys to policies. */
export const POLICY_LEVEL = 1;

/** Throws unless every running node of a fleet knows of `novelty`, which this release has added. */
export type RequireUpgraded = (novelty: string) => Promise<void>;

interface Node {
  readonly id: string;
  readonly name: string;
  /** Names the daemon that last held the node's lease. */
  readonly occupant: string | null;
  readonly isUp: boolean;
  /** The column is missing until the first upgraded daemon has started. */
  readonly policy_level?: number;
}

/** While a fleet is being upgraded, what is stored must load on every node that may be given its sandbox. */
export async function requireUpgraded(store: BrokerStore, novelty: string): Promise<void> {
  const older = (await nodesIn(store)).filter(({ isUp, policy_level = 0 }) => isUp && policy_level < POLICY_LEVEL);
  if (older.length === 0) return;
  const message = `These nodes run an Outkey that does not know ${novelty}: ${older.map(({ name }) => name).join(', ')}.`;
  throw new OutkeyError('conflict', message, 'Upgrade them first.');
}

/** `id` is that of the node's data directory. */
export async function nodeOf(store: BrokerStore, id: string): Promise<Node | undefined> {
  return (await nodesIn(store)).find((node) => node.id === id);
}

async function nodesIn(store: BrokerStore): Promise<Node[]> {
  const hasNodes = await sql`select 1 from schema_versions where owner = 'orchestrator'`.execute(store);
  if (hasNodes.rows.length === 0) return [];
  const now = await databaseTime(store);
  const { rows } = await sql<Node & { lease_until: number }>`select * from nodes order by name`.execute(store);
  return rows.map((row) => ({ ...row, isUp: row.occupant !== null && row.lease_until > now }));
}
