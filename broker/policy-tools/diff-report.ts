// A diff as lines of text or of Markdown.
import { groupBy } from '../../core/group.ts';
import { printable } from '../../core/text.ts';
import type { Cause, Change, ChangeKind } from './diff.ts';
import type { PolicyOutcome } from './outcome.ts';
import { toYamlLine } from './yaml-text.ts';

const MAX_SCOPES = 6;
const AND = new Intl.ListFormat('en-GB');

const HEADINGS: Readonly<Record<ChangeKind, string>> = {
  secret_sent: 'A secret reaches new places',
  opened: 'Becomes reachable',
  unread_opened: 'Becomes reachable, unread',
  no_longer_asks: 'No longer needs approval',
  taint_dropped: 'No longer taints',
  unconfirmed: 'May matter: no example was found, and no proof that there is none',
  permits: 'Permits change',
  limits: 'Limits change',
  logging: 'What the audit log says changes',
  taint_added: 'Now taints',
  now_asks: 'Now needs approval',
  closed: 'Stops being reachable',
  unread_closed: 'No longer passes unread',
  secret_withheld: 'A secret is no longer sent',
  environment: "The guest's variables change",
  layers: 'Layers change',
};

export interface Diff {
  readonly changes: readonly Change[];
  /** The lines of `useChangesOf`. */
  readonly uses?: readonly string[];
  /** Lists each rule of a preset, which are otherwise summed up. */
  readonly isFull?: boolean | undefined;
}

export function diffAsText(diff: Diff): string[] {
  return sections(diff, (heading, entries) => [heading, ...entries.flatMap(indented), '']);
}

/** Policy text stands only in fenced blocks, where no markup, link or mention is live. */
export function diffAsMarkdown(diff: Diff): string[] {
  return sections(diff, (heading, entries) => {
    // No line can close the fence, since none starts with a backtick or holds a line break.
    const blocks = entries.flatMap((lines) => ['', '```diff', ...lines, '```']);
    return [`### ${heading}`, ...blocks, ''];
  });
}

function sections(
  { changes, uses = [], isFull }: Diff,
  render: (heading: string, entries: string[][]) => string[],
): string[] {
  const lead = uses.length > 0 && changes.length > 0 ? render('Presets, as written', [uses.map(printable)]) : [];
  const effects = Object.entries(HEADINGS).flatMap(([kind, heading]) => {
    const own = changes.filter(({ kinds }) => kinds[0] === kind);
    const groups = groupBy(own, (change) => (isFull ? change : (presetOf(change) ?? change)));
    const entries = [...groups.values()].map((group) => (group.length > 1 ? summaryOf(group) : linesOf(group[0])));
    const shown = entries.map((lines) => lines.map(printable));
    return shown.length > 0 ? render(heading, shown) : [];
  });
  return [...lead, ...effects].slice(0, -1);
}

/** Returns the preset that all of a change's causes come from. */
function presetOf({ causes }: Change): string | undefined {
  return causes.every(({ from }) => from === causes[0]?.from) ? causes[0]?.from : undefined;
}

/** Names every origin and every outcome, since a reviewer must see where each secret goes. */
function summaryOf(group: readonly [Change, ...Change[]]): string[] {
  const causes = group.flatMap((change) => change.causes);
  const sign = causes.every(({ side }) => side === 'old') ? '-' : '+';
  const places = causes.flatMap(({ scopes = [] }) => scopes).map(placeOf);
  const byOrigin = groupBy(places, ({ url }) => url.split('/', 3).join('/'));
  const concerns = [...byOrigin.values()].map((each) => {
    const methods = new Set(each.map(({ method }) => method));
    return `${[...methods].sort().join()} ${commonStart(each.map(({ url }) => url))}`;
  });
  const tainted = new Set(group.flatMap(({ example }) => example?.whenTainted?.join(', ') ?? []));
  const outcomes = (side: 'before' | 'after'): string[] => [
    ...new Set(group.flatMap((change) => (change[side] ? describe(change[side]) : []))),
  ];
  return [
    `${sign} ${causes.length} rules from ${presetOf(group[0])}  # --full lists them`,
    ...factLines('concerns', concerns),
    ...factLines('tainted', [...tainted]),
    ...factLines('before', outcomes('before')),
    ...factLines('after', outcomes('after')),
  ];
}

function placeOf(scope: string): { method: string; url: string } {
  const [, method = '*', url = ''] = /^(?:(\S+) )?((?:https?|postgres):\S+)/.exec(scope) ?? [];
  return { method, url };
}

function commonStart(urls: readonly string[]): string {
  const sorted = urls.toSorted();
  const [first = '', last = ''] = [sorted[0], sorted.at(-1)];
  let length = 0;
  while (length < first.length && first[length] === last[length]) length++;
  return first === last ? first : `${first.slice(0, length)}…`;
}

function factLines(label: string, facts: readonly (string | undefined)[]): string[] {
  return facts.flatMap((fact, at) => (fact === undefined ? [] : `  ${(at === 0 ? label : '').padEnd(9)}${fact}`));
}

function indented(lines: readonly string[]): string[] {
  return ['', ...lines.map((line) => `  ${line}`)];
}

function linesOf({ causes, example, before, after }: Change): string[] {
  const scopes = [...new Set(causes.flatMap((cause) => cause.scopes ?? []))];
  const more = scopes.length > MAX_SCOPES ? [`and ${scopes.length - MAX_SCOPES} more`] : [];
  const shown = scopes.length > 1 || !example ? [...scopes.slice(0, MAX_SCOPES), ...more] : [];
  const { text, ...contents } = example ?? {};
  return [
    ...causes.map(causeLine),
    ...factLines('concerns', shown),
    ...factLines('example', [example?.websocket ? `${text} (WebSocket)` : text]),
    ...factLines('tainted', [example?.whenTainted?.join(', ')]),
    ...factLines('headers', 'headers' in contents ? [toYamlLine(contents.headers)] : []),
    ...factLines('body', [example?.body?.trimEnd()]),
    ...factLines('before', [before && describe(before)]),
    ...factLines('after', [after && describe(after)]),
  ];
}

function causeLine({ side, written, line, from }: Cause): string {
  const where = line === undefined ? '' : `  # line ${line}${from === undefined ? '' : `, from ${from}`}`;
  return `${side === 'old' ? '-' : '+'} ${toYamlLine(written)}${where}`;
}

function describe(outcome: PolicyOutcome): string {
  const { verdict, sends, mintedAt, isAnswered, permits, limits = [], taints, effect, record } = outcome;
  const parts = [
    verdict,
    isAnswered && 'answered by the broker',
    sends && `with ${toYamlLine(sends)}`,
    mintedAt && `whose secret goes to ${mintedAt}`,
    permits && `permitting ${AND.format(permits)}`,
    ...limits,
    taints && `tainting ${AND.format(taints)}`,
    effect && `as a ${effect}`,
    record && `recording ${AND.format(record)}`,
  ];
  return parts.filter(Boolean).join(', ');
}
