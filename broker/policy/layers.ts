// The policy that is in force for one sandbox: its own, under guardrails and narrowing, with its grants.
import { invalidPolicy } from '../../core/errors.ts';
import type { Grant, Policy, PolicyLayer, Rule } from './model.ts';
import { parsePolicy } from './parse.ts';

export interface PolicyOverrides {
  readonly layers: readonly PolicyLayer[];
  readonly grants: readonly Grant[];
  readonly revoked: string | undefined;
  readonly taints?: readonly string[] | undefined;
  readonly holdsWrites?: boolean | undefined;
}

export function parseLayer(kind: PolicyLayer['kind'], text: string, fileName: string): PolicyLayer {
  return layerOf(kind, parsePolicy(text, fileName, kind), fileName);
}

/** Refuses what would not load as guardrails, and gives them as a policy, which is how their own tests are run. */
export function guardrailsAsPolicy(text: string, fileName: string): Policy {
  const policy = parsePolicy(text, fileName, 'guardrails');
  layerOf('guardrails', policy, fileName);
  return policy;
}

/** A layer is written as a policy is. A layer that uses presets names their secrets, and sends none. */
export function layerOf(kind: PolicyLayer['kind'], policy: Policy, fileName: string): PolicyLayer {
  const { name, hash, rules, passthroughRules, credentials } = policy;
  const giving = rules.find(({ credential, permits, from }) => !from && (credential ?? permits[0]));
  if (giving) {
    const message = `${fileName}:${giving.line}: A rule of the ${kind} can only take away.`;
    throw invalidPolicy(message, 'Remove its "credential" and "permit".');
  }
  const isNarrowing = kind === 'narrowing';
  if (isNarrowing) requireNoAuditKeys(rules, fileName);
  const counted = new Set(rules.flatMap(({ credential }) => credential?.limits.map(({ key }) => key) ?? []));
  const idle = credentials.flatMap(({ limits }) => limits).find(({ key }) => !counted.has(key));
  if (idle) {
    const message = `${fileName}: In the ${kind}, ${idle.label} would count nothing.`;
    throw invalidPolicy(message, 'Put it on a rule.');
  }
  const own = rules
    .filter(({ answers }) => !answers)
    .map((rule) => ({
      ...rule,
      limits: [...rule.limits, ...(rule.credential?.limits ?? [])],
      credential: undefined,
      permits: [],
      ...(isNarrowing && { effect: undefined, record: [] }),
    }));
  return {
    kind,
    name,
    hash,
    passthroughRules,
    rules: own,
    isCeiling: passthroughRules.length > 0 || own.some(({ written }) => 'allow' in written),
  };
}

/** An operator writes a narrowing, and must not choose what an auditor sees. A preset's keys are left out instead. */
function requireNoAuditKeys(rules: readonly Rule[], fileName: string): void {
  for (const { quiet, effect, record, from, line } of rules) {
    if (quiet)
      throw invalidPolicy(`${fileName}:${line}: A narrowing cannot hide refusals from an auditor.`, 'Remove "quiet".');
    const key = effect ? 'effect' : record.length > 0 && 'record';
    if (key && from === undefined)
      throw invalidPolicy(`${fileName}:${line}: A narrowing cannot change what an auditor sees.`, `Remove "${key}".`);
  }
}

export function applyOverrides(
  policy: Policy,
  { layers, grants, revoked, taints, holdsWrites }: PolicyOverrides,
): Policy {
  return { ...policy, layers, grants, revoked, taints, holdsWrites };
}
