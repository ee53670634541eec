import { hash } from 'node:crypto';
import { type Actor, holderOf } from '../../core/actor.ts';

/**
 * Identifies a caller by its name and its rights. A token that replaces another has the same key, and a token that may
 * do less has another, even under the same name. Keys are stored, so what goes into them must not change.
 */
export function callerKeyOf({ tenant, name, role, policies, subjects, owner }: Actor): string {
  const holder = holderOf(name);
  const rights = [tenant, holder, role, policies?.toSorted(), subjects?.toSorted(), owner];
  return `${holder}/${hash('sha256', JSON.stringify(rights)).slice(0, 32)}`;
}
