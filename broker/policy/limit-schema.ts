import { z } from 'zod';
import { invalidPolicy } from '../../core/errors.ts';
import { described, parsedBy, writtenAs } from '../../core/yaml-schema.ts';
import type { Limit } from './model.ts';

export const UNIT_MS = { second: 1000, minute: 60_000, hour: 3_600_000, day: 86_400_000, week: 604_800_000 };
const QUOTA =
  /^([1-9]\d{0,11}) ?(?:\/|per) ?([1-9]\d{0,3})? ?(s(?:ec|econd)?|m(?:in|inute)?|h(?:our)?|d(?:ay)?|w(?:eek)?)s?$/i;

type Quota = Pick<Limit, 'count' | 'periodMs'> & { readonly text: string };

const REQUESTS = { max: 999_999_999, unit: 'requests', examples: '60/minute, 500/12h or 1000/day' };
const TOKENS = { max: Infinity, unit: 'tokens', examples: '2000000/day or 500000/12h, in plain digits' };

const quota = quotaOf(REQUESTS);

export const limitKeys = {
  rate: described('Requests a period, refilled evenly, such as 60/minute.', quota.optional()),
  budget: described('Requests a period, refilled at its end, such as 1000/day.', quota.optional()),
};

export const tokensKey = {
  tokens: described("A model's tokens a period, refilled at its end, such as 2000000/day.", quotaOf(TOKENS).optional()),
};

/** The key leaves the count out, so that raising a budget does not refill it. */
export function limitsOf(
  spec: Partial<Record<Limit['kind'], Quota | undefined>>,
  owner: { key: string; label: string },
): Limit[] {
  return (['rate', 'budget', 'tokens'] as const).flatMap((kind) => {
    if (!spec[kind]) return [];
    const { count, periodMs, text } = spec[kind];
    const key = `${kind} ${periodMs} ${owner.key}`;
    const label = `the ${kind === 'tokens' ? 'token budget' : kind} of ${text} on ${owner.label}`;
    return { kind, count, periodMs, key, label };
  });
}

function quotaOf(counted: typeof REQUESTS): z.ZodType<Quota> {
  return writtenAs(z.string()).transform(parsedBy((value: unknown) => parseQuota(value, counted)));
}

function parseQuota(value: unknown, counted: typeof REQUESTS): Quota {
  const [text, count, multiple = 1, unit] = QUOTA.exec(typeof value === 'string' ? value.trim() : '') ?? [];
  const unitMs = Object.entries(UNIT_MS).find(([name]) => unit && name.startsWith(unit.toLowerCase()))?.[1];
  if (text && unitMs && Number(count) <= counted.max && !/\dms$|\/ ?ms$/i.test(text))
    return { count: Number(count), periodMs: Number(multiple) * unitMs, text };
  throw invalidPolicy(`A limit is a number of ${counted.unit} and a period.`, `Write it like ${counted.examples}.`);
}
