// A restored store has forgotten later revocations. So access that could leak is suspended, and the rest is reported.
import { sql } from 'kysely';
import { EVERY_TAINT } from '../../broker/policy/taint.ts';
import type { Database } from '../../core/database.ts';
import { DAY_MS } from '../../core/units.ts';
import { addTaints } from '../sandbox/taints.ts';
import { tablesOf } from '../store/schema.ts';

/** Gives the lines that the user must read. */
export async function suspendAccess(db: Database): Promise<string[]> {
  const tokens = await sql`update api_tokens set is_suspended = 1
    where expires_at > ${new Date().toISOString()} returning id`.execute(db);
  // Workloads' tokens are in no table, so they can only all be ended, with the key that signed them.
  const workloads = await sql`delete from signing_keys where purpose = 'workloads' returning tenant`.execute(db);
  // An approved request may have been sent since the backup.
  await sql`delete from approvals`.execute(db);
  // A consent's state may have been used since.
  await sql`delete from pending_consents`.execute(db);
  // A port may have been closed since, or given a new token.
  await sql`delete from ports`.execute(db);
  // A lifetime may have been extended since, and the first daemon would otherwise remove what was just restored.
  const grace = new Date(Date.now() + DAY_MS).toISOString();
  const expiring =
    await sql`update sandboxes set expires_at = ${grace} where expires_at < ${grace} returning id`.execute(db);
  return [
    tokens.rows.length > 0 &&
      `${tokens.rows.length} API token(s) are suspended, since they may have been revoked later. Look through \`outkey token list\`, and run \`outkey token confirm ID\` for each that should work.`,
    workloads.rows.length > 0 && 'No token from `outkey broker token` works any more. Issue new ones.',
    'Secrets, policies, guardrails, narrowings, grants and revocations went back. Repeat any later change, rotation, revocation or removal of a subject.',
    'Tenants and their usage went back. Repeat any later suspension, removal or change of quotas.',
    expiring.rows.length > 0 &&
      `${expiring.rows.length} sandbox(es) had expired or soon would, and now last until ${grace}. To keep one, run \`outkey extend\`.`,
    'Rates and budgets went back, so what was spent later can be spent again.',
    'Forwarded ports were closed, waiting approvals were dropped, and an OAuth refresh token that was rotated later must be set or connected again.',
  ].filter((line) => line !== false);
}

/** A guest that ran on may hold what it read after the store was copied, so it counts as having every taint. */
export async function assumeEveryTaint(db: Database): Promise<string[]> {
  const tables = tablesOf(db);
  const origin = { name: EVERY_TAINT, since: new Date().toISOString(), rule: 'restore --in-place' };
  const sandboxes = await tables.selectFrom('sandboxes').select(['id', 'taints']).execute();
  await tables.transaction().execute(async (tx) => {
    for (const { id, taints } of sandboxes) {
      const changes = { taints: addTaints(taints, [{ ...origin, source: id }]) };
      await tx.updateTable('sandboxes').set(changes).where('id', '=', id).execute();
    }
  });
  if (sandboxes.length === 0) return [];
  return [
    `Later taints are not known, so ${sandboxes.length} sandbox(es) now have the taint ${EVERY_TAINT}, under which every \`whenTainted\` rule holds. See what one has read in \`outkey audit query --sandbox ID\`, and lift it with \`outkey untaint ID '${EVERY_TAINT}' --reason WHY\`.`,
  ];
}
