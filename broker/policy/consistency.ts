// What must hold between the parts of a policy.
import { groupBy } from '../../core/group.ts';
import { suggest } from '../../core/yaml-issues.ts';
import { hostsOverlap } from '../net/host.ts';
import { conditionsExclude } from './conditions.ts';
import { patternsOverlap } from './match.ts';
import { isModelHost, MODEL_HOSTS } from './model-calls.ts';
import type { Credential, Rule } from './model.ts';
import { guestAddressOf } from './passthrough.ts';
import { credentialMismatch, postgresHostsOf } from './postgres.ts';
import type { PolicyFile } from './schema.ts';
import { RuleTree } from './tree.ts';

export type Fail = (path: readonly PropertyKey[], message: string, fix: string) => never;

export interface Located<Item> {
  readonly item: Item;
  /** The item's path in the file. */
  readonly at: readonly PropertyKey[];
}

export function checkConsistency(
  file: PolicyFile,
  credentials: readonly Located<Credential>[],
  rules: readonly Located<Rule>[],
  fail: Fail,
): void {
  checkCredentials(credentials, fail);
  checkTokenBudgets(credentials, fail);
  checkIds(file, fail);
  checkCredentialKinds(rules, fail);
  checkConflicts(rules, fail);
  checkTaintedCredentials(rules, fail);
  checkPassthrough(file, rules, fail);
  checkGuestAddresses(file, credentials, fail);
}

const IF_GUARDRAILS = 'If the file holds guardrails, check or test it with --as-guardrails.';

/** A rule that waits for a misspelt taint would never hold. */
export function checkTaintsAreSet(rules: readonly Located<Rule>[], fail: Fail): void {
  const set = new Set(rules.flatMap(({ item }) => item.taints));
  for (const { item, at } of rules) {
    const unset = item.whenTainted.find((taint) => !set.has(taint));
    if (unset === undefined) continue;
    const fix = set.size > 0 ? suggest(unset, [...set]) : `Add "taint: ${unset}" to the rule or preset that reads it.`;
    fail(
      [...at, 'whenTainted'],
      `No rule sets the taint "${unset}", so this rule would never hold.`,
      `${fix} ${IF_GUARDRAILS}`,
    );
  }
}

/** The broker logs in itself, so a rule that no credential serves would allow nothing. */
export function checkSessionsHaveLogins(rules: readonly Located<Rule>[], fail: Fail): void {
  const sessions = rules.filter(({ item }) => item.pattern.scheme === 'postgres' && item.whenTainted.length === 0);
  const logins = new RuleTree();
  for (const { item } of sessions) if (item.credential) logins.add(item);
  for (const { item, at } of sessions) {
    if (item.verdict === 'deny' || item.credential || logins.findOverlap(item.pattern, () => true)) continue;
    const fix = 'Add "credential". To let a guest log in by itself, list the host under "tcp" instead.';
    fail(at, 'No rule gives this database a credential, so the broker could not log in.', `${fix} ${IF_GUARDRAILS}`);
  }
}

export function isRival(a: Rule, b: Rule): boolean {
  return (
    a.credential !== undefined &&
    b.credential !== undefined &&
    a.credential !== b.credential &&
    !conditionsExclude(a, b)
  );
}

function checkCredentials(credentials: readonly Located<Credential>[], fail: Fail): void {
  const names = new Set<string>();
  const secretByVariable = new Map<string, string>();
  for (const {
    item: { name, env, secret },
    at,
  } of credentials) {
    if (names.has(name))
      fail(at, `Two credentials are named "${name}".`, 'Give this use of the preset another name, with "as".');
    names.add(name);
    for (const variable of env) {
      const earlier = secretByVariable.get(variable);
      if (earlier !== undefined && earlier !== secret)
        fail([...at, 'env'], `${variable} stands for two secrets.`, 'Give each its own variable.');
      secretByVariable.set(variable, secret);
    }
  }
}

