// A PostgreSQL server is asked for TLS before the handshake starts.
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { serialize } from 'pg-protocol';
import { codeOf } from '../../core/errors.ts';
import { unreachable } from './connect.ts';
import { Refusal } from './refusal.ts';

/** The name of the protocol in ALPN. */
export const POSTGRES_ALPN = 'postgresql';

/** Returns once the server has agreed. Otherwise it closes the socket, and throws a `Refusal`. */
export async function requestTls(socket: Socket, host: string, signal: AbortSignal): Promise<void> {
  socket.write(serialize.requestSsl());
  const answer = await Promise.race([once(socket.resume(), 'data', { signal }), once(socket, 'end', { signal })]).catch(
    (error: unknown) => {
      socket.destroy();
      throw unreachable(host, signal.aborted ? 'no answer in time' : (codeOf(error) ?? 'no code'));
    },
  );
  // Bytes behind the "S" are not encrypted, so anyone on the path may have written them (CVE-2021-23222).
  if (String(answer[0]) === 'S') return void socket.pause();
  socket.destroy();
  if (String(answer[0]) !== 'N') throw unreachable(host, 'it does not answer as PostgreSQL does');
  const fix = 'Turn on "ssl" at the server. A private root belongs under upstream.ca in config.yaml.';
  throw new Refusal('upstream_certificate', `Nothing was sent: ${host} does not offer TLS. ${fix}`);
}
