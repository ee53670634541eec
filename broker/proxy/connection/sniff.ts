import type { Socket } from 'node:net';
import { Refusal } from '../../net/refusal.ts';
import { HANDSHAKE_TIMEOUT_MS } from '../bounds.ts';
import { looksLikePostgres } from '../postgres/startup.ts';

const TLS_HANDSHAKE_RECORD = 0x16;
const ONLY_HTTP = 'Any other protocol needs its host under "tcp" in the policy.';

/**
 * Tells the protocol from the first byte, and leaves that byte unread. Many protocols start with a zero, as PostgreSQL's
 * does, so at a host that is not known to speak it the first bytes must show more.
 */
export function sniff(socket: Socket, isPostgresHost = false): Promise<'tls' | 'http' | 'postgres' | 'closed'> {
  return new Promise((resolve, reject) => {
    if (socket.destroyed) return resolve('closed');
    const timer = setTimeout(() => {
      reject(new Refusal('timeout', `The client sent nothing for ${HANDSHAKE_TIMEOUT_MS / 1000} s. ${ONLY_HTTP}`));
    }, HANDSHAKE_TIMEOUT_MS);
    const onClose = (): void => {
      clearTimeout(timer);
      resolve('closed');
    };
    socket.once('close', onClose).once('data', (chunk: Buffer) => {
      clearTimeout(timer);
      socket.off('close', onClose).pause().unshift(chunk);
      if (chunk[0] === TLS_HANDSHAKE_RECORD) resolve('tls');
      else if (/[A-Z]/.test(chunk.toString('latin1', 0, 1))) resolve('http');
      else if (isPostgresHost ? chunk[0] === 0 : looksLikePostgres(chunk)) resolve('postgres');
      else reject(new Refusal('unknown_protocol', `The client spoke neither TLS nor HTTP. ${ONLY_HTTP}`));
    });
    socket.resume();
  });
}
