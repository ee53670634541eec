// The most tokens that a model call can use, as far as its body tells.
import { isMapping } from '../../core/yaml-schema.ts';
import type { Target } from '../http/message.ts';
import { EMBEDDING } from './model-calls.ts';

const OUTPUT_BOUNDS = ['max_tokens', 'max_completion_tokens', 'max_output_tokens'];
/** A call that states no bound stops at its model's own, which is at most this. */
const UNBOUNDED_OUTPUT_TOKENS = 128_000;
/** No model writes more, whatever a call asks for. */
const MAX_OUTPUT_TOKENS = 1_000_000;
const MAX_CHOICES = 128;
/** Vendors add a prompt of their own, such as the one that explains tools. */
const VENDOR_PROMPT_TOKENS = 1024;
/** Input that is not in the body can fill the largest context window. */
const CONTEXT_TOKENS = 1_050_000;

/** The caller runs these tools, so their results come in a later call's body. Any other type is taken for hosted. */
const CALLERS_TOOL =
  /^(function|custom|namespace|apply_patch|(local_)?shell|computer|(bash|browser_toolset|computer|memory|text_editor|wait)_\w+|tool_search\w*)$/;
const HOSTED_TOOL_KEYS = ['mcp_servers', 'web_search_options'];
/** A tool's schema, and the arguments of an earlier use of it, can hold any keys, which mean nothing to the vendor. */
const FREE_FORM_KEYS = ['parameters', 'input_schema', 'input_examples', 'input'];

type Call = Record<string, unknown>;

export interface TokenCounts {
  readonly inputTokens: number;
  readonly outputTokens: number;
}

export interface Estimate extends TokenCounts {
  /** A hosted tool adds input while the call runs, so a count from the reply's start is not all of it. */
  readonly hasHostedTools: boolean;
}

/**
 * A token is at least one byte long, so the body's length bounds the input that it holds. `call` is the parsed body. If
 * that cannot be read, the worst is assumed. `tokensOfResponse` gives the size of an earlier response, if that is known.
 */
export function estimateTokens(
  { path }: Target,
  bodyBytes: number,
  call: Call | undefined,
  tokensOfResponse: (id: string) => number | undefined,
): Estimate {
  if (path === EMBEDDING) return { inputTokens: bodyBytes, outputTokens: 0, hasHostedTools: false };
  const hasHostedTools = !call || usesHostedTools(call);
  const outside = hasHostedTools ? CONTEXT_TOKENS : storedTokens(call, tokensOfResponse);
  const outputTokens = call ? outputBound(call) : MAX_OUTPUT_TOKENS;
  return { inputTokens: bodyBytes + VENDOR_PROMPT_TOKENS + outside, outputTokens, hasHostedTools };
}

function outputBound(call: Call): number {
  const each = largest(call, OUTPUT_BOUNDS, MAX_OUTPUT_TOKENS) ?? UNBOUNDED_OUTPUT_TOKENS;
  const choices = largest(call, ['n', 'best_of'], MAX_CHOICES) || 1;
  // The older Completions API answers each prompt of a list.
  const prompts = Array.isArray(call.prompt) ? Math.max(1, call.prompt.length) : 1;
  return Math.min(each * choices * prompts, MAX_OUTPUT_TOKENS * MAX_CHOICES);
}

/** A vendor reads only the body's own field, so one in the query or in another spelling bounds nothing. */
function largest(call: Call, names: readonly string[], ceiling: number): number | undefined {
  const stated = names.map((name) => call[name] ?? undefined).filter((value) => value !== undefined);
  const bounds = stated.map((value) => (typeof value === 'number' && value >= 0 ? Math.ceil(value) : ceiling));
  return bounds.length > 0 ? Math.min(Math.max(...bounds), ceiling) : undefined;
}

/** OpenAI's search models and stored prompts bring tools that the call does not list. */
function usesHostedTools(call: Call): boolean {
  const isSearchModel = typeof call.model === 'string' && call.model.includes('search');
  if (isSearchModel || isMapping(call.prompt) || HOSTED_TOOL_KEYS.some((key) => call[key])) return true;
  return hasHostedTool(call.tools, true) || hasHostedTool([call.input, call.messages], false);
}

/** Tools can be grouped, and can be added among the messages. `isTool` says whether `node` stands where a tool does. */
function hasHostedTool(node: unknown, isTool: boolean): boolean {
  if (Array.isArray(node)) return node.some((item) => hasHostedTool(item, isTool));
  if (!isMapping(node)) return false;
  if (isTool && !isCallersTool(node)) return true;
  return ownEntries(node).some(([key, value]) => hasHostedTool(value, key === 'tools' || key === 'definition'));
}

function isCallersTool({ type, environment }: Call): boolean {
  const isLocal = !isMapping(environment) || environment.type === 'local';
  return isLocal && (typeof type !== 'string' || CALLERS_TOOL.test(type));
}

/** Bounds the input that the vendor has stored, or fetches, before the model starts. */
function storedTokens(call: Call, tokensOfResponse: (id: string) => number | undefined): number {
  const { conversation, previous_response_id: previous, input, messages } = call;
  if (conversation || [input].flat().some(isStoredItem) || namesFile([input, messages])) return CONTEXT_TOKENS;
  return typeof previous === 'string' ? (tokensOfResponse(previous) ?? CONTEXT_TOKENS) : 0;
}

/** An item of OpenAI's Responses API can be given by its id alone. */
function isStoredItem(item: unknown): boolean {
  if (!isMapping(item) || !item.id || item.role) return false;
  return (item.type ?? 'item_reference') === 'item_reference' || (item.type === 'reasoning' && !item.encrypted_content);
}

function namesFile(node: unknown): boolean {
  if (Array.isArray(node)) return node.some(namesFile);
  if (!isMapping(node)) return false;
  return ownEntries(node).some(([key, value]) => {
    if (typeof value !== 'string') return namesFile(value);
    return key === 'file_id' || ((key === 'url' || key.endsWith('_url')) && !value.startsWith('data:'));
  });
}

function ownEntries(node: Call): [string, unknown][] {
  return Object.entries(node).filter(([key]) => !FREE_FORM_KEYS.includes(key));
}
