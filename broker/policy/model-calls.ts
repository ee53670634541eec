// The calls of model vendors whose replies report their usage, and the most that one can use.
import type { Target } from '../http/message.ts';
import { hostMatches } from '../net/host.ts';
import { Unreadable } from './fields.ts';

export const MODEL_HOSTS = ['api.anthropic.com', 'api.openai.com'];
/** Each of OpenAI's regions of data residency has a host of its own. */
const REGIONAL_HOSTS = '*.api.openai.com';

const GENERATING = /^\/v1\/(messages|chat\/completions|completions|responses|responses\/compact)$/;
const EMBEDDING = '/v1/embeddings';
const FREE = /^\/v1\/(messages\/count_tokens|responses\/input_tokens|responses\/resp_\w+\/cancel|moderations|files)$/;
const FREE_METHODS = ['GET', 'HEAD', 'DELETE'];

const OUTPUT_BOUNDS = ['max_tokens', 'max_completion_tokens', 'max_output_tokens'];
/** A call that states no bound is taken to write this much. */
const UNBOUNDED_OUTPUT_TOKENS = 32_768;
/** No model writes more, whatever a call asks for. */
const MAX_OUTPUT_TOKENS = 1_000_000;
const MAX_CHOICES = 128;
/** Vendors add a prompt of their own, such as the one that explains tools. */
const VENDOR_PROMPT_TOKENS = 1024;

export interface TokenCounts {
  readonly inputTokens: number;
  readonly outputTokens: number;
}

/** `host` may be a pattern. */
export function isModelHost(host: string): boolean {
  return MODEL_HOSTS.includes(host) || hostMatches(REGIONAL_HOSTS, host);
}

export function isModelCall({ method, host, path }: Target): boolean {
  return method === 'POST' && isModelHost(host) && (path === EMBEDDING || GENERATING.test(path));
}

/** Throws for a request that could use tokens which no reply reports, such as a batch or a WebSocket. */
export function requireCountable(target: Target): void {
  if (isModelCall(target) || FREE.test(target.path) || (FREE_METHODS.includes(target.method) && !target.isWebSocket))
    return;
  throw new Unreadable('be a call whose tokens can be counted, since its credential has a token budget');
}

/**
 * A token is at least one byte long, so the body's length bounds the input that it holds. `call` is the parsed body. If
 * that cannot be read, the worst is assumed.
 */
export function estimateTokens(
  { path }: Target,
  bodyBytes: number,
  call: Record<string, unknown> | undefined,
): TokenCounts {
  if (path === EMBEDDING) return { inputTokens: bodyBytes, outputTokens: 0 };
  const inputTokens = bodyBytes + VENDOR_PROMPT_TOKENS;
  if (!call) return { inputTokens, outputTokens: MAX_OUTPUT_TOKENS };
  const each = largest(call, OUTPUT_BOUNDS, MAX_OUTPUT_TOKENS) ?? UNBOUNDED_OUTPUT_TOKENS;
  const choices = largest(call, ['n', 'best_of'], MAX_CHOICES) || 1;
  // The older Completions API answers each prompt of a list.
  const prompts = Array.isArray(call.prompt) ? Math.max(1, call.prompt.length) : 1;
  return { inputTokens, outputTokens: Math.min(each * choices * prompts, MAX_OUTPUT_TOKENS * MAX_CHOICES) };
}

/** A vendor reads only the body's own field, so one in the query or in another spelling bounds nothing. */
function largest(call: Record<string, unknown>, names: readonly string[], ceiling: number): number | undefined {
  let found: number | undefined;
  for (const name of names) {
    const value = call[name] ?? undefined;
    if (value === undefined) continue;
    found = Math.max(
      found ?? 0,
      typeof value === 'number' && value >= 0 ? Math.min(Math.ceil(value), ceiling) : ceiling,
    );
  }
  return found;
}
