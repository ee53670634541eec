import { hash } from 'node:crypto';
import { parse as parsePath } from 'node:path';
import { suggest } from '../../core/yaml-issues.ts';
import { YamlSource } from '../../core/yaml.ts';
import { minterFor } from '../credentials/minters.ts';
import { hostsOverlap } from './host.ts';
import type { Credential, Policy, PolicyTest, Rule, Verdict } from './model.ts';
import { NAME, NAME_FIX } from './names.ts';
import { guestAddressOf } from './opaque.ts';
import { OverlapIndex } from './overlaps.ts';
import { parsePattern } from './pattern.ts';
import { type PolicyFile, policySchema } from './schema.ts';

const MAX_CREDENTIALS = 256;

type Path = readonly PropertyKey[];

/** Throws `invalid_policy` with the file, the line and the likely fix. */
export function parsePolicy(text: string, fileName: string): Policy {
  const source = new YamlSource(text, fileName, 'invalid_policy');
  if (source.isEmpty) fail(source, [], 'The policy is empty.', 'Write "version: 1", a name and rules.');
  const file = source.read(policySchema);
  const name = file.name ?? parsePath(fileName).name;
  if (!NAME.test(name)) fail(source, [], 'The policy needs a "name".', NAME_FIX);

  const credentials = compileCredentials(source, file);
  const rules = file.rules.map((rule, index) => compileRule(source, ['rules', index], rule, credentials));
  checkIds(source, file);
  checkConflicts(source, rules);
  checkOpaque(source, file, rules);
  return {
    name,
    hash: hash('sha256', text),
    text,
    credentials,
    rules: [...rules, ...credentials.flatMap((each) => tokenEndpoints(source, each))].toSorted(
      (a, b) => Number(a.label > b.label) - Number(a.label < b.label),
    ),
    opaque: [...file.passthrough, ...file.tcp],
    tests: file.tests.map((test, index) => compileTest(source, ['tests', index], test, credentials)),
  };
}

function compileCredentials(source: YamlSource, file: PolicyFile): Credential[] {
  const entries = Object.entries(file.credentials);
  if (entries.length > MAX_CREDENTIALS) {
    fail(source, ['credentials'], `There are more than ${MAX_CREDENTIALS} credentials.`, 'Split the policy.');
  }
  const secretByVariable = new Map<string, string>();
  return entries.map(([name, credential]) => {
    for (const variable of credential.env) {
      if ((secretByVariable.get(variable) ?? credential.secret) !== credential.secret) {
        fail(
          source,
          ['credentials', name, 'env'],
          `${variable} stands for two secrets.`,
          'Give each its own variable.',
        );
      }
      secretByVariable.set(variable, credential.secret);
    }
    const hosts = file.rules.flatMap(({ allow, credential: used }) =>
      allow && used === name ? allow.pattern.host : [],
    );
    const { secret, mint, certificate } = credential;
    const minted = mint ? ` ${hash('sha256', JSON.stringify([mint, certificate]))}` : '';
    return { name, ...credential, source: secret + minted, hosts: [...new Set(hosts)] };
  });
}

/** These need no rule of the author's, since nothing leaves. */
function tokenEndpoints(source: YamlSource, credential: Credential): Rule[] {
  const urls = credential.mint && minterFor(credential.mint).endpoint?.urls;
  return [...new Set(urls)].map((url) => ({
    verdict: 'allow',
    label: `the token endpoint of ${credential.name}`,
    line: source.lineOf(['credentials', credential.name, 'mint']),
    pattern: parsePattern(`POST ${url}`),
    credential: undefined,
    answers: credential,
    permits: [],
    reason: undefined,
  }));
}

