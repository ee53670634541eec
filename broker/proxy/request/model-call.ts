// Sets up the counting of a model call's tokens.
import { isMapping } from '../../../core/yaml-schema.ts';
import type { Allowed } from '../../policy/decision.ts';
import { ifReadable } from '../../policy/fields.ts';
import { estimateTokens } from '../../policy/model-calls.ts';
import type { Request } from '../../policy/model.ts';
import { MAX_INSPECTED_BYTES } from '../bounds.ts';
import { ModelUsage } from '../reply/model-usage.ts';
import type { RequestBody } from './request-body.ts';

/** Only a call that has a budget needs its body read. */
export async function modelUsageOf(request: Request, { limits }: Allowed, body: RequestBody): Promise<ModelUsage> {
  const hasBudget = limits.some(({ kind }) => kind === 'tokens');
  if (hasBudget) await body.readPlain(MAX_INSPECTED_BYTES);
  const json = ifReadable(() => body.contentsFor(request).document().json);
  const call = isMapping(json) ? json : undefined;
  const bytes = (body.decoded ?? body.whole ?? '').length;
  return new ModelUsage(hasBudget ? estimateTokens(request, bytes, call) : undefined, call?.model);
}
