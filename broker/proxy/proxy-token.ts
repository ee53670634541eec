import { createHash, timingSafeEqual } from 'node:crypto';
import { type Header, valuesOf } from '../credentials/message.ts';
import { Refusal } from './refusal.ts';

/** The token is the password of the proxy URL. The user name says nothing. */
export function checkProxyToken(headers: readonly Header[], token: string): void {
  const encoded = /^basic +(\S+)$/i.exec(valuesOf(headers, 'proxy-authorization')[0] ?? '')?.[1] ?? '';
  const pair = Buffer.from(encoded, 'base64').toString();
  if (timingSafeEqual(digest(pair.slice(pair.indexOf(':') + 1)), digest(token))) return;
  throw new Refusal('proxy_token_required', 'The proxy token is missing or wrong. Use the whole printed proxyUrl.');
}

function digest(text: string): Buffer {
  return createHash('sha256').update(text).digest();
}
