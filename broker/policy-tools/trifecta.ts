// Finds a policy under which an attacker's text can make an agent send private data out: one that allows private data,
// untrusted input, and a way out that no approval or taint guards.
import { groupBy } from '../../core/group.ts';
import { hostMatches } from '../net/host.ts';
import { isRead, isWrite } from '../policy/effect.ts';
import type { Exposure, PassthroughRule, Policy, Rule } from '../policy/model.ts';
import { holdsUnder } from '../policy/taint.ts';
import type { NormalizedRule } from './normalized-rules.ts';
import { RuleSet } from './rule-set.ts';
import type { Warning } from './warning.ts';

/** Each pair of a private and an untrusted source is tried, so only this many kinds of each are. */
const MAX_SOURCES = 8;
const MAX_NAMED_EXITS = 3;

export function trifectaOf(policy: Policy): Warning | undefined {
  if (!policy.rules.some((rule) => exposes(rule, 'private'))) return undefined;
  const set = new RuleSet(policy);
  const passing = set.rules.filter(
    ({ verdict, whenTainted, answers, isProtocolSetup }) =>
      verdict !== 'deny' && whenTainted.length === 0 && !answers && !isProtocolSetup,
  );
  const sources = (exposure: Exposure): NormalizedRule[] => {
    const open = passing.filter((rule) => exposes(rule, exposure) && !isCovered(set, rule, [], ['deny']));
    return [...groupBy(open, ({ taints }) => taints.toSorted().join()).values()]
      .slice(0, MAX_SOURCES)
      .map(([rule]) => rule);
  };
  const [secrets, inputs] = [sources('private'), sources('untrusted')];
  const exits = passing.filter((rule) => rule.verdict === 'allow' && exposes(rule, 'egress'));
  for (const secret of secrets) {
    for (const input of inputs) {
      const taints = [...new Set([...secret.taints, ...input.taints])];
      const open = [
        ...exits.filter((exit) => !isCovered(set, exit, taints, ['deny', 'ask'])).map(nameOf),
        ...set.policy.passthroughRules.filter((each) => !isClosed(set, each, taints)).map(({ label }) => `"${label}"`),
      ];
      if (open.length > 0) return warningOf({ secret, input, taints, exits: [...new Set(open)] });
    }
  }
  return undefined;
}

/** Without the author's word, a taint of that name tells of a source, and any write or any host's name is a way out. */
function exposes(rule: Rule, exposure: Exposure): boolean {
  if (exposure !== 'egress' && rule.taints.includes(exposure)) return true;
  if (exposure !== 'egress') return rule.exposes?.includes(exposure) ?? false;
  const { pattern, operations, websocket, effect } = rule;
  const texts = operations?.globs.map((glob) => `${operations.protocol} ${glob}`);
  // One rule may name both a fetch and a push.
  if (rule.exposes) return rule.exposes.includes(exposure) && !texts?.every(isRead);
  const facts = { method: pattern.methods?.[0] ?? 'POST', operations: texts, websocket, effect };
  return rule.from === undefined && (pattern.host.includes('*') || isWrite(facts));
}

function isCovered(
  set: RuleSet,
  rule: NormalizedRule,
  taints: readonly string[],
  by: readonly Rule['verdict'][],
): boolean {
  // A guard is matched loosely, so it need not cover the other spellings for which the rule only counts or records.
  const plain = { ...rule, whenTainted: taints, limits: [], taints: [], record: [], effect: undefined };
  return set.covering(plain).some(({ verdict }) => by.includes(verdict));
}

function isClosed({ rules }: RuleSet, { host }: PassthroughRule, taints: readonly string[]): boolean {
  return rules.some(
    (rule) => rule.whenTainted.length > 0 && holdsUnder(rule, taints) && hostMatches(rule.pattern.host, host),
  );
}

interface Trifecta {
  readonly secret: Rule;
  readonly input: Rule;
  /** What a sandbox has once it has read both. */
  readonly taints: readonly string[];
  readonly exits: readonly string[];
}

function warningOf({ secret, input, taints, exits }: Trifecta): Warning {
  const more = exits.length > MAX_NAMED_EXITS ? [`${exits.length - MAX_NAMED_EXITS} more`] : [];
  const message =
    `An agent can read private data through ${nameOf(secret)}, take untrusted input from ${nameOf(input)}, ` +
    `and send the data out through ${[...exits.slice(0, MAX_NAMED_EXITS), ...more].join(', ')}.`;
  const guard = `an ask or deny rule with "whenTainted: [${(taints.length > 0 ? taints : ['private']).join(', ')}]"`;
  const fix =
    taints.length > 0
      ? `Cover each way out with ${guard}.`
      : `Add "taint: private" on line ${secret.line}, and cover each way out with ${guard}.`;
  return { line: secret.line, message, fix };
}

function nameOf({ label, line }: Rule): string {
  return `"${label}" (line ${line})`;
}
