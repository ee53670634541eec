// While a fleet is being upgraded, a stored text must load on every node that may be given its sandbox.
import { sql } from 'kysely';
import { type Database, databaseTime } from '../../core/database.ts';
import { OutkeyError } from '../../core/errors.ts';

/** Each node notes this in its row. It rises with each release that adds keys to policies. */
export const POLICY_LEVEL = 1;

/** Throws unless every running node knows these keys, which this release has added. */
export function requireKnownToAllNodes(database: Database, keys: readonly string[]): Promise<void> {
  return requireUpgradedNodes(database, `the key ${keys.join(' or ')}`);
}

/** Throws unless every running node knows of `novelty`, which this release has added. */
export async function requireUpgradedNodes(database: Database, novelty: string): Promise<void> {
  const hasNodes = await sql`select 1 from schema_versions where owner = 'orchestrator'`.execute(database);
  if (hasNodes.rows.length === 0) return;
  // The column is missing until the first upgraded daemon has started.
  const { rows } = await sql<{ name: string; policy_level?: number }>`select * from nodes
    where occupant is not null and lease_until > ${await databaseTime(database)} order by name`.execute(database);
  const older = rows.filter((node) => (node.policy_level ?? 0) < POLICY_LEVEL).map(({ name }) => name);
  if (older.length === 0) return;
  const message = `These nodes run an Outkey that does not know ${novelty}: ${older.join(', ')}.`;
  throw new OutkeyError('conflict', message, 'Upgrade them first.');
}
