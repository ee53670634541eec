// Sets up the counting of a model call's tokens.
import { applyEdits, modify } from 'jsonc-parser';
import { isMapping } from '../../../core/yaml-schema.ts';
import { type RequestHead, without } from '../../http/message.ts';
import type { Allowed } from '../../policy/decision.ts';
import { ifReadable } from '../../policy/fields.ts';
import { streamsWithoutUsage } from '../../policy/model-calls.ts';
import type { Request } from '../../policy/model.ts';
import { estimateTokens } from '../../policy/token-estimate.ts';
import { MAX_INSPECTED_BYTES } from '../bounds.ts';
import { ModelUsage, tokensOfResponse } from '../reply/model-usage.ts';
import type { RequestBody } from './request-body.ts';

/** Only a call that has a budget needs its body read. The model presets' rules read it anyway. */
export async function modelUsageOf(request: Request, decision: Allowed, body: RequestBody): Promise<ModelUsage> {
  const hasBudget = decision.limits.some(({ kind }) => kind === 'tokens');
  if (hasBudget) await body.readPlain(MAX_INSPECTED_BYTES);
  const json = ifReadable(() => body.contentsFor(request).document().json);
  const call = isMapping(json) ? json : undefined;
  const bytes = (body.decoded ?? body.whole ?? '').length;
  return new ModelUsage({
    estimate: hasBudget ? estimateTokens(request, bytes, call, tokensOfResponse) : undefined,
    model: call?.model,
    isAskedByBroker: decision.credential !== undefined && streamsWithoutUsage(request, call),
  });
}

/** The text is edited in place, since parsing and writing it again would round a long `seed`. */
export function askForUsage(head: RequestHead, { decoded, whole = '' }: RequestBody): RequestHead {
  const text = decoded ?? whole;
  const { stream_options: options } = JSON.parse(text) as Record<string, unknown>;
  const edits = isMapping(options)
    ? modify(text, ['stream_options', 'include_usage'], true, {})
    : modify(text, ['stream_options'], { include_usage: true }, {});
  return { ...head, headers: without(head.headers, 'content-encoding'), body: applyEdits(text, edits) };
}
