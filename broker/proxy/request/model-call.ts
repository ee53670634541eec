// Sets up the counting of a model call's tokens.
import type { Allowed } from '../../policy/decision.ts';
import { ifReadable, type Value } from '../../policy/fields.ts';
import { estimateTokens } from '../../policy/model-calls.ts';
import type { Request } from '../../policy/model.ts';
import { MAX_INSPECTED_BYTES } from '../bounds.ts';
import { ModelUsage } from '../reply/model-usage.ts';
import type { RequestBody } from './request-body.ts';

/** Only a call that has a budget needs its body read. */
export async function modelUsageOf(request: Request, { limits }: Allowed, body: RequestBody): Promise<ModelUsage> {
  const hasBudget = limits.some(({ kind }) => kind === 'tokens');
  if (hasBudget) await body.readPlain(MAX_INSPECTED_BYTES);
  const find = (name: string): readonly Value[] | undefined => {
    const found = ifReadable(() => body.contentsFor(request).find({ part: 'body', name }, undefined));
    // A vendor reads only the body's own field, so one in the query or in another spelling bounds nothing.
    return found && (found.isComplete ? found.values : []);
  };
  const bytes = (body.decoded ?? body.whole ?? '').length;
  return new ModelUsage(hasBudget ? estimateTokens(request, bytes, find) : undefined, find('model')?.[0]);
}
