// A sandbox's taints, as its record, its checkpoints and the templates that were built from it store them.
import { EVERY_TAINT } from '../../broker/policy/taint.ts';
import { OutkeyError } from '../../core/errors.ts';

/** An operator can add names with each narrowing. */
const MAX_TAINTS = 256;

export const NO_TAINTS = '[]';

export interface Taint {
  readonly name: string;
  readonly since: string;
  /** The label of the rule that let the tainting request pass. */
  readonly rule: string;
  /** The id of the sandbox that sent it, which may be an ancestor or a template's builder. */
  readonly source: string;
}

export function taintsOf({ taints }: { readonly taints: string }): Taint[] {
  return JSON.parse(taints) as Taint[];
}

export function taintNamesOf(record: { readonly taints: string }): string[] {
  return taintsOf(record).map(({ name }) => name);
}

/** Of two taints with one name, the stored one stays. */
export function addTaints(stored: string, added: readonly Taint[]): string {
  const taints = taintsOf({ taints: stored });
  const all = [...taints, ...added.filter(({ name }) => !taints.some((taint) => taint.name === name))];
  if (all.filter(({ name }) => name !== EVERY_TAINT).length <= MAX_TAINTS) return JSON.stringify(all);
  throw new OutkeyError('unavailable', `A sandbox can have ${MAX_TAINTS} taints.`, 'Have an admin lift some.');
}

export function removeTaint(stored: string, name: string): string {
  const taints = taintsOf({ taints: stored });
  if (taints.some((taint) => taint.name === name)) return JSON.stringify(taints.filter((taint) => taint.name !== name));
  throw new OutkeyError('not_found', `The sandbox has no taint "${name}".`, 'See `outkey taints SANDBOX`.');
}
