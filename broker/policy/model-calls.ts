// The calls of model vendors whose replies report their usage.
import { isMapping } from '../../core/yaml-schema.ts';
import type { Target } from '../http/message.ts';
import { hostMatches } from '../net/host.ts';
import { Unreadable } from './fields.ts';

export const MODEL_HOSTS = ['api.anthropic.com', 'api.openai.com'];
/** Each of OpenAI's regions of data residency has a host of its own. */
const REGIONAL_HOSTS = '*.api.openai.com';

const GENERATING = /^\/v1\/(messages|chat\/completions|completions|responses|responses\/compact)$/;
export const EMBEDDING = '/v1/embeddings';
const FREE = /^\/v1\/(messages\/count_tokens|responses\/input_tokens|responses\/resp_\w+\/cancel|moderations|files)$/;
const FREE_METHODS = ['GET', 'HEAD', 'DELETE'];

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

/** A stream of OpenAI's Chat Completions, or of the older Completions, reports its usage only if it is asked to. */
export function streamsWithoutUsage({ path }: Target, call: Record<string, unknown> | undefined): boolean {
  const options = call?.stream_options;
  return (
    path.endsWith('/completions') && call?.stream === true && !(isMapping(options) && options.include_usage === true)
  );
}
