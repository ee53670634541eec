// The replies that the broker makes itself, in place of an origin.
import { STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import { printable } from '../../../core/text.ts';
import { fromRawHeaders } from '../../http/message.ts';
import type { Refusal } from '../../net/refusal.ts';
import type { GuestReply } from '../downstream.ts';
import { LINGER_MS } from '../bounds.ts';

export interface AuditReference {
  readonly rule: string | null;
  readonly requestId: string;
  readonly approval?: { readonly id: string } | undefined;
}

/** A reply that the broker makes itself, and sends at once. */
export interface WholeReply {
  readonly status: number;
  /** Replaces the usual words after the status. HTTP/2 has none. */
  readonly statusText?: string | undefined;
  readonly headers: Readonly<Record<string, string>>;
  readonly body?: string | Buffer | undefined;
  /** The client hangs if it is answered before it has sent its whole body. */
  readonly awaitsUpload?: boolean;
}

export function jsonReply(status: number, json: object): WholeReply & { body: string } {
  const ascii = JSON.stringify(json).replace(
    /[^ -~]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
  return { status, headers: { 'content-type': 'application/json' }, body: `${ascii}\n` };
}

/** The whole refusal in one line. */
export function lineOf({ error, message }: Refusal, requestId: string): string {
  return printable(`Outkey: ${message} (${error}, request ${requestId})`);
}

export function refusalReply(
  refusal: Refusal,
  { rule, requestId, approval }: AuditReference,
): WholeReply & { body: string } {
  const { error, message: reason } = refusal;
  // `message` is the field that most clients show, GitHub's and GitLab's among them.
  const message = lineOf(refusal, requestId);
  const reply = jsonReply(refusal.status ?? 500, { error, reason, rule, requestId, approval: approval?.id, message });
  const headers = {
    ...reply.headers,
    ...(reply.status === 407 && { 'proxy-authenticate': 'Basic realm="outkey"', connection: 'close' }),
    ...(reply.status === 429 && { 'retry-after': String(refusal.retryAfterSeconds) }),
  };
  return { ...reply, headers };
}

export function sendWhole(reply: GuestReply, { status, statusText, headers, body }: WholeReply): void {
  const fields = { ...headers, 'content-length': String(Buffer.byteLength(body ?? '')) };
  reply.send(status, fromRawHeaders(Object.entries(fields).flat()), body, statusText);
}

/** Sends a refusal as the last thing on a connection that the HTTP server no longer handles. */
export function closeWithRefusal(socket: Duplex, refusal: Refusal, reference: AuditReference): void {
  if (refusal.status === null || !socket.writable) {
    socket.destroy();
    return;
  }
  const { status, headers, body } = refusalReply(refusal, reference);
  const all = { ...headers, 'content-length': body.length, connection: 'close' };
  const fields = Object.entries(all).map(([name, value]) => `${name}: ${value}\r\n`);
  socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${fields.join('')}\r\n${body}`);
  // Closing over unread bytes would reset the connection, and the reply with it.
  socket.resume();
  setTimeout(() => socket.destroy(), LINGER_MS).unref();
}
