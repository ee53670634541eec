// Finds what loads, but is probably not what the policy's author meant.
import { groupBy } from '../../core/group.ts';
import type { Condition, Policy, Rule } from '../policy/model.ts';
import { covers, matcherImplies } from './covers.ts';
import { addsNothing } from './irrelevance.ts';
import type { NormalizedRule } from './normalized-rules.ts';
import { presetGaps } from './preset-gaps.ts';
import { RuleSet } from './rule-set.ts';
import { meetsAll } from './sample-contents.ts';
import { isSharedDomain } from './shared-domains.ts';
import type { Warning } from './warning.ts';

export function warningsOf(policy: Policy): Warning[] {
  const set = new RuleSet(policy);
  const written = [...groupBy(set.rules, (rule) => rule.written).values()];
  // Denying part of a preset is the way to narrow it, and a policy's author cannot remove a preset's rule.
  const own = written.filter(([{ from, answers }]) => from === undefined && !answers);
  const warnings = [
    ...own.flatMap((rules) => impossible(rules[0]) ?? shadowed(rules, set) ?? []),
    ...presetGaps(own, set),
    ...written.flatMap(([rule]) => exposed(rule) ?? []),
  ];
  return [...warnings.sort((a, b) => (a.line ?? 0) - (b.line ?? 0)), ...unused(policy)];
}

function shadowed(all: readonly [NormalizedRule, ...NormalizedRule[]], set: RuleSet): Warning | undefined {
  const [{ line, label, written }] = all;
  const rules = all.filter(({ isProtocolSetup }) => !isProtocolSetup);
  const wider = rules.map((rule) => set.covering(rule).filter((wide) => wide.written !== written));
  const by = (outdoes: (wide: NormalizedRule, rule: NormalizedRule) => boolean): string | undefined => {
    const found = rules.map((rule, at) => wider[at]?.find((wide) => outdoes(wide, rule)));
    if (!found.every((wide) => wide !== undefined)) return undefined;
    return [...new Set(found.map((wide) => `"${wide.label}" (line ${wide.line})`))].join(' and ');
  };
  const warning = (what: string, fix: string): Warning => ({ line, message: `The rule "${label}" ${what}.`, fix });

  const denial = by((wide, rule) => wide.verdict === 'deny' && rule.verdict !== 'deny');
  if (denial) return warning(`lets nothing pass, because of ${denial}`, 'Deny always wins: narrow the deny rule.');
  const question = by((wide, rule) => wide.verdict !== 'allow' && rule.verdict === 'allow');
  if (question)
    return warning(`allows nothing without approval, because of ${question}`, 'Ask beats allow: narrow the ask rule.');
  // Of two rules that are alike, one must stay. A narrower denial may be there for its reason.
  const stays = (wide: NormalizedRule, rule: NormalizedRule): boolean =>
    wide.from !== undefined || (wide.line - line || set.rules.indexOf(wide) - set.rules.indexOf(rule)) < 0;
  const twin = by((wide, rule) =>
    wide.key === rule.key
      ? stays(wide, rule)
      : rule.verdict !== 'deny' && addsNothing(wide, rule) && !(covers(rule, wide) && addsNothing(rule, wide)),
  );
  return twin === undefined ? undefined : warning(`adds nothing to ${twin}`, 'Remove it.');
}

function impossible({ conditions, label, line }: Rule): Warning | undefined {
  const field = conditions.find((condition) => cannotHold(condition, conditions));
  if (!field) return undefined;
  const message = `No value of "${field.name}" in the ${field.part} meets the rule "${label}".`;
  return { line, message, fix: 'All tests of a field must hold at once: remove one, or write two rules.' };
}

function cannotHold({ part, name, presence, matcher }: Condition, all: readonly Condition[]): boolean {
  if (presence !== 'required') return false;
  const samePart = all.filter((other) => other.part === part);
  if (samePart.some((other) => other.presence === 'absent' && `${name}.`.startsWith(`${other.name}.`))) return true;
  const { oneOf, globs, not } = matcher;
  if (not && (matcherImplies(matcher, not) || matcherImplies({ globs: ['*'] }, not))) return true;
  const sameField = samePart.filter((other) => other.name === name);
  return oneOf !== undefined && !globs && !oneOf.some((value) => meetsAll(sameField, value));
}

function exposed({ credential, pattern: { host }, line }: Rule): Warning | undefined {
  if (!credential || !isSharedDomain(host)) return undefined;
  const message = `The secret ${credential.secret} is sent to ${host}, where anyone can get a name.`;
  return { line, message, fix: 'Name the hosts that are yours.' };
}

function unused({ credentials }: Policy): Warning[] {
  return credentials
    .filter(({ hosts }) => hosts.length === 0)
    .map(({ name }) => ({
      line: undefined,
      message: `No rule uses the credential ${name}.`,
      fix: `Add "credential: ${name}" to a rule, or remove it.`,
    }));
}
