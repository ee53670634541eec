// Tells another system that a request waits, or that a consent has lapsed. Each call is signed as the Standard Webhooks
// specification says.
import { createHmac, hash } from 'node:crypto';
import type { Secret } from '../../core/secret.ts';
import { withoutQuery } from '../http/url.ts';
import type { LapsedSecret } from '../mint/lapses.ts';
import type { Post } from '../net/dial.ts';
import { targetOf } from '../policy/pattern.ts';
import type { Approval } from './approval.ts';

export interface WebhookEvent {
  /** Every try at one event has the same id, by which its receiver can drop repeats. */
  readonly id: string;
  readonly type: string;
  readonly timestamp: string;
  readonly data: object;
}

/**
 * The event has no query, headers or body, since the receiver may be a chat room. Without a configured console, which
 * alone has an address that others can rely on, it has no link.
 */
export function approvalEvent(tenant: string, approval: Approval, consoleUrl: string | undefined): WebhookEvent {
  const { id, sandbox, method, operations, rule, reason, secret, createdAt, expiresAt } = approval;
  const url = withoutQuery(approval.url);
  const link = consoleUrl === undefined ? null : `${consoleUrl}/approvals?${new URLSearchParams({ id, tenant })}`;
  const data = { id, tenant, sandbox, method, url, operations, rule, reason, secret, expiresAt, link };
  return { id, type: 'approval.requested', timestamp: createdAt, data };
}

export function lapseEvent({ tenant, subject, name, account, lapse }: LapsedSecret): WebhookEvent {
  const { at, policy, credential } = lapse;
  const id = `lapse-${hash('sha256', JSON.stringify([tenant, subject, name, at])).slice(0, 32)}`;
  const data = { tenant, subject: subject ?? null, secret: name, account, policy, credential };
  return { id, type: 'consent.lapsed', timestamp: at, data };
}

export async function sendEvent({ id, ...event }: WebhookEvent, url: string, key: Secret, post: Post): Promise<void> {
  const body = JSON.stringify(event);
  const target = targetOf('POST', url);
  const headers = { 'content-type': 'application/json', ...signed(id, body, key) };
  const { status } = await post({ target, query: target.query, headers, body });
  if (status >= 300) throw new Error(`${target.host} answered ${status}.`);
}

function signed(id: string, body: string, key: Secret): Record<string, string> {
  const text = key.reveal();
  const bytes = text.startsWith('whsec_') ? Buffer.from(text.slice('whsec_'.length), 'base64') : text;
  const timestamp = String(Math.floor(Date.now() / 1000));
  const signature = createHmac('sha256', bytes).update(`${id}.${timestamp}.${body}`).digest('base64');
  return { 'webhook-id': id, 'webhook-timestamp': timestamp, 'webhook-signature': `v1,${signature}` };
}
