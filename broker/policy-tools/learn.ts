// Drafts a policy from what a run did.
import { groupBy } from '../../core/group.ts';
import { printable } from '../../core/text.ts';
import type { AuditEntry } from '../audit/query/entry.ts';
import { withoutQuery } from '../http/url.ts';
import { hostsOverlap, requestLineOf } from '../net/host.ts';
import { writtenCredential } from '../policy/describe.ts';
import type { Policy, Rule } from '../policy/model.ts';
import { parsePolicy } from '../policy/parse.ts';
import { holdsUnder } from '../policy/taint.ts';
import { writtenRules } from './effective.ts';
import { generalise } from './generalise.ts';
import { type Logged, loggedOf } from './logged.ts';
import { type ObservedRequest, observedRequestsOf, writtenOf } from './observed-requests.ts';
import { toYaml } from './yaml-text.ts';

/** With these bounds, a guest cannot make a draft too large to load. */
const MAX_OBSERVED_REQUESTS = 1000;
const MAX_DRAFTED_CHARACTERS = 400_000;
const MAX_NOTES = 20;
const MAX_NOTE_CHARACTERS = 200;
const MAX_UNREAD = 256;

/**
 * Returns YAML that loads. `base` is the policy of the run: only it can say how a secret is sent, and under what
 * conditions.
 */
export function learn(entries: Iterable<AuditEntry>, base: Policy | undefined): string {
  const logged = distinctRequests(entries);
  const unread = logged.filter(({ unread, verdict }) => unread && verdict !== 'deny').slice(0, MAX_UNREAD);
  const isUnread = (host: string): boolean => unread.some(({ target }) => hostsOverlap(target.host, host));
  const notes = new Set<string>();
  const observe = (each: Logged): ObservedRequest[] => {
    const { target, entry } = each;
    const found = isUnread(target.host) ? undefined : observedRequestsOf(each, base);
    const request = [requestLineOf(target), ...(entry.operations ?? [])].join(' ');
    if (!found && !base && target.scheme === 'postgres' && entry.secret)
      notes.add(`Left out, since only the run's policy file says how to log in: ${request}`);
    else if (!found) notes.add(`Left out, since no narrow rule fits: ${request}`);
    else if (entry.secret && found.length > 0 && found.every(({ keeps }) => keeps.credential === undefined))
      notes.add(`The secret ${entry.secret} went to ${target.host}. To keep that, give learn the run's policy file.`);
    return found ?? [];
  };
  // A wildcard could lead round an ask rule or a taint, of which the draft keeps only what the run met.
  const asks = base?.rules.filter(({ verdict, taints }) => verdict === 'ask' || taints.length > 0) ?? [];
  const isOpen = ({ url }: ObservedRequest): boolean =>
    !asks.some(({ pattern }) => hostsOverlap(pattern.host, hostOf(url)));
  const draft = (wasRefused: boolean): Rule['written'][] => {
    const requests = logged.filter((each) => !each.unread && (each.verdict === 'deny') === wasRefused);
    const observedRequests = generalise(requests.flatMap(observe), isOpen);
    const kept = bounded(observedRequests);
    if (kept.cut > 0) notes.add(`Left out, since the draft is full: ${kept.cut} more.`);
    return merge(kept.observedRequests);
  };
  const [passed, refused] = [draft(false), draft(true)];
  const taints = [...passed, ...refused].flatMap(({ taint }) => (taint ?? []) as string | string[]);
  const denials = writtenRules(
    base?.rules.filter(
      (rule) => (rule.verdict === 'deny' || rule.whenTainted.length > 0) && holdsUnder(rule, taints),
    ) ?? [],
  ).map(({ credential: _repeated, ...rule }) => rule);
  const used = base?.credentials.filter(({ name }) => passed.some(({ credential }) => credential === name)) ?? [];
  const hosts = (kind: string): string[] =>
    unread.filter((each) => each.unread === kind).map(({ target }) => `${target.host}:${target.port}`);
  const settings = {
    credentials: Object.fromEntries(used.map((each) => [each.name, writtenCredential(each)])),
    passthrough: hosts('tls'),
    tcp: hosts('tcp'),
  };
  const text = [
    '# A draft from the audit log. The guest chose these requests: read each rule before you use it.',
    ...comments([...notes]),
    toYaml({
      version: 1,
      name: `${base?.name.slice(0, 58) ?? 'learned'}-draft`,
      ...Object.fromEntries(Object.entries(settings).filter(([, value]) => Object.keys(value).length > 0)),
    }),
    'rules:',
    ...section('These passed in the run.', passed),
    ...section('These were REFUSED in the run, as no rule allowed them. Keep only those that you want.', refused),
    ...section("The policy's own denials, and what keeps a push from deleting.", [
      ...denials,
      ...noDeletions([...passed, ...refused]),
    ]),
  ].join('\n');
  parsePolicy(text, 'the draft');
  return text;
}

