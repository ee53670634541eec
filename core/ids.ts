import { randomBytes } from 'node:crypto';

/** An unguessable id that is safe in a path, a host name and a command line, such as `sb-3f9a0c1d2e4b5a69`. */
export function newId(prefix: string): string {
  return `${prefix}-${randomBytes(8).toString('hex')}`;
}
