// Splits rules into one method and one operation each, so that it does not matter how a file groups or spells them.
import { hash } from 'node:crypto';
import { groupBy } from '../../core/group.ts';
import { authorityOf } from '../net/host.ts';
import { writtenLimit } from '../policy/describe.ts';
import { WILDCARD } from '../policy/match.ts';
import type { Credential, Pattern, Policy, Rule } from '../policy/model.ts';
import { MCP_SETUP_METHODS } from '../policy/operations/mcp.ts';
import { canonical } from './canonical.ts';

export interface NormalizedRule extends Rule {
  /** Rules with the same key act alike, in any policy. */
  readonly key: string;
  /** Credentials with the same key act alike, in any policy. */
  readonly credentialKey: string | undefined;
  /** The rule only opens a git or MCP exchange. */
  readonly isProtocolSetup: boolean;
}

export function normalizeRules({ rules, credentials }: Policy): NormalizedRule[] {
  const keys = credentialKeys(credentials);
  const pieces = rules.flatMap(split);
  // Rules that share a counter allow less than the same rules with a counter each.
  const counters = groupBy(
    pieces.flatMap((piece) => piece.limits.map(({ key }) => ({ key, scope: scopeOf(piece) }))),
    ({ key }) => key,
  );
  const sharers = new Map(
    [...counters].map(([key, users]) => [key, hash('sha256', canonical(users.map(({ scope }) => scope)))]),
  );
  return pieces.map((piece) => {
    const { verdict, permits, expiresAt, websocket, taints, record, effect } = piece;
    const credentialKey = piece.credential && keys.get(piece.credential.name);
    const answers = piece.answers && keys.get(piece.answers.name);
    const limits = piece.limits.map((limit) => `${limit.kind} ${writtenLimit(limit)} ${sharers.get(limit.key)}`);
    const acts = { verdict, credentialKey, answers, permits, limits, expiresAt, websocket, taints, record, effect };
    const key = scopeOf(piece) + canonical(acts);
    return { ...piece, key, credentialKey };
  });
}

/** What a credential sends and how, whatever it is called. The first slot is the one that is filled by default. */
export function injectionKeyOf(credential: Credential): string {
  const { secret, inject, sigv4, postgres, mint, consent, perSubject = false, certificate, redact } = credential;
  return canonical({
    secret,
    first: inject[0],
    inject,
    sigv4,
    postgres,
    mint,
    consent,
    perSubject,
    certificate,
    redact,
  });
}

/** Spells a pattern's URL as a rule would, without the methods. */
export function urlPatternOf(pattern: Pattern): string {
  const path = pattern.path.segments.map((segment) => `/${segment.replaceAll(WILDCARD, '*')}`).join('');
  return `${pattern.scheme}://${authorityOf(pattern)}${path}${pattern.path.subtree ? '/**' : ''}`;
}

export function isProtocolSetup({ verdict, operations, pattern }: Rule): boolean {
  if (verdict !== 'allow') return false;
  if (operations?.protocol === 'git') return pattern.methods?.[0] === 'GET' || operations.globs[0] === 'push';
  return operations?.protocol === 'mcp' && operations.globs.join() === MCP_SETUP_METHODS.join();
}

function split(rule: Rule): Omit<NormalizedRule, 'key' | 'credentialKey'>[] {
  const { pattern, operations } = rule;
  const patterns = pattern.methods?.map((method) => ({ ...pattern, methods: [method] })) ?? [pattern];
  const single = operations?.globs.map((glob) => ({ ...operations, globs: [glob] })) ?? [undefined];
  return patterns.flatMap((one) =>
    single.map((operation) => ({
      ...rule,
      pattern: one,
      operations: operation,
      isProtocolSetup: isProtocolSetup(rule),
      websocket: rule.websocket && one.methods?.includes('GET') !== false,
    })),
  );
}

function scopeOf({ pattern, operations, conditions, whenTainted }: Rule): string {
  const { methods, path } = pattern;
  const place = urlPatternOf(pattern);
  return canonical({ methods, place, ignoresCase: path.ignoresCase, operations, conditions, whenTainted });
}

/**
 * The engine refuses a request that two identical credentials would both serve, so only such twins are keyed by name.
 */
function credentialKeys(credentials: readonly Credential[]): Map<string, string> {
  const alike = groupBy(
    credentials,
    (each) => injectionKeyOf(each) + canonical(each.limits.map((limit) => `${limit.kind} ${writtenLimit(limit)}`)),
  );
  return new Map(
    [...alike].flatMap(([key, twins]) =>
      twins.map(({ name }) => [name, hash('sha256', twins.length > 1 ? key + name : key)] as const),
    ),
  );
}
