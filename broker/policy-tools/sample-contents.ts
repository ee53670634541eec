// Queries, headers and bodies that meet a rule. They are guesses: only `decide` says what becomes of them.
import { conditionHolds } from '../policy/conditions.ts';
import { type Example, requestsOf } from '../policy/examples.ts';
import type { Condition, Field, Matcher } from '../policy/model.ts';
import { TOOL_CALL } from '../policy/operations/mcp.ts';
import type { Operation } from '../policy/operations/operation.ts';

export const FILLER = 'example';

export interface Setting extends Field {
  /** Undefined leaves the field out. */
  readonly value: string | undefined;
}

/** A request, with the keys of a policy's test. */
export interface Sample extends Omit<Example, 'git' | 'body' | 'headers'> {
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: string;
}

/** The listed values and those at and beyond each bound come first, since that is where two rules differ. */
export function valuesToTry(conditions: readonly Condition[]): (string | undefined)[] {
  return [...new Set([...conditions.flatMap(({ matcher }) => edgesOf(matcher)), FILLER, '1', undefined])];
}

export function meetsAll(conditions: readonly Condition[], value: string | undefined): boolean {
  const found = { values: value === undefined ? [] : [value], isComplete: value !== undefined };
  return conditions.every((condition) => conditionHolds(condition, found, 'strict'));
}

export function sampleOf(method: string, url: string, settings: readonly Setting[], operation?: Operation): Sample {
  const pairs = (part: Field['part']): [string, string][] =>
    settings.flatMap((each) => (each.part === part && each.value !== undefined ? [[each.name, each.value]] : []));
  const carried = operation ? carry(operation, method, url, nest(pairs('arguments'))) : {};
  const query = new URLSearchParams([...pairs('query'), ...Object.entries(carried.query ?? {})]).toString();
  const headers = { ...Object.fromEntries(pairs('headers')), ...carried.headers };
  const json = { ...nest(pairs('body')), ...carried.json };
  const body = carried.body ?? (Object.keys(json).length > 0 ? JSON.stringify(json) : undefined);
  return {
    text: `${method} ${url}${query && `?${query}`}`.trimStart(),
    ...(Object.keys(headers).length > 0 && { headers }),
    ...(body !== undefined && { body }),
  };
}

interface Carried {
  readonly query?: Record<string, string>;
  readonly headers?: Record<string, string>;
  readonly json?: object;
  readonly body?: string;
}

const S3_PARAMETERS = { Acl: 'acl', Tagging: 'tagging', Policy: 'policy', Location: 'location', Versions: 'versions' };

function carry({ protocol, text }: Operation, method: string, url: string, toolArguments: object): Carried {
  const [verb = '', name] = text.split(/ (.*)/s);
  switch (protocol) {
    case 'graphql':
      return { json: { query: `${verb} { ${name} }` } };
    case 'mcp': {
      if (text === 'session') return {};
      const params = verb === TOOL_CALL ? { name, arguments: toolArguments } : undefined;
      return { json: { jsonrpc: '2.0', id: 1, ...(text === 'response' ? { result: {} } : { method: verb, params }) } };
    }
    case 'aws':
      return method === 'GET' ? { query: { Action: text } } : { headers: { 'x-amz-target': `Service.${text}` } };
    case 's3': {
      if (text === 'CopyObject') return { headers: { 'x-amz-copy-source': `/${FILLER}/${FILLER}` } };
      if (text.includes('Multipart')) return { query: { [text.endsWith('Uploads') ? 'uploads' : 'uploadId']: '1' } };
      const parameter = Object.entries(S3_PARAMETERS).find(([suffix]) => text.endsWith(suffix))?.[1];
      return parameter ? { query: { [parameter]: '' } } : {};
    }
    case 'git':
      if (name !== undefined) return { body: requestsOf({ text: url, git: text })[0]?.body };
      return method === 'POST' && verb === 'push' ? { body: '0000' } : {};
  }
}

function edgesOf({ oneOf = [], globs = [], min, max, not }: Matcher): string[] {
  const bounds = [max, min].flatMap((bound) => (bound === undefined ? [] : [bound, bound + 1, bound - 1].map(String)));
  return [...oneOf, ...globs.map((glob) => glob.replaceAll('*', FILLER)), ...bounds, ...(not ? edgesOf(not) : [])];
}

function nest(pairs: readonly [string, string][]): object {
  const root = Object.create(null) as Record<string, unknown>;
  for (const [name, value] of pairs) {
    const steps = name.split('.');
    let node = root;
    for (const step of steps.slice(0, -1)) {
      if (typeof node[step] !== 'object') node[step] = Object.create(null);
      node = node[step] as typeof root;
    }
    node[steps.at(-1) ?? ''] = /^(0|-?[1-9]\d{0,14}|true|false)$/.test(value) ? JSON.parse(value) : value;
  }
  return root;
}
