// A fleet's connection to PostgreSQL. Every call ends soon, and every failure to reach it is a `DatabaseDown`.
import type { PostgresPool, PostgresPoolClient } from 'kysely';
import pg from 'pg';
import { codeOf, DatabaseDown, messageOf, OutkeyError } from './errors.ts';
import { patience } from './patience.ts';

/** By SQLSTATE: the connection, the login, the database's name, resources, an operator, I/O, a standby, idleness. */
const OUTAGE = /^(08|28|3D|53|57|58|25006|25P03)/;
const NUL_IN_TEXT = '22021';

export interface PoolOptions {
  readonly connections?: number;
  /** For each step. Zero is none, for a copy of the whole database. */
  readonly deadlineMs?: number;
}

export function openPool(url: string, { connections = 10, deadlineMs = patience(10_000) }: PoolOptions): PostgresPool {
  const types = new pg.TypeOverrides();
  // None of ours comes near 2^53.
  types.setTypeParser(pg.types.builtins.INT8, Number);
  const pool = new pg.Pool({
    ...{ connectionString: url, application_name: 'outkey', types, max: connections, keepAlive: true },
    ...{ connectionTimeoutMillis: deadlineMs || 10_000, idleTimeoutMillis: 60_000, allowExitOnIdle: true },
    // The server's own deadline is of no use when its answer cannot arrive.
    ...{ statement_timeout: deadlineMs, query_timeout: deadlineMs },
    // Frees the locks of a node that was cut off inside a transaction.
    idle_in_transaction_session_timeout: Math.ceil(deadlineMs / 2),
  });
  // Whoever uses a broken connection next is told.
  pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}));
  const down = (cause: unknown): DatabaseDown =>
    new DatabaseDown(new URL(url).host, messageOf(cause) || String(codeOf(cause)), { cause });
  return {
    connect: () =>
      pool.connect().then(
        (client) => guarded(client, down),
        (cause: unknown) => Promise.reject(down(cause)),
      ),
    end: () => pool.end(),
  };
}

function guarded(client: pg.PoolClient, down: (cause: unknown) => DatabaseDown): PostgresPoolClient {
  let isBroken = false;
  async function query(text: string, values: unknown[]): Promise<object> {
    // Dropping the connection rolls back, and a second failure would hide the first.
    if (isBroken && text === 'rollback') return { command: 'ROLLBACK', rowCount: 0, rows: [] };
    try {
      return await client.query(text, values);
    } catch (cause) {
      if (codeOf(cause) === NUL_IN_TEXT)
        throw new OutkeyError('invalid_input', 'The text holds a NUL, which cannot be stored.', 'Take it out.');
      if (cause instanceof pg.DatabaseError && !OUTAGE.test(cause.code ?? '')) throw cause;
      isBroken = true;
      throw down(cause);
    }
  }
  return { query: query as PostgresPoolClient['query'], release: () => client.release(isBroken) };
}
