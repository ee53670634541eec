// Requests as people write them, in a policy's tests and for `policy explain`.
import { z } from 'zod';
import { invalidInput } from '../../core/errors.ts';
import { described, parsedBy } from '../../core/yaml-schema.ts';
import { FORM_TYPE, fromRawHeaders, tokensOf, valuesOf, withHeader } from '../http/message.ts';
import type { PolicyTest, Request } from './model.ts';
import { fullRef, packet } from './operations/git.ts';
import { parseTargets } from './pattern.ts';
import { verdictOf, withVerdict } from './rule-schema.ts';
import { flag, name, sentence, taintNames } from './schema-parts.ts';

export interface Example {
  /** `METHOD,… URL`, or with `git` a repository's URL. */
  readonly text: string;
  readonly headers?: Readonly<Record<string, string | number | boolean>> | undefined;
  /** Bytes or text are sent as they are, and anything else as JSON. */
  readonly body?: unknown;
  /** "fetch", "push REF" or "delete REF". */
  readonly git?: string | undefined;
  /** An `Upgrade: websocket` header has the same effect. */
  readonly websocket?: boolean | undefined;
  /** The taints that the sandbox has beforehand. */
  readonly whenTainted?: readonly string[] | undefined;
}

export const testSchema = withVerdict({
  credential: described('The credential to expect, or null for none.', name.nullish()),
  headers: z.record(z.string(), z.union([z.string(), z.number(), z.boolean()])).optional(),
  body: described('Text is sent as it is, and anything else as JSON.', z.unknown().optional()),
  git: described('fetch, "push REF" or "delete REF".', sentence.optional()),
  websocket: described('The GET asks for a WebSocket.', flag.optional()),
  whenTainted: described('The taints that the sandbox has beforehand.', taintNames.optional()),
  taint: described(
    'The taints that the request must give, or [] for none.',
    taintNames.or(z.array(name).max(0)).optional(),
  ),
}).transform(
  parsedBy((spec): Omit<PolicyTest, 'line'> => {
    const { verdict, text } = verdictOf(spec);
    return {
      verdict,
      text: spec.git ? `git ${spec.git} at ${text}` : text,
      credential: spec.credential,
      whenTainted: spec.whenTainted ?? [],
      taints: spec.taint,
      requests: requestsOf({ ...spec, text }),
    };
  }),
);

/**
 * Returns one request for each method named. A body without a Content-Type is taken for JSON or a form by how it
 * starts.
 */
export function requestsOf(example: Example): Request[] {
  const {
    text,
    headers = {},
    body,
  } = example.git === undefined ? example : { ...example, ...gitRequest(example.text, example.git) };
  const given = fromRawHeaders(
    Object.entries(headers)
      .flat()
      .map((text) => Buffer.from(String(text)).toString('latin1')),
  );
  const targets = parseTargets(text);
  if (targets[0]?.scheme === 'postgres' && (given.length > 0 || body !== undefined || example.websocket))
    throw invalidInput('A PostgreSQL session has no headers, body or WebSocket.', 'Give its URL alone.');
  if (example.websocket || tokensOf(given, 'upgrade').includes('websocket')) {
    if (body === undefined && targets.every(({ method }) => method === 'GET'))
      return targets.map((request) => ({ ...request, headers: given, isWebSocket: true }));
    throw invalidInput('A WebSocket is opened with a GET that has no body.', 'Write that request.');
  }
  if (body === undefined) return targets.map((request) => ({ ...request, headers: given }));
  const bytes = (
    Buffer.isBuffer(body) ? body : Buffer.from(typeof body === 'string' ? body : JSON.stringify(body))
  ).toString('latin1');
  const type = /^\s*[[{]/.test(bytes) ? 'application/json' : FORM_TYPE;
  const typed = valuesOf(given, 'content-type').length > 0 ? given : withHeader(given, 'content-type', type);
  return targets.map((request) => ({ ...request, headers: typed, body: bytes }));
}

function gitRequest(repository: string, operation: string): Example {
  if (operation === 'fetch') return { text: `POST ${repository}/git-upload-pack` };
  const [, action, ref] = /^(push|delete) +(\S+)$/.exec(operation) ?? [];
  if (ref === undefined)
    throw invalidInput(`"${operation}" is not one git operation.`, 'Write fetch, "push main" or "delete main".');
  const command = Buffer.from(`${'1'.repeat(40)} ${(action === 'push' ? '2' : '0').repeat(40)} ${fullRef(ref)}\n`);
  return {
    text: `POST ${repository}/git-receive-pack`,
    headers: { 'content-type': 'application/x-git-receive-pack-request' },
    body: Buffer.from(`${packet(command.toString('latin1'))}0000`, 'latin1'),
  };
}