function checkCredentialKinds(rules: readonly Located<Rule>[], fail: Fail): void {
  for (const { item, at } of rules) {
    const mismatch = item.credential && credentialMismatch(item.pattern, item.credential);
    if (mismatch) fail([...at, 'credential'], mismatch.message, mismatch.fix);
  }
}

function checkTokenBudgets(credentials: readonly Located<Credential>[], fail: Fail): void {
  for (const { item, at } of credentials) {
    const unread = item.limits.some(({ kind }) => kind === 'tokens') && item.hosts.find((host) => !isModelHost(host));
    if (!unread) continue;
    const fix = `Use "budget", which counts requests. Tokens are counted at ${MODEL_HOSTS.join(' and ')}.`;
    fail([...at, 'tokens'], `Outkey cannot read the usage of ${unread}, so it cannot count its tokens.`, fix);
  }
}

/** People copy a rule to make it ask. The copy may repeat a credential, and cannot be the one that adds it. */
function checkTaintedCredentials(rules: readonly Located<Rule>[], fail: Fail): void {
  const copies = rules.filter(({ item }) => item.whenTainted.length > 0 && item.credential);
  if (copies.length === 0) return;
  const plain = new RuleTree();
  for (const { item } of rules) if (item.whenTainted.length === 0 && item.credential) plain.add(item);
  for (const { item, at } of copies) {
    if (plain.findOverlap(item.pattern, ({ pattern }) => patternsOverlap(pattern, item.pattern))) continue;
    const fix = 'Write an allow rule with that credential too.';
    fail([...at, 'credential'], 'A rule with "whenTainted" only takes away, so it adds no credential.', fix);
  }
}

function checkIds({ rules }: PolicyFile, fail: Fail): void {
  const seen = new Set<string>();
  for (const [index, { id }] of rules.entries()) {
    if (id === undefined) continue;
    if (seen.has(id)) fail(['rules', index, 'id'], `Two rules have the id "${id}".`, 'Rename one.');
    seen.add(id);
  }
}

/** Order never matters, so nothing could choose between two credentials. */
function checkConflicts(rules: readonly Located<Rule>[], fail: Fail): void {
  const earlier = new RuleTree();
  for (const { item: rule, at } of rules) {
    if (!rule.credential) continue;
    const rival = earlier.findOverlap(rule.pattern, (other) => isRival(rule, other));
    if (rival) {
      const message = `This rule and the one on line ${rival.line} can match one request with different credentials.`;
      fail(at, message, 'Narrow the method, host or path of one.');
    }
    earlier.add(rule);
  }
}

/** A rule on traffic that is not read could not be enforced, and a secret stored on that host could not be scrubbed. */
function checkPassthrough({ passthrough, tcp }: PolicyFile, rules: readonly Located<Rule>[], fail: Fail): void {
  for (const { host, port, label } of [...passthrough, ...tcp]) {
    const found = rules.find(
      ({ item: { pattern, credential, whenTainted } }) =>
        // A rule that waits for a taint ends the passing once it holds.
        ((pattern.port === port && whenTainted.length === 0) || credential) && hostsOverlap(pattern.host, host),
    );
    if (!found) continue;
    const what = found.item.credential ? 'A credential cannot be sent to' : 'A rule cannot be enforced on';
    fail(found.at, `${what} a host that passes unread (${label}).`, 'Remove one of the two.');
  }
}

function checkGuestAddresses({ tcp }: PolicyFile, credentials: readonly Located<Credential>[], fail: Fail): void {
  const hosts = [
    ...tcp.map(({ host }, index) => ({ host, at: ['tcp', index] })),
    ...credentials.flatMap(({ item, at }) => postgresHostsOf({ credentials: [item] }).map((host) => ({ host, at }))),
  ];
  const byAddress = groupBy(hosts, ({ host }) => guestAddressOf(host));
  for (const [{ host, at }, ...others] of byAddress.values()) {
    const twin = others.find((other) => other.host !== host);
    if (twin) fail(at, `${host} and ${twin.host} would have one address in a guest.`, 'Use another name for one.');
  }
}