/** What a rule or a person refused stays refused, and a token endpoint is the broker's to answer. */
function isWanted({ verdict, entry }: Logged): boolean {
  if (verdict === 'deny') return entry.error === 'no_matching_rule';
  return entry.verdict === 'allow' && !entry.rule?.startsWith('the token endpoint of ');
}

function distinctRequests(entries: Iterable<AuditEntry>): Logged[] {
  const firsts = new Map<string, Logged>();
  for (const entry of entries) {
    const logged = loggedOf(entry);
    if (!logged || !isWanted(logged)) continue;
    const key = JSON.stringify({ ...logged, entry: entry.secret });
    if (!firsts.has(key)) firsts.set(key, logged);
  }
  return [...firsts.values()];
}

function hostOf(url: string): string {
  return url.split('/')[2]?.replace(/:\d+$/, '') ?? '';
}

function bounded(observedRequests: readonly ObservedRequest[]): { observedRequests: ObservedRequest[]; cut: number } {
  const all = [...groupBy(observedRequests, (each) => JSON.stringify(each))];
  let size = 0;
  const kept = all.filter(([text], at) => at < MAX_OBSERVED_REQUESTS && (size += text.length) < MAX_DRAFTED_CHARACTERS);
  return { observedRequests: kept.map(([, [first]]) => first), cut: all.length - kept.length };
}

/** Operations are joined first and then methods, so that no method gains an operation that only another had. */
function merge(observedRequests: readonly ObservedRequest[]): Rule['written'][] {
  const byMethod = groupBy(observedRequests, (each) => JSON.stringify({ ...each, operation: each.operation?.key }));
  const lists = [...byMethod.values()].map((group) => ({
    first: group[0],
    items: group.flatMap(({ operation }) => operation?.item ?? []).sort(),
  }));
  const rules = groupBy(lists, ({ first, items }) => JSON.stringify(writtenOf(first, [], items)));
  return [...rules.values()]
    .sort((a, b) => a[0].first.url.localeCompare(b[0].first.url, 'en'))
    .map((group) => writtenOf(group[0].first, group.flatMap(({ first }) => first.method ?? []).sort(), group[0].items));
}

/** To allow a push is to allow deleting its ref, which the run may not have done. */
function noDeletions(rules: readonly Rule['written'][]): Rule['written'][] {
  const byRepository = groupBy(rules, (rule) => withoutQuery(String(rule.allow ?? rule.ask)));
  return [...byRepository].flatMap(([deny, group]) => {
    const items = new Set(group.flatMap(({ git }) => (git ?? []) as string[]));
    const git = [...items].map((item) => item.replace(/^push /, 'delete ')).filter((item) => !items.has(item));
    return git.length > 0 ? { deny, git } : [];
  });
}

function section(title: string, rules: readonly Rule['written'][]): string[] {
  return rules.length === 0 ? [] : [`# ${title}`, ...toYaml(rules).split('\n')].map((line) => `  ${line}`);
}

function comments(notes: readonly string[]): string[] {
  const more = notes.length > MAX_NOTES ? [`And ${notes.length - MAX_NOTES} more such notes.`] : [];
  return [...notes.slice(0, MAX_NOTES), ...more].map((note) => `# ${printable(note.slice(0, MAX_NOTE_CHARACTERS))}`);
}
