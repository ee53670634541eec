// The taints that each sandbox would have had under a policy, as its logged requests are replayed in order.
import type { AuditEntry } from '../audit/query/entry.ts';

export class ReplayedTaints {
  /** The taints of each sandbox under the replayed policy, and those that the log last showed for it. */
  readonly #bySandbox = new Map<string | null, { replayed: Set<string>; logged: readonly string[] }>();

  /** Follows a branch, which starts with what its parent has by then. */
  noteBranch({ sandbox, ancestors }: AuditEntry): void {
    const parent = this.#bySandbox.get(ancestors?.at(-1) ?? '');
    if (!parent) return;
    // A branch may send its first request before its own record is written.
    const own = this.#bySandbox.get(sandbox) ?? parent;
    this.#bySandbox.set(sandbox, { replayed: new Set([...parent.replayed, ...own.replayed]), logged: own.logged });
  }

  /** Gives the taints that the entry's sandbox has before it. The caller adds those that the request gives. */
  before({ sandbox, tainted = [], taints = [] }: AuditEntry): Set<string> {
    const { replayed, logged } = this.#bySandbox.get(sandbox) ?? { replayed: new Set<string>(), logged: [] };
    // What the log shows coming or going without a request was inherited, or lifted by an admin.
    for (const taint of tainted) if (!logged.includes(taint)) replayed.add(taint);
    const isLifted = (taint: string): boolean => !tainted.includes(taint);
    for (const taint of logged.filter(isLifted)) replayed.delete(taint);
    this.#bySandbox.set(sandbox, { replayed, logged: [...tainted, ...taints] });
    return replayed;
  }
}
