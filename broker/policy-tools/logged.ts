// What an audit entry tells of a request. Its text is a guest's.
import type { AuditEntry } from '../audit/query/entry.ts';
import type { Target } from '../http/message.ts';
import { SELF_SERVICE_HOST } from '../net/host.ts';
import type { PolicyLayer, Protocol, Verdict } from '../policy/model.ts';
import { MAX_RECORDED_OPERATIONS } from '../policy/observed.ts';
import { MAX_QUOTED_CHARACTERS, type Operation } from '../policy/operations/operation.ts';
import { PROTOCOLS } from '../policy/operations/protocols.ts';
import { isPostgresName, sessionRequest } from '../policy/postgres.ts';

const POLICY_REFUSALS = ['denied_by_rule', 'no_matching_rule', 'ambiguous_path', 'unreadable_request'];

export interface Logged {
  readonly entry: AuditEntry;
  /** What the policy said, whatever a later stage made of it. */
  readonly verdict: Verdict;
  /** Traffic that passed unread has no method or path. */
  readonly unread: 'tls' | 'tcp' | undefined;
  readonly target: Target;
  /** Undefined if the log may have truncated the operations. Empty if no rule looked for any. */
  readonly operations: readonly Operation[] | undefined;
}

/** The kinds of layer whose present rules are at hand. */
export type KnownLayers = Partial<Record<PolicyLayer['kind'], boolean>>;

/** Returns undefined for an entry that no known rules decided: a malformed request, a count, another layer's refusal. */
export function loggedOf(entry: AuditEntry, knows: KnownLayers = {}): Logged | undefined {
  const { scheme, host, port, method, path, error, rule, approval, layer } = entry;
  const isRefused = POLICY_REFUSALS.includes(error ?? '');
  const isDecided = (!layer || knows[layer]) && (isRefused || rule);
  if (!host || !port || host === SELF_SERVICE_HOST || !isDecided) return undefined;
  const passed = (approval || error === 'too_many_approvals') && !entry.heldWrite ? 'ask' : 'allow';
  const known = { entry, verdict: isRefused ? 'deny' : passed, operations: operationsOf(entry) } as const;
  if (scheme === 'tls' || scheme === 'tcp')
    return { ...known, unread: scheme, target: { method: '', scheme: 'https', host, port, path: '' } };
  // An entry with an operation is the cancelling of a query, which no rule decides.
  if (scheme === 'postgres' && isPostgresName(entry.database ?? '') && !entry.operations)
    return { ...known, unread: undefined, target: sessionRequest(host, port, entry.database ?? '') };
  if (!method || !path || (scheme !== 'https' && scheme !== 'http')) return undefined;
  // The first release logged only the status.
  const isWebSocket = entry.websocket === true || entry.status === 101;
  return { ...known, unread: undefined, target: { method, scheme, host, port, path, isWebSocket } };
}

function operationsOf({ operations = [] }: AuditEntry): Operation[] | undefined {
  const read = operations.map((each) => {
    const [protocol = '', text = ''] = each.split(/ (.*)/s);
    return { protocol: protocol as Protocol, text };
  });
  const isWhole = ({ protocol, text }: Operation): boolean =>
    Object.hasOwn(PROTOCOLS, protocol) && text.length < MAX_QUOTED_CHARACTERS;
  return read.length < MAX_RECORDED_OPERATIONS && read.every(isWhole) ? read : undefined;
}
