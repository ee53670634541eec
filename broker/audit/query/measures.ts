// What a summary counts, and by what. A scan and the roll-ups share these definitions, and so their answers.
import { FAILED } from './result.ts';

const FAILS = `verdict = 'allow' and result in (${FAILED.map((result) => `'${result}'`).join()})`;
const WRITES = "is_write = 1 and verdict = 'allow'";
const HAS_TOKENS = 'coalesce(input_tokens, output_tokens) is not null';
/** One entry may stand for many refusals. */
const WEIGHT = 'coalesce(refusals, 1)';

/** Each has the function that combines its values, and its value for one entry. */
export const MEASURES = {
  requests: ['total', WEIGHT],
  allowed: ['total', "verdict = 'allow'"],
  denied: ['total', `(verdict = 'deny') * ${WEIGHT}`],
  failed: ['total', FAILS],
  writes: ['total', `${WRITES} and not (${FAILS})`],
  unknownWrites: ['total', `${WRITES} and result in ('unknown', 'pending')`],
  failedWrites: ['total', `is_write = 1 and ${FAILS}`],
  findings: ['total', 'is_finding'],
  unseen: ['total', 'is_unseen'],
  bytesSent: ['total', 'sent'],
  bytesReceived: ['total', 'received'],
  calls: ['total', HAS_TOKENS],
  inputTokens: ['total', 'input_tokens'],
  outputTokens: ['total', 'output_tokens'],
  first: ['min', 'time'],
  last: ['max', 'time'],
} as const;
export type Measure = keyof typeof MEASURES;

export const EVERY_MEASURE = Object.keys(MEASURES) as Measure[];
export const TALLY_MEASURES: readonly Measure[] = ['requests', 'denied', 'failed', 'last'];
export const TOKEN_MEASURES: readonly Measure[] = ['calls', 'inputTokens', 'outputTokens'];

/** `name` is what an entry is counted under, or null if it is not counted there. */
export const DIMENSIONS = {
  by_tenant: { name: 'tenant', measures: EVERY_MEASURE },
  by_host: { name: 'host', measures: TALLY_MEASURES },
  by_secret: { name: "iif(result != 'unsent' and kind != 'admin', secret, null)", measures: TALLY_MEASURES },
  by_sandbox: { name: 'sandbox', measures: [...TALLY_MEASURES, ...TOKEN_MEASURES] },
  by_write: { name: `iif(${WRITES}, coalesce(what, host), null)`, measures: TALLY_MEASURES },
  by_denial: {
    name: `iif(verdict = 'deny' and ${WEIGHT} > 0, coalesce(error || ': ', '') || coalesce(what, host), null)`,
    measures: TALLY_MEASURES,
  },
  by_subject: { name: `iif(${HAS_TOKENS}, subject, null)`, measures: TOKEN_MEASURES },
  by_model: { name: `iif(${HAS_TOKENS}, coalesce(model, 'unknown'), null)`, measures: TOKEN_MEASURES },
} as const;
export type Dimension = keyof typeof DIMENSIONS;

/** Gives the columns that count a group of entries. */
export function measured(measures: readonly Measure[]): string {
  return measures.map((name) => `${MEASURES[name][0]}(${MEASURES[name][1]}) ${name}`).join();
}

/** Gives the columns that combine rows which have been counted already. */
export function combined(measures: readonly Measure[]): string {
  return measures.map((name) => `${MEASURES[name][0]}(${name}) ${name}`).join();
}