function compileRule(source: YamlSource, at: Path, rule: PolicyFile['rules'][number], known: Credential[]): Rule {
  const { verdict, text, pattern } = verdictOf(source, at, rule);
  const credential = rule.credential === undefined ? undefined : lookUp(source, at, rule.credential, known);
  if (verdict === 'deny' && (credential || rule.permit.length > 0)) {
    fail(source, at, 'A deny rule sends and permits nothing.', 'Remove its "credential" and "permit".');
  }
  if (credential && pattern.scheme === 'http') {
    fail(source, at, 'A credential cannot be sent over http://, where others could read it.', 'Use https://.');
  }
  if (credential && pattern.methods?.includes('TRACE')) {
    fail(source, at, 'A credential cannot be sent with TRACE, which echoes it.', 'Remove TRACE from the rule.');
  }
  if (credential && rule.permit.includes('foreign-keys')) {
    fail(source, at, 'A rule cannot both add a credential and permit foreign keys.', 'Write two rules.');
  }
  const line = source.lineOf(at);
  return { verdict, label: rule.id ?? text, line, pattern, credential, permits: rule.permit, reason: rule.reason };
}

function compileTest(source: YamlSource, at: Path, test: PolicyFile['tests'][number], known: Credential[]): PolicyTest {
  if (test.credential) lookUp(source, at, test.credential, known);
  return { ...verdictOf(source, at, test), line: source.lineOf(at), credential: test.credential };
}

function verdictOf<Body>(
  source: YamlSource,
  at: Path,
  item: { allow?: Body; deny?: Body },
): Body & { verdict: Verdict } {
  if (item.allow && !item.deny) return { ...item.allow, verdict: 'allow' };
  if (item.deny && !item.allow) return { ...item.deny, verdict: 'deny' };
  return fail(source, at, 'Each item needs exactly one of "allow" and "deny".', 'Start each item with "- ".');
}

function lookUp(source: YamlSource, at: Path, name: string, known: readonly Credential[]): Credential {
  const found = known.find((credential) => credential.name === name);
  if (found) return found;
  const names = known.map((credential) => credential.name);
  const fix = names.length > 0 ? suggest(name, names) : 'Declare it under "credentials".';
  return fail(source, [...at, 'credential'], `The credential "${name}" is not declared.`, fix);
}

function checkIds(source: YamlSource, { rules }: PolicyFile): void {
  const seen = new Set<string>();
  for (const [index, { id }] of rules.entries()) {
    if (id === undefined) continue;
    if (seen.has(id)) fail(source, ['rules', index, 'id'], `Two rules have the id "${id}".`, 'Rename one.');
    seen.add(id);
  }
}

/** Order never matters, so nothing could choose between two credentials. */
function checkConflicts(source: YamlSource, rules: readonly Rule[]): void {
  const earlier = new OverlapIndex();
  for (const [index, rule] of rules.entries()) {
    if (!rule.credential) continue;
    const rival = earlier.find(rule.pattern, (other) => other.credential !== rule.credential);
    if (rival) {
      const message = `This rule and the one on line ${rival.line} can match one request with different credentials.`;
      fail(source, ['rules', index], message, 'Narrow the method, host or path of one.');
    }
    earlier.add(rule);
  }
}

/** A rule on traffic that is not read could not be enforced, and a secret stored on that host could not be scrubbed. */
function checkOpaque(source: YamlSource, { passthrough, tcp }: PolicyFile, rules: readonly Rule[]): void {
  for (const { host, port, label } of [...passthrough, ...tcp]) {
    const index = rules.findIndex(
      ({ pattern, credential }) => (pattern.port === port || credential) && hostsOverlap(pattern.host, host),
    );
    if (index === -1) continue;
    const what = rules[index]?.credential ? 'A credential cannot be sent to' : 'A rule cannot be enforced on';
    fail(source, ['rules', index], `${what} a host that passes unread (${label}).`, 'Remove one of the two.');
  }
  for (const [index, { host }] of tcp.entries()) {
    const twin = tcp.find((other) => other.host !== host && guestAddressOf(other.host) === guestAddressOf(host));
    if (twin)
      fail(
        source,
        ['tcp', index],
        `${host} and ${twin.host} would have one address in a guest.`,
        'Use another name for one.',
      );
  }
}

function fail(source: YamlSource, path: Path, message: string, fix: string): never {
  throw source.error({ path, message, fix });
}
