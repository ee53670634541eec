// What a provider's refusal means. GitHub and Slack send theirs with the status 200.
import { z } from 'zod';
import { parseJson } from '../../core/text.ts';
import type { PostReply } from '../net/dial.ts';

/** These say that a user's token will never work again. The first is RFC 6749's, the second GitHub's, the rest Slack's. */
const FINAL_ERRORS = [
  'invalid_grant',
  'bad_refresh_token',
  ...['invalid_refresh_token', 'token_revoked', 'token_expired', 'invalid_auth', 'account_inactive'],
];

const OTHER_ERRORS = [
  ...['invalid_request', 'invalid_client', 'invalid_scope', 'invalid_target', 'invalid_redirect_uri', 'access_denied'],
  ...['unauthorized_client', 'unsupported_grant_type', 'invalid_client_metadata', 'expired_token', 'server_error'],
  ...['incorrect_client_credentials', 'redirect_uri_mismatch', 'bad_verification_code', 'device_flow_disabled'],
  ...['invalid_client_id', 'bad_client_secret', 'bad_redirect_uri', 'invalid_code', 'temporarily_unavailable'],
  ...['AccessDenied', 'InvalidClientTokenId', 'SignatureDoesNotMatch', 'ExpiredToken'],
];

const KNOWN_ERROR = new RegExp(String.raw`\b(${[...FINAL_ERRORS, ...OTHER_ERRORS].join('|')})\b`);
const errorSchema = z.object({ error: z.string().min(1) });

export function isRefusal(reply: PostReply): boolean {
  return reply.status >= 300 || errorOf(reply) !== undefined;
}

export function isFinalRefusal(reply: PostReply): boolean {
  return reply.status < 500 && FINAL_ERRORS.includes(errorOf(reply) ?? '');
}

/** Gives a clause that quotes only a known code, since the reply could hold the secret. */
export function describeRefusal(url: string, { status, text }: PostReply): string {
  return `${new URL(url).hostname} answered ${status} (${knownErrorIn(text)})`;
}

export function knownErrorIn(text: string): string {
  return KNOWN_ERROR.exec(text)?.[0] ?? 'no known cause';
}

export function errorOf({ text }: PostReply): string | undefined {
  return errorSchema.safeParse(parseJson(text)).data?.error;
}
