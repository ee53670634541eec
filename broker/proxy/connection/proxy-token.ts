import { hash, timingSafeEqual } from 'node:crypto';
import type { Socket } from 'node:net';
import { OutkeyError } from '../../../core/errors.ts';
import { type Header, valuesOf } from '../../http/message.ts';
import { Refusal } from '../../net/refusal.ts';
import { HANDSHAKE_TIMEOUT_MS, MAX_HEAD_BYTES } from '../bounds.ts';

const HTTP_START = /^[A-Z]/;
const HEAD_END = /\n\r?\n/;

/** Git and browsers send their credentials only after a 407, so this is no denial, and its audit entry is quiet. */
export class ProxyChallenge extends Refusal {
  constructor() {
    super('proxy_token_required', 'The proxy token is missing. Use the whole printed proxyUrl.');
  }
}

export function checkProxyToken(headers: readonly Header[], token: string): void {
  const [authorization] = valuesOf(headers, 'proxy-authorization');
  if (authorization === undefined) throw new ProxyChallenge();
  const shown = tokenIn(authorization);
  if (timingSafeEqual(hash('sha256', shown, 'buffer'), hash('sha256', token, 'buffer'))) return;
  throw new Refusal('proxy_token_required', 'The proxy token is wrong. Use the whole printed proxyUrl.');
}

/** The signed token in a connection's first request, if it has one. The request is left unread. */
export function peekSignedToken(socket: Socket): Promise<string | undefined> {
  return new Promise((resolve) => {
    let head = '';
    const settle = (): void => {
      clearTimeout(timer);
      socket.off('data', onData).off('close', settle).pause().unshift(Buffer.from(head, 'latin1'));
      // What else came with the first head depends on how the bytes were split, and must not count.
      const fields = HTTP_START.test(head) ? head.slice(0, MAX_HEAD_BYTES).split(HEAD_END, 1).join() : '';
      const token = tokenIn(/^proxy-authorization:[ \t]*(.*)/im.exec(fields)?.[1]);
      resolve(token.includes('.') ? token : undefined);
    };
    const onData = (chunk: Buffer): void => {
      const from = Math.max(0, head.length - 2);
      head += chunk.toString('latin1');
      // What is not HTTP goes to the parser at once, to be refused.
      if (!HTTP_START.test(head) || HEAD_END.test(head.slice(from)) || head.length > MAX_HEAD_BYTES) settle();
    };
    const timer = setTimeout(settle, HANDSHAKE_TIMEOUT_MS);
    socket.on('data', onData).once('close', settle).resume();
  });
}

/** Makes the refusal for a signed token that is forged or has expired, or whose policy is gone. */
export function tokenRefusal(error: unknown): Refusal | undefined {
  if (!(error instanceof OutkeyError) || !['permission_denied', 'not_found'].includes(error.code)) return undefined;
  return new Refusal('proxy_token_required', `${error.message} ${error.fix}`);
}

/** The token is the password of the proxy URL. The user name is ignored. */
function tokenIn(authorization = ''): string {
  const pair = Buffer.from(/^basic +(\S+)/i.exec(authorization)?.[1] ?? '', 'base64').toString();
  return pair.slice(pair.indexOf(':') + 1);
}
