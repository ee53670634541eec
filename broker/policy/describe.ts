// A policy in force, as data for people and agents to read.
import type { Injection } from '../inject/kinds.ts';
import { grantedRules } from './grants.ts';
import { UNIT_MS } from './limit-schema.ts';
import { issuerUrlOf } from './mint-kinds.ts';
import type { Credential, Limit, Policy, Rule } from './model.ts';

/**
 * The description names secrets and holds none. A guest may read it, so it leaves out comments, tests and a mint's
 * parameters.
 */
export function describePolicy(policy: Policy): object {
  const { name, hash, revoked, taints = [], holdsWrites, credentials, layers } = policy;
  return {
    name,
    hash,
    ...(revoked !== undefined && { revoked }),
    ...(taints.length > 0 && { taints }),
    ...(holdsWrites && { holdsWrites }),
    credentials: Object.fromEntries(credentials.map((each) => [each.name, describeCredential(each)])),
    ...describeReach({ rules: [...policy.rules, ...grantedRules(policy)], passthroughRules: policy.passthroughRules }),
    layers: layers.map((layer) => ({
      kind: layer.kind,
      name: layer.name,
      hash: layer.hash,
      isCeiling: layer.isCeiling,
      ...describeReach(layer),
    })),
  };
}

/** A credential as a policy file would have it. */
export function writtenCredential(credential: Credential): Record<string, unknown> {
  const { secret, env, inject, sigv4, postgres, mint, consent, perSubject, certificate, redact, limits } = credential;
  const slots = [...(sigv4 ? [{ sigv4 }] : []), ...(postgres ? [{ postgres }] : []), ...inject.map(writtenSlot)];
  const { kind, ...parameters } = mint ?? {};
  return {
    ...(slots.length > 0 && { secret, inject: slots.length === 1 ? slots[0] : slots }),
    ...(perSubject && { perSubject }),
    ...(env.length > 0 && { env }),
    ...(kind && { mint: { [kind]: parameters } }),
    ...(consent && { consent }),
    ...(certificate !== undefined && { certificate }),
    ...(redact.length > 0 && { redact }),
    ...Object.fromEntries(limits.map((limit) => [limit.kind, writtenLimit(limit)])),
  };
}

/** One spelling for each limit, such as 60/minute or 500/12hours. */
export function writtenLimit({ count, periodMs }: Limit): string {
  const [unit, unitMs] = Object.entries(UNIT_MS).findLast(([, ms]) => periodMs % ms === 0) ?? ['second', 1000];
  return periodMs === unitMs ? `${count}/${unit}` : `${count}/${periodMs / unitMs}${unit}s`;
}

/** One compiled rule for each that was written, in the file's order. */
export function asWritten(rules: readonly Rule[]): Rule[] {
  const distinct = new Map(rules.map((rule) => [JSON.stringify([rule.written, rule.from, rule.expiresAt]), rule]));
  return [...distinct.values()].sort((a, b) => a.line - b.line);
}

function describeReach({ rules, passthroughRules }: Pick<Policy, 'rules' | 'passthroughRules'>): object {
  const hosts = (kind: string): string[] =>
    passthroughRules.filter((each) => each.kind === kind).map(({ host, port }) => `${host}:${port}`);
  return {
    rules: asWritten(rules).map(({ written, from, expiresAt }) => ({
      ...written,
      ...(from !== undefined && { from }),
      ...(expiresAt !== undefined && { expiresAt: new Date(expiresAt).toISOString() }),
    })),
    passthrough: hosts('tls'),
    tcp: hosts('tcp'),
  };
}

function describeCredential(credential: Credential): object {
  const { mint } = credential;
  const written = writtenCredential({ ...credential, consent: undefined });
  return { ...written, ...(mint && { mint: { kind: mint.kind, url: issuerUrlOf(mint) } }) };
}

function writtenSlot(slot: Injection): unknown {
  switch (slot.kind) {
    case 'bearer':
      return 'bearer';
    case 'header':
      return { header: slot.spelling, ...(slot.prefix && { prefix: slot.prefix }) };
    case 'basic':
      return { basic: slot.user === undefined ? { password: slot.password } : { user: slot.user } };
    case 'path':
      return { path: slot.template };
    case 'subprotocol':
      return { subprotocol: slot.prefix };
    default:
      return { [slot.kind]: slot.name };
  }
}
