// Reads the tokens that a model call used, from a copy of the reply that has already gone to the guest.
import { createParser, type EventSourceParser } from 'eventsource-parser';
import { LRUCache } from 'lru-cache';
import { parseJson } from '../../../core/text.ts';
import { isMapping } from '../../../core/yaml-schema.ts';
import type { Outcome } from '../../audit/record.ts';
import { type Header, isEventStream } from '../../http/message.ts';
import type { Estimate, TokenCounts } from '../../policy/token-estimate.ts';
import { MAX_MESSAGE_BYTES } from '../bounds.ts';
import type { Rewrite } from './rewrite.ts';

const MODEL_NAME = /^[\w.:/@-]{1,128}$/;
/** Only an event that may report usage is parsed. Within a string its quotes would be escaped. */
const HAS_USAGE = /"usage"\s*:\s*\{/;
/** Anthropic counts cached tokens apart from the rest of the input, and OpenAI within it. */
const INPUT_FIELDS = ['input_tokens', 'prompt_tokens', 'cache_creation_input_tokens', 'cache_read_input_tokens'];
const OUTPUT_FIELDS = ['output_tokens', 'completion_tokens'];
const MAX_COUNT = 1e9;
const RESPONSE_ID = /^resp_\w{1,128}$/;

/** A later call can name one of OpenAI's responses, and then has all of its tokens as input. */
const responseTokens = new LRUCache<string, number>({ max: 10_000 });

type Usage = Pick<Outcome, 'model' | 'inputTokens' | 'outputTokens' | 'tokensEstimated'>;

interface ModelCall {
  readonly estimate: Estimate | undefined;
  readonly model: unknown;
  /** The broker asks the stream for its usage, which the client did not. */
  readonly isAskedByBroker: boolean;
}

export function tokensOfResponse(id: string): number | undefined {
  return responseTokens.get(id);
}

export class ModelUsage {
  /** What was reserved, if the call has a budget. */
  readonly estimate: Estimate | undefined;
  /** Is set if the broker asks for the usage. That comes in an event without choices, on which a client could fail. */
  readonly hideUsage: Rewrite | undefined;
  #model: string | undefined;
  /** The counts so far. A stream's later events repeat and raise them. */
  #reported: Record<string, unknown> | undefined;
  #isFinal = false;
  #isFree = true;
  #events = 0;
  #stream: EventSourceParser | undefined;
  #chunks: Buffer[] | undefined;
  #bytes = 0;

  constructor({ estimate, model, isAskedByBroker }: ModelCall) {
    this.estimate = estimate;
    this.hideUsage = isAskedByBroker ? (data) => this.#takeUsage(data) : undefined;
    this.#noteModel(model);
  }

  /** Until this is called, and after `unsent`, the call has used nothing. */
  sending(): void {
    this.#isFree = false;
  }

  unsent(): void {
    this.#isFree = true;
  }

  begin(status: number, headers: readonly Header[]): void {
    // Vendors bill no call that they answer with an error.
    if (status >= 400) this.#isFree = true;
    else if (!isEventStream(headers)) this.#chunks = [];
    else {
      this.#stream = createParser({
        maxBufferSize: MAX_MESSAGE_BYTES,
        onEvent: ({ data }) => {
          if (this.#events++ === 0 || HAS_USAGE.test(data)) this.#read(data);
        },
        onError: ({ type }) => {
          if (type === 'max-buffer-size-exceeded') this.#stream = undefined;
        },
      });
    }
  }

  /** All that is read is ASCII, so a character that two chunks split does no harm. */
  push(chunk: Buffer): void {
    this.#stream?.feed(chunk.toString('latin1'));
    if ((this.#bytes += chunk.length) > MAX_MESSAGE_BYTES) this.#chunks = undefined;
    this.#chunks?.push(chunk);
  }

  end(): void {
    if (this.#chunks) this.#read(Buffer.concat(this.#chunks).toString('latin1'));
  }

  /** The estimate stands for what was not reported. Each event of a stream holds at least one token. */
  get figures(): Usage {
    const model = this.#model;
    if (this.#isFree) return { model, inputTokens: 0, outputTokens: 0 };
    const reported = this.#reported && countsOf(this.#reported);
    if (reported && this.#isFinal)
      return { model, inputTokens: reported.inputTokens, outputTokens: reported.outputTokens };
    const { estimate } = this;
    const outputTokens = estimate ? Math.max(estimate.outputTokens, this.#events) : reported?.outputTokens;
    const known = reported?.inputTokens ?? estimate?.inputTokens;
    const inputTokens = estimate?.hasHostedTools ? Math.max(estimate.inputTokens, known ?? 0) : known;
    return { model, inputTokens, outputTokens, tokensEstimated: true };
  }

  get total(): number {
    const { inputTokens = 0, outputTokens = 0 } = this.figures;
    return inputTokens + outputTokens;
  }

  #read(text: string): void {
    const event = parseJson(text);
    if (!isMapping(event)) return;
    // Anthropic's first event wraps a message, and those of OpenAI's Responses API wrap a response.
    const inner = [event.message, event.response].find(isMapping) ?? event;
    this.#noteModel(inner.model);
    if (!this.#noteUsage(inner.usage, event.type !== 'message_start')) return;
    if (typeof inner.id === 'string' && RESPONSE_ID.test(inner.id)) responseTokens.set(inner.id, this.total);
  }

  /** This event has not been scrubbed, so only its numbers are kept. */
  #takeUsage(data: string): null | undefined {
    const event = HAS_USAGE.test(data) ? parseJson(data) : undefined;
    if (!isMapping(event) || !Array.isArray(event.choices) || event.choices.length > 0) return undefined;
    this.#noteUsage(event.usage, true);
    return null;
  }

  /** Says whether `usage` holds any counts. */
  #noteUsage(usage: unknown, isFinal: boolean): boolean {
    const stated = isMapping(usage) ? Object.entries(usage).filter(([, value]) => value !== null) : [];
    if (!stated.some(([key]) => INPUT_FIELDS.includes(key) || OUTPUT_FIELDS.includes(key))) return false;
    this.#reported = { ...this.#reported, ...Object.fromEntries(stated) };
    this.#isFinal = isFinal;
    return true;
  }

  #noteModel(name: unknown): void {
    if (typeof name === 'string' && MODEL_NAME.test(name)) this.#model = name;
  }
}

/** Anthropic lists the passes of a compaction or an advisor under `iterations`, and leaves them out of its totals. */
function countsOf(usage: Record<string, unknown>): TokenCounts {
  const passes = Array.isArray(usage.iterations) ? usage.iterations.filter(isMapping) : [];
  const total = (fields: readonly string[]): number => Math.max(sumOf([usage], fields), sumOf(passes, fields));
  return { inputTokens: total(INPUT_FIELDS), outputTokens: total(OUTPUT_FIELDS) };
}

function sumOf(usages: readonly Record<string, unknown>[], fields: readonly string[]): number {
  let sum = 0;
  for (const usage of usages)
    for (const field of fields) if (Number.isInteger(usage[field])) sum += Math.max(0, usage[field] as number);
  return Math.min(sum, MAX_COUNT);
}
