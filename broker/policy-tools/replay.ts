// What a policy would make of the requests in the audit log, as far as the log can tell.
import type { AuditEntry } from '../audit/query/entry.ts';
import { hostMatches, requestLineOf } from '../net/host.ts';
import type { Contents } from '../policy/contents.ts';
import { candidateRulesFor, decideOn } from '../policy/decide.ts';
import type { Decision } from '../policy/decision.ts';
import { NOTHING } from '../policy/fields.ts';
import { grantedRules } from '../policy/grants.ts';
import type { Policy, Rule, Verdict } from '../policy/model.ts';
import { passthroughFor } from '../policy/passthrough.ts';
import { type KnownLayers, type Logged, loggedOf } from './logged.ts';
import { ReplayedTaints } from './replayed-taints.ts';

interface Ruling {
  readonly verdict: Verdict;
  readonly rule: string | null;
  readonly secret: string | null;
}

export interface Replayed {
  readonly request: string;
  readonly operations: readonly string[];
  readonly was: Ruling;
  /** Null when the log cannot tell, and `lacks` then says why. */
  readonly now: Ruling | null;
  readonly lacks?: string;
  readonly count: number;
}

export interface Replay {
  /** The requests whose outcome changes, and those for which the log cannot tell. */
  readonly results: readonly Replayed[];
  readonly unchanged: number;
  /** Entries on which no policy decided. */
  readonly skipped: number;
}

/** The replay keeps only what it reports, so the log may be of any length. */
export function replay(policy: Policy, entries: Iterable<AuditEntry>, knows?: KnownLayers): Replay {
  // Only the rules are replayed, and a held write is one that they allow.
  const own = withoutRecords({ ...policy, holdsWrites: false });
  const policies = [own, optimistic(own, 'conditions'), optimistic(own, 'everything')];
  const setsTaints = [own, ...own.layers].some(({ rules }) => rules.some((rule) => rule.taints.length > 0));
  const results = new Map<string, Replayed>();
  let [unchanged, skipped] = [0, 0];
  const taints = new ReplayedTaints();
  for (const entry of entries) {
    if (entry.action === 'sandbox.branch') taints.noteBranch(entry);
    if (entry.action) continue;
    const logged = loggedOf(entry, knows);
    const had = logged ? taints.before(entry) : new Set<string>();
    const [exact, ...hopeful] = policies.map((each): Policy => ({ ...each, taints: [...had] })) as [Policy];
    const change = logged && changeOf(exact, hopeful, logged);
    if (logged && setsTaints) for (const taint of taintsOf([exact, ...hopeful], logged)) had.add(taint);
    if (change) {
      const key = JSON.stringify(change);
      results.set(key, { ...change, count: (results.get(key)?.count ?? 0) + 1 });
    } else if (logged) unchanged += 1;
    else skipped += 1;
  }
  return { results: [...results.values()], unchanged, skipped };
}

/** Where the log cannot tell whether a rule held, its taint is assumed, so that no later refusal is overlooked. */
function taintsOf(policies: readonly Policy[], logged: Logged): readonly string[] {
  if (logged.unread) return [];
  const attempts = policies.map((each) => attempt(each, logged));
  const decision = attempts.find(({ lacks }) => lacks.length === 0)?.decision;
  // A request that a person did not approve was not sent.
  const wasNotApproved = decision?.verdict === 'ask' && logged.entry.approval && logged.entry.verdict === 'deny';
  return !decision || decision.verdict === 'deny' || wasNotApproved ? [] : decision.taints;
}

function changeOf(
  policy: Policy,
  optimisticPolicies: readonly Policy[],
  logged: Logged,
): Omit<Replayed, 'count'> | undefined {
  const { entry, target, unread, verdict } = logged;
  const was = { verdict, rule: entry.rule ?? null, secret: entry.secret ?? null };
  const now = unread ? ruleOnUnread(policy, logged, unread) : ruleOn(policy, optimisticPolicies, logged);
  // A request that was stopped after the policy passed it shows no secret.
  const isSecretKnown = was.secret !== null || entry.error === undefined;
  const isSame =
    typeof now === 'string'
      ? entry.policyHash === policy.hash && hasSameTaints(policy, entry) && !mayBeOverridden(policy, logged)
      : now.verdict === verdict && (now.secret === was.secret || !isSecretKnown);
  if (isSame) return undefined;
  const request = unread
    ? `${unread} ${target.host}:${target.port}`
    : `${requestLineOf(target)}${target.isWebSocket ? ' (WebSocket)' : ''}`;
  const outcome = typeof now === 'string' ? { now: null, lacks: now } : { now };
  return { request, operations: entry.operations ?? [], was, ...outcome };
}

