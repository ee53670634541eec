// What the log says of a request beyond what any rule asked. None of it can change a verdict.
import type { Finding } from '../../audit/record.ts';
import { authorizationKeys } from '../../http/authorization.ts';
import { valuesOf } from '../../http/message.ts';
import { contentsOf } from '../../policy/contents.ts';
import { credentialsFor, describeOperation } from '../../policy/decide.ts';
import { isRead } from '../../policy/effect.ts';
import type { Protocol, Request } from '../../policy/model.ts';
import type { Operation } from '../../policy/operations/operation.ts';
import type { SandboxContext } from '../context.ts';

const MAX_RECORDED_OPERATIONS = 20;
/** How much of a streamed body is kept, to find its operations. */
export const MAX_OBSERVED_BYTES = 64 * 1024;

const KEY_HEADER = /auth|key|token|secret|cookie|^sec-websocket-protocol$/;

/** The protocol that a request seems to speak. */
export function protocolOf({ method, host, path, headers, isWebSocket }: Request): Protocol | undefined {
  // What a WebSocket carries is unseen, so its opening must not pass for a read.
  if (isWebSocket) return undefined;
  if (/\/(info\/refs|git-(upload|receive)-pack)$/.test(path)) return 'git';
  if (/\/graphql\/?$/.test(path)) return 'graphql';
  if (method === 'POST' && (/\/mcp\/?$/.test(path) || headers.some(({ name }) => name.startsWith('mcp-'))))
    return 'mcp';
  const [, service] = /^AWS4-.*?\/([\w-]+)\/aws4_request/.exec(valuesOf(headers, 'authorization')[0] ?? '') ?? [];
  if (service === undefined && !host.endsWith('.amazonaws.com')) return undefined;
  return service === 's3' || /(^|\.)s3[.-]/.test(host) ? 's3' : 'aws';
}

/** Returns undefined if the operations cannot be told. */
export function observedOperations(request: Request): string[] | undefined {
  const protocol = protocolOf(request);
  try {
    const operations = recordedOperations(protocol ? contentsOf(request).operations(protocol) : []);
    return operations?.every(isRead) && !mayPassAsRead(request, protocol) ? undefined : operations;
  } catch {
    return undefined;
  }
}

/** Writes come first, so that no number of reads can crowd one out. */
export function recordedOperations(operations: readonly Operation[]): string[] | undefined {
  if (operations.length === 0) return undefined;
  const texts = operations.map(describeOperation);
  const ordered = [...texts.filter((text) => !isRead(text)), ...texts.filter(isRead)];
  return ordered.slice(0, MAX_RECORDED_OPERATIONS);
}

/** A guest can dress any write as a read, with a header or field that the server ignores, or by padding the body. */
function mayPassAsRead({ method, host, path, body }: Request, protocol: Protocol | undefined): boolean {
  if (method !== 'POST') return method === 'GET' || method === 'HEAD';
  if (protocol === 'git') return /\/git-(upload|receive)-pack$/.test(path);
  if ((body?.length ?? 0) >= MAX_OBSERVED_BYTES) return false;
  return protocol === 'aws' || protocol === 's3' ? host.endsWith('.amazonaws.com') : /\/(graphql|mcp)\/?$/.test(path);
}

/**
 * A placeholder that is offered as a key to a host that is not its own shows a misconfigured client, or an attempt at
 * theft.
 */
export async function misplacedPlaceholder(
  { leases, inForce }: SandboxContext,
  request: Request,
): Promise<Finding[] | undefined> {
  const bound = credentialsFor(inForce.current, request.host);
  const others = inForce.current.credentials.filter(({ secret }) => !bound.some((each) => each.secret === secret));
  if (others.length === 0) return undefined;
  const slots = request.headers.filter(({ name }) => KEY_HEADER.test(name)).map(({ value }) => value);
  if (request.query)
    slots.push(
      ...[...new URLSearchParams(request.query)].flatMap(([name, value]) =>
        KEY_HEADER.test(name.toLowerCase()) ? value : [],
      ),
    );
  if (slots.length === 0) return undefined;
  const placeholders = await leases.placeholders().catch((): Record<string, string> => ({}));
  const offered = [...slots, ...authorizationKeys(request, []).flat()].join('\n');
  return others.some(({ secret }) => offered.includes(placeholders[secret] ?? '\0'))
    ? ['misplaced_placeholder']
    : undefined;
}
