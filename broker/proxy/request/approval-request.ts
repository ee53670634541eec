// How an HTTP request is shown to the person who must approve it.
import { hash } from 'node:crypto';
import { valuesOf } from '../../http/message.ts';
import { urlOf } from '../../net/host.ts';
import { headerText } from '../../policy/contents.ts';
import { type Allowed, HELD_WRITE } from '../../policy/decision.ts';
import type { Request } from '../../policy/model.ts';
import { commandLines } from '../../policy/operations/git.ts';
import { describeOperation } from '../../policy/operations/operation.ts';
import type { HeldRequest } from '../admit/approval-gate.ts';

const MAX_SHOWN_BYTES = 64 * 1024;
/** These headers change when a client tries again, and do not change what the request does. */
const VOLATILE =
  /^(authorization|date|content-length|sec-websocket-key|traceparent|tracestate|baggage|sentry-trace|idempotency-key|x-request-id|x-stainless-.*|x-stripe-client-telemetry|amz-sdk-.*|x-amz-(date|security-token))$/;

export function describeForApproval(request: Request, decision: Allowed): HeldRequest {
  const { rule, operations, credential, isHeldWrite } = decision;
  const { method, query } = request;
  const bytes = request.decodedBody ?? request.body ?? '';
  // A push's commands name its commits by hash, and so stand for the pack.
  const isPush = operations.some(({ protocol }) => protocol === 'git') && request.path.endsWith('/git-receive-pack');
  const body = (isPush && commandLines(bytes)?.join('\n')) || bytes;
  const sent = request.headers.filter(({ name }) => !VOLATILE.test(name));
  const question = {
    method,
    url: urlOf(request) + (query === undefined ? '' : `?${query}`),
    // `Upgrade` is not among the headers, and a person who approves a GET has not approved a WebSocket.
    operations: [...(request.isWebSocket ? ['websocket'] : []), ...operations.map(describeOperation)],
    headers: sent.map(({ name, value }) => [name, headerText(value)] as const),
    body: Buffer.from(body.slice(0, MAX_SHOWN_BYTES), 'latin1').toString(),
    isBodyCut: body.length > MAX_SHOWN_BYTES,
    hasPack: isPush ? operations.some(({ text }) => text.startsWith('push ')) : undefined,
    isHeldWrite,
    rule: rule.label,
    reason: reasonOf(decision),
    secret: credential?.secret ?? null,
  };
  // A guest's own key decides whose account is acted on, so the fingerprint covers it, though it is not stored. An AWS
  // signature changes each time, so only its key id counts.
  const keys = valuesOf(request.headers, 'authorization').map((value) => value.replace(/^(AWS4-[^/]*).*/, '$1'));
  return {
    question,
    fingerprint: hash(
      'sha256',
      JSON.stringify([question, sent.map(({ value }) => value), keys, hash('sha256', Buffer.from(body, 'latin1'))]),
    ),
  };
}

/** The reason is part of the fingerprint, so an answer that was given before a taint serves no request after it. */
function reasonOf({ rule, askingTaints = [], isHeldWrite }: Allowed): string | null {
  if (isHeldWrite) return HELD_WRITE;
  const tainted = askingTaints.length > 0 && `The sandbox is tainted: ${askingTaints.join(', ')}.`;
  return [rule.reason, tainted].filter(Boolean).join(' ') || null;
}