function hasSameTaints({ taints = [] }: Policy, { tainted = [] }: AuditEntry): boolean {
  return taints.length === tainted.length && taints.every((taint) => tainted.includes(taint));
}

/** The log does not say which layers and grants held at the time, so any that could bear on a request may be new. */
function mayBeOverridden(policy: Policy, { target, entry, verdict, unread }: Logged): boolean {
  if (entry.layer || unread) return policy.layers.length > 0 || entry.layer !== undefined;
  const [own = [], ...layers] = candidateRulesFor(policy, target).candidates;
  if (verdict === 'deny') return own.some(({ from }) => from === 'grant');
  return layers.flat().some((rule) => rule.verdict === 'ask' || rule.operations || rule.conditions.length > 0);
}

/** A string in place of a ruling names what the log lacks. */
function ruleOn(policy: Policy, optimisticPolicies: readonly Policy[], logged: Logged): Ruling | string {
  const { scheme, host, port, path } = logged.target;
  const unread = scheme === 'http' ? undefined : passthroughFor(policy, scheme === 'https' ? 'tls' : 'tcp', host, port);
  if (unread) return { verdict: 'allow', rule: unread.label, secret: null };
  if (path.endsWith('…')) return 'the end of the path';
  const { decision, lacks } = attempt(policy, logged);
  if (lacks.length === 0) return rulingOf(decision);
  const denial = optimisticPolicies
    .map((candidate) => attempt(candidate, logged))
    .find((best) => best.lacks.length === 0 && best.decision.verdict === 'deny' && isFinal(best.decision));
  return denial ? rulingOf(denial.decision) : lacks.join(', ');
}

function ruleOnUnread(policy: Policy, { target: { host, port } }: Logged, kind: 'tls' | 'tcp'): Ruling | string {
  const found = passthroughFor(policy, kind, host, port) ?? passthroughFor(policy, 'tcp', host, port);
  if (found) return { verdict: 'allow', rule: found.label, secret: null };
  const mayPass = ({ verdict, pattern }: Rule): boolean =>
    verdict !== 'deny' && pattern.port === port && hostMatches(pattern.host, host);
  return policy.rules.some(mayPass) ? 'what passed unread' : { verdict: 'deny', rule: null, secret: null };
}

/** The decision counts only if it asked for nothing that the log lacks. */
export function attempt(policy: Policy, { target, operations }: Logged): { decision: Decision; lacks: string[] } {
  const lacks = new Set<string>();
  const request = { ...target, query: undefined, headers: [] };
  const contents: Contents = {
    find({ part, name }, operation) {
      // The opening of a git exchange gets its operation from this very field.
      if (operation?.protocol === 'git' && target.method === 'GET' && part === 'query' && name === 'service')
        return { values: [operation.text === 'fetch' ? 'git-upload-pack' : 'git-receive-pack'], isComplete: true };
      lacks.add(`"${name}" in the ${part}`);
      return NOTHING;
    },
    operations(protocol) {
      const found = operations?.filter((each) => each.protocol === protocol) ?? [];
      if (found.length === 0) lacks.add(`the ${protocol} operations`);
      return found;
    },
  };
  return { decision: decideOn(candidateRulesFor(policy, target), request, contents), lacks: [...lacks] };
}

/** The policy as it acts if all that is unknown turns out in a request's favour. */
function optimistic(policy: Policy, unknown: 'conditions' | 'everything'): Policy {
  const relax = (rule: Rule): Rule | [] => {
    const operations = unknown === 'conditions' ? rule.operations : undefined;
    if (rule.verdict !== 'deny') return { ...rule, conditions: [], operations };
    return rule.conditions.length === 0 && operations === rule.operations ? rule : [];
  };
  return mapRules(policy, relax);
}

/** A recorded field decides nothing, so the log does not lack it. */
function withoutRecords(policy: Policy): Policy {
  return mapRules(policy, (rule) => ({ ...rule, record: [] }));
}

function mapRules(policy: Policy, change: (rule: Rule) => Rule | []): Policy {
  return {
    ...policy,
    rules: [...policy.rules, ...grantedRules(policy)].flatMap(change),
    grants: [],
    layers: policy.layers.map((layer) => ({ ...layer, rules: layer.rules.flatMap(change) })),
  };
}

/** Rules that lose their conditions may clash over a credential, which the real ones would not. */
function isFinal(decision: Decision): boolean {
  return 'error' in decision && decision.error !== 'ambiguous_path';
}

function rulingOf(decision: Decision): Ruling {
  const secret = decision.verdict === 'deny' || decision.rule.answers ? undefined : decision.credential?.secret;
  return { verdict: decision.verdict, rule: decision.rule?.label ?? null, secret: secret ?? null };
}
