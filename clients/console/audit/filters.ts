// The audit page's filters. They use the API's names, except `range`, which is relative to now.
import { FAILED, NOT_FAILED } from '../../../broker/audit/query/result.ts';
import { withParams, type Params } from '../lib/place.ts';

const HOUR_MS = 3_600_000;

export const RANGES: Readonly<Record<string, { label: string; ms?: number }>> = {
  '15m': { label: 'Last 15 minutes', ms: HOUR_MS / 4 },
  '1h': { label: 'Last hour', ms: HOUR_MS },
  '24h': { label: 'Last 24 hours', ms: 24 * HOUR_MS },
  '7d': { label: 'Last 7 days', ms: 7 * 24 * HOUR_MS },
  '30d': { label: 'Last 30 days', ms: 30 * 24 * HOUR_MS },
  all: { label: 'All time' },
};

export const CHANGES: Params = { writes: 'true', verdict: 'allow', results: NOT_FAILED.join() };

/** A question button sets these filters, and keeps the sandbox, subject, host, secret and period. */
const ASKED = ['verdict', 'results', 'writes', 'findings', 'unseen', 'kinds'];
const SCOPE = ['sandbox', 'descendants', 'subject', 'secret', 'shared', 'host', 'since', 'until'];

export const QUESTIONS: Readonly<Record<string, Params>> = {
  'All traffic': {},
  'What changed?': CHANGES,
  'What failed?': { verdict: 'allow', results: FAILED.join() },
  'What was refused?': { verdict: 'deny' },
  'What was not inspected?': { unseen: 'true' },
  'What was flagged?': { findings: 'true' },
  'What was looked up?': { kinds: 'dns' },
  'Who did what?': { kinds: 'lifecycle,admin' },
};

/** The page with some filters changed, back at its newest entries. */
export function auditLink(params: Params, changes: Params = {}): string {
  return withParams('/audit', { ...params, before: undefined, entry: undefined, ...changes });
}

/** Links to all entries of a sandbox and its branches. */
export function taskLink(sandbox: string, question: Params = {}): string {
  return auditLink({ sandbox, descendants: 'true', range: 'all' }, question);
}

export function questionLink(params: Params, question: Params): string {
  return auditLink(params, pick(question, ASKED));
}

export function isAsked(params: Params, question: Params): boolean {
  return ASKED.every((name) => params[name] === question[name]);
}

export function isFiltered(params: Params): boolean {
  return [...ASKED, ...SCOPE].some((name) => params[name]);
}

/** Undefined when `since` or `until` fixes the time. */
export function rangeOf({ range = '', since, until }: Params): string | undefined {
  if (since || until) return undefined;
  return Object.hasOwn(RANGES, range) ? range : '24h';
}

/** The filters as the API takes them, at the time `nowMs`. */
export function apiFilters(params: Params, nowMs: number): Params {
  const spanMs = RANGES[rangeOf(params) ?? 'all']?.ms;
  return { ...pick(params, [...ASKED, ...SCOPE]), ...(spanMs && { since: new Date(nowMs - spanMs).toISOString() }) };
}

function pick(params: Params, names: readonly string[]): Params {
  return Object.fromEntries(names.map((name) => [name, params[name]]));
}
