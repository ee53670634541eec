// A fleet's connection to PostgreSQL. Every call ends soon, and every failure to reach it is a `DatabaseDown`.
import type { PostgresPool, PostgresPoolClient } from 'kysely';
import pg from 'pg';
import { isLoopback } from './endpoint.ts';
import { codeOf, DatabaseDown, invalidInput, messageOf } from './errors.ts';
import { scaledTimeout } from './time-scale.ts';

/**
 * The SQLSTATEs of failures that may pass: the connection, the login, the database's name, a deadlock, resources, an
 * operator, I/O, a standby, idleness and a lock's timeout.
 */
const OUTAGE = /^(08|28|3D|40|53|57|58|25006|25P03|55P03)/;
const NUL_IN_TEXT = '22021';

export interface PoolOptions {
  readonly connections?: number;
  /** The deadline of each step. Zero means none, as a copy of the whole database needs. */
  readonly deadlineMs?: number;
}

export function openPool(
  url: string,
  { connections = 10, deadlineMs = scaledTimeout(10_000) }: PoolOptions,
): PostgresPool {
  const types = new pg.TypeOverrides();
  // None of our integers comes near 2^53.
  types.setTypeParser(pg.types.builtins.INT8, Number);
  // The second timeout frees the locks of a node that was cut off inside a transaction.
  const timeouts = { statement_timeout: deadlineMs, idle_in_transaction_session_timeout: Math.ceil(deadlineMs / 2) };
  const pool = new pg.Pool({
    connectionString: url,
    // Whatever the URL says of TLS takes the place of this.
    ssl: isLocal(new URL(url)) ? undefined : true,
    application_name: 'outkey',
    types,
    max: connections,
    keepAlive: true,
    connectionTimeoutMillis: deadlineMs || 10_000,
    idleTimeoutMillis: 60_000,
    allowExitOnIdle: true,
    // The server's own deadline is of no use when its answer cannot arrive.
    ...timeouts,
    query_timeout: deadlineMs,
  });
  // Each transaction sets the timeouts again, since a pooler drops start-up parameters, and pg leaves out a zero.
  const settings = Object.entries(timeouts).map(([name, value]) => `set local ${name} = ${value}`);
  // The next query on a broken connection reports the error.
  pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}));
  const down = (cause: unknown): DatabaseDown =>
    new DatabaseDown(new URL(url).host, messageOf(cause) || String(codeOf(cause)), { cause });
  return {
    async connect() {
      try {
        return guarded(await pool.connect(), settings, down);
      } catch (cause) {
        throw down(cause);
      }
    },
    end: () => pool.end(),
  };
}

/**
 * The store holds tokens and policies, so only a database on this machine is reached without verified TLS by default.
 */
function isLocal({ hostname, searchParams }: URL): boolean {
  const host = searchParams.getAll('host').at(-1) || decodeURIComponent(hostname) || process.env.PGHOST || 'localhost';
  return host.startsWith('/') || isLoopback(host);
}

function guarded(
  client: pg.PoolClient,
  settings: readonly string[],
  down: (cause: unknown) => DatabaseDown,
): PostgresPoolClient {
  let isBroken = false;
  async function query(text: string, values: unknown[]): Promise<object> {
    // Dropping the connection rolls back, and a second failure would hide the first.
    if (isBroken && text === 'rollback') return { command: 'ROLLBACK', rowCount: 0, rows: [] };
    try {
      return await client.query(withSettings(text, settings), values);
    } catch (cause) {
      if (codeOf(cause) === NUL_IN_TEXT)
        throw invalidInput('The text holds a NUL, which cannot be stored.', 'Take it out.');
      if (cause instanceof pg.DatabaseError && !OUTAGE.test(cause.code ?? '')) throw cause;
      isBroken = true;
      throw down(cause);
    }
  }
  return { query: query as PostgresPoolClient['query'], release: () => client.release(isBroken) };
}

/** Only under this isolation does a transaction that waited for a lock see what its holder wrote. */
function withSettings(text: string, settings: readonly string[]): string {
  const spelt = text === 'begin' ? 'start transaction isolation level read committed' : text;
  return spelt.startsWith('start transaction') ? [spelt, ...settings].join('; ') : text;
}
