import { hostMatches } from '../net/host.ts';
import type { SecretInfo } from './secret-rows.ts';

/** The hosts sealed into a secret outrank any policy. `host` may be a pattern. */
export function mayGoTo({ hosts }: Pick<SecretInfo, 'hosts'>, host: string): boolean {
  return hosts.length === 0 || hosts.some((pattern) => hostMatches(pattern, host));
}
