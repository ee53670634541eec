// The operations of a request that no rule looks into, as far as they can be told from the request alone.
import { valuesOf } from '../http/message.ts';
import { contentsOf } from './contents.ts';
import { isRead } from './effect.ts';
import type { Protocol, Request } from './model.ts';
import { describeOperation, type Operation } from './operations/operation.ts';

export const MAX_RECORDED_OPERATIONS = 20;
/** How much of a streamed body is kept, to find its operations. */
export const MAX_OBSERVED_BYTES = 64 * 1024;

/** The protocol that a request seems to speak. */
export function protocolOf({ method, scheme, host, path, headers, isWebSocket }: Request): Protocol | undefined {
  // What a WebSocket carries is unseen, so its opening must not pass for a read.
  if (isWebSocket || scheme === 'postgres') return undefined;
  if (/\/(info\/refs|git-(upload|receive)-pack)$/.test(path)) return 'git';
  if (/\/graphql\/?$/.test(path)) return 'graphql';
  if (method === 'POST' && (/\/mcp\/?$/.test(path) || headers.some(({ name }) => name.startsWith('mcp-'))))
    return 'mcp';
  const [, service] = /^AWS4-.*?\/([\w-]+)\/aws4_request/.exec(valuesOf(headers, 'authorization')[0] ?? '') ?? [];
  if (service === undefined && !host.endsWith('.amazonaws.com')) return undefined;
  return service === 's3' || /(^|\.)s3[.-]/.test(host) ? 's3' : 'aws';
}

/** Returns none if the operations cannot be told. */
export function observedOperations(request: Request): readonly Operation[] {
  const protocol = protocolOf(request);
  try {
    const operations = protocol ? contentsOf(request).operations(protocol) : [];
    return operations.map(describeOperation).every(isRead) && !mayPassAsRead(request, protocol) ? [] : operations;
  } catch {
    return [];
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
