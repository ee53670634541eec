// Counts requests from the audit log's files, which have each of them exactly once and outlast any crash.
import { createReadStream, statSync } from 'node:fs';
import { MIB } from '../../core/units.ts';

/** A longer backlog is counted in several steps. */
const STEP_BYTES = 16 * MIB;

/** This finds a request's day, and the three fields that say whose it is. Parsing whole records would cost far more. */
const REQUEST =
  /^\{"v":1,"seq":\d+,"prev":"[^"]*","time":"([\d-]{10})[^"]*"((?:,"(?:tenant|sandbox|vmm)":(?:"[\w .-]*"|null)){3})(?:,"subject":"(?:[^"\\\n]|\\.)*")?,"type":"(?:start|refusal)"/gm;

export interface Tally {
  readonly day: string;
  readonly tenant: string;
  readonly sandbox: string;
  requests: number;
}

/** Counts the requests in some of the whole lines after `from`, and says where they end. */
export async function tallyRequests(file: string, from: number): Promise<{ tallies: Tally[]; end: number }> {
  const tallies = new Map<string, Tally>();
  const size = Math.min(statSync(file, { throwIfNoEntry: false })?.size ?? 0, from + STEP_BYTES);
  if (size <= from) return { tallies: [], end: from };
  let [end, torn] = [from, ''];
  for await (const chunk of createReadStream(file, { start: from, end: size - 1, encoding: 'latin1' })) {
    const text = torn + String(chunk);
    const whole = text.lastIndexOf('\n') + 1;
    for (const [, day, attribution] of text.slice(0, whole).matchAll(REQUEST)) {
      const key = `"day":"${day}"${attribution}`;
      const tally = tallies.get(key) ?? { ...(JSON.parse(`{${key}}`) as Tally), requests: 0 };
      tallies.set(key, tally);
      tally.requests++;
    }
    end += whole;
    torn = text.slice(whole);
  }
  // A line without a tenant or a sandbox has nobody to count for.
  return { tallies: [...tallies.values()].filter(({ tenant, sandbox }) => tenant && sandbox), end };
}
