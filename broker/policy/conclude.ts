// Joins what the policy and each of its layers make of a request into one decision.
import type { Target } from '../http/message.ts';
import { urlOf } from '../net/host.ts';
import { ruleHolds } from './conditions.ts';
import type { Contents } from './contents.ts';
import { type Decision, type Denied, denied } from './decision.ts';
import type { Effect } from './effect.ts';
import { type Evaluation, type EvaluationInput, restrictingRules } from './evaluate.ts';
import { Unreadable } from './fields.ts';
import { MAX_COST, mergeLimits, scopeLimit } from './limits.ts';
import { requireCountable } from './model-calls.ts';
import type { Credential, Limit, Policy, PolicyLayer, Request, Rule } from './model.ts';
import { describeOperation, type Operation } from './operations/operation.ts';
import { namesToRecord, recordedFields } from './recorded-fields.ts';

export const SEND_PLAINLY = 'Send it in its plain form.';

export interface LayerResult {
  readonly layer: PolicyLayer | undefined;
  readonly input: EvaluationInput;
  readonly evaluation: Evaluation;
}

export function conclude(
  policy: Policy,
  target: Target & Pick<Request, 'query'>,
  contents: Contents,
  layerResults: readonly LayerResult[],
): Decision {
  // This runs for every request, and V8's `flatMap` is many times slower than a loop.
  const distinct = new Set<Operation>();
  for (const { input } of layerResults) for (const each of input.operations) if (each) distinct.add(each);
  const operations = [...distinct];
  const own = layerResults[0]?.evaluation;
  // Nothing leaves when the broker answers for a token endpoint, so no ceiling has to list it and nobody is asked.
  const isAnswered = own?.kind === 'passed' && own.rule.answers;
  const denials = layerResults.filter(({ evaluation }) => evaluation.kind === 'denied');
  const denial = denials.find(({ evaluation }) => 'rule' in evaluation && !evaluation.rule.quiet) ?? denials[0];
  const mustAllow = (layer: PolicyLayer | undefined): boolean =>
    layer === undefined || (layer.isCeiling && !isAnswered);
  const refusal =
    denial ?? layerResults.find(({ layer, evaluation }) => evaluation.kind !== 'passed' && mustAllow(layer));
  const restricting: { layer: PolicyLayer | undefined; rule: Rule }[] = [];
  for (const { layer, input } of layerResults)
    for (const rule of restrictingRules(input)) restricting.push({ layer, rule });
  const rules = restricting.map(({ rule }) => rule);
  const record = namesToRecord(rules);
  const fields = record.length > 0 ? recordedFields(record, contents, target.query) : undefined;
  if (refusal || own?.kind !== 'passed')
    return { ...denialOf(policy, target, refusal), layer: refusal?.layer, operations, fields };

  const isSession = target.scheme === 'postgres';
  // Rules for sessions load without any login only in a layer, whose own tests come here too.
  if (isSession && !own.credential && policy.credentials.some(({ postgres }) => postgres)) {
    const reason = `No rule of the policy "${policy.name}" gives ${urlOf(target)} a credential. Ask its owner to add one.`;
    return denied('no_matching_rule', reason);
  }
  const askRule = isAnswered ? undefined : restricting.find(({ rule }) => rule.verdict === 'ask');
  // The reply to TRACE is the request itself.
  const credential = target.method === 'TRACE' ? undefined : own.credential;
  if (credential?.redact.length) requireRedactable(credential, operations);
  const within = (layer: PolicyLayer | undefined, limits: readonly Limit[], rule?: Rule): Limit[] => {
    const cost = limits.length > 0 ? costOf(operations, contents, rule) : 1;
    return limits.map((limit) => scopeLimit(policy, layer, cost > 1 ? { ...limit, cost } : limit));
  };
  const limits = within(undefined, credential?.limits ?? []);
  for (const { layer, rule } of restricting) limits.push(...within(layer, rule.limits, rule));
  if (limits.some(({ kind }) => kind === 'tokens')) requireCountable(target);
  const taints = new Set<string>();
  if (!isAnswered) for (const rule of rules) for (const taint of rule.taints) taints.add(taint);
  return {
    verdict: askRule ? 'ask' : 'allow',
    rule: askRule?.rule ?? own.rule,
    layer: askRule?.layer,
    askingTaints: askRule && [...new Set(rules.flatMap(({ whenTainted }) => whenTainted))].sort(),
    operations,
    credential,
    permits: own.permits,
    limits: mergeLimits(limits),
    taints: [...taints],
    effect: isAnswered ? 'read' : (effectOf(rules, layerResults) ?? (isSession ? 'write' : undefined)),
    record,
    fields,
  };
}

function effectOf(restricting: readonly Rule[], layerResults: readonly LayerResult[]): Effect | undefined {
  if (restricting.some(({ effect }) => effect === 'write')) return 'write';
  return layerResults.some(({ evaluation }) => evaluation.kind === 'passed' && evaluation.isRead) ? 'read' : undefined;
}

/** A field is redacted by its name in the reply, which an alias would change. */
function requireRedactable({ redact }: Credential, operations: readonly Operation[]): void {
  const hidden = redact.find((field) => operations.some(({ aliased }) => aliased?.has(field)));
  if (hidden) throw new Unreadable(`give the redacted field ${hidden} no alias`);
}

/** A batch counts for each of its calls that `rule` holds for, or for all of them against a credential. */
function costOf(operations: readonly Operation[], contents: Contents, rule: Rule | undefined): number {
  const counted = operations.filter((each) => each.calls && (!rule || ruleHolds(rule, contents, each, 'loose')));
  const cost = counted.reduce((sum, { calls = 0 }) => sum + calls, 0);
  if (cost > MAX_COST) throw new Unreadable(`make at most ${MAX_COST} calls at once`);
  return cost;
}

function denialOf(policy: Policy, target: Target, result: LayerResult | undefined): Denied {
  const { layer, evaluation } = result ?? {};
  const owner = `the ${layer?.kind ?? 'policy'} "${(layer ?? policy).name}"`;
  if (evaluation?.kind === 'denied') {
    const { rule } = evaluation;
    const once = rule.whenTainted.length > 0 ? `, now that the sandbox is tainted: ${rule.whenTainted.join(', ')}` : '';
    const reason = rule.reason ?? `A rule of ${owner} denies this request${once}.`;
    const isAsPost = target.isWebSocket && rule.pattern.methods?.includes('GET') === false;
    return { ...denied('denied_by_rule', isAsPost ? `${reason} A WebSocket counts as a POST.` : reason), rule };
  }
  if (evaluation?.kind === 'ambiguous') return denied('ambiguous_path', `${evaluation.cause} ${SEND_PLAINLY}`);
  const { operation, near = 'Ask its owner to add one.' } = evaluation?.kind === 'unmatched' ? evaluation : {};
  const plain = operation ? `${describeOperation(operation)} at` : target.method || 'a session at';
  const what = target.isWebSocket ? 'a WebSocket to' : plain;
  return denied('no_matching_rule', `No rule of ${owner} allows ${what} ${urlOf(target)}. ${near}`);
}
