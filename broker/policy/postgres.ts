// A PostgreSQL session is judged as a request that has no method, and whose path names its database.
import { invalidInput } from '../../core/errors.ts';
import type { Credential, Pattern, Policy, Request } from './model.ts';

/** The server cuts a longer name, and would then open another database than the one that was judged. */
const MAX_NAME_BYTES = 63;

export const NAME_DEMAND = `1 to ${MAX_NAME_BYTES} bytes of UTF-8, with no control character`;

/** Whether the server reads this name of a database or a role as it is written. */
export function isPostgresName(name: string): boolean {
  return /^[^\p{Cc}\p{Cs}\ufffd]+$/u.test(name) && Buffer.byteLength(name) <= MAX_NAME_BYTES;
}

export function sessionRequest(host: string, port: number, database: string): Request {
  return {
    method: '',
    scheme: 'postgres',
    host,
    port,
    path: `/${escapeName(database)}`,
    query: undefined,
    headers: [],
  };
}

/** Gives the path of a postgres:// URL the one spelling that a session's has. Its wildcards stay. */
export function canonicalDatabasePath(path: string): string {
  if (/[?#]/.test(path))
    throw invalidInput('A postgres:// URL takes no parameters here.', "End it with the database's name.");
  const parts = /^\/[^/]+$/.test(path) && !path.includes('**') ? path.slice(1).split('*').map(unescapeName) : [];
  if (parts.length === 0)
    throw invalidInput('The URL does not name one database.', 'End it with /NAME, or in a rule with /* for any.');
  if (!isPostgresName(parts.join('') || '*'))
    throw invalidInput(`A database's name is ${NAME_DEMAND}.`, 'Write it as the server lists it.');
  return `/${parts.map(escapeName).join('*')}`;
}

/** The hosts at which the broker logs in. A grant cannot add one. */
export function postgresHostsOf({ credentials }: Pick<Policy, 'credentials'>): string[] {
  return credentials.flatMap(({ postgres, hosts }) => (postgres ? hosts : []));
}

/** Says why a rule with this pattern cannot use this credential, if that is so. */
export function credentialMismatch(
  { scheme }: Pattern,
  { name, postgres }: Credential,
): { message: string; fix: string } | undefined {
  if ((scheme === 'postgres') === (postgres !== undefined)) return undefined;
  return postgres
    ? { message: `The credential "${name}" only logs in to PostgreSQL.`, fix: 'Use it on a postgres:// rule.' }
    : {
        message: `The credential "${name}" is for HTTP, and cannot log in to PostgreSQL.`,
        fix: 'Use one with "inject: { postgres: { user: ROLE } }".',
      };
}

function escapeName(name: string): string {
  return encodeURIComponent(name).replaceAll('*', '%2A');
}

function unescapeName(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw invalidInput("The database's name has an escape that is not UTF-8.", 'Write %25 for a percent sign.');
  }
}
