// Joins a port that one node forwards to a guest on another. The guest's bytes come in frames with a 32-bit length, and
// an empty frame says that the guest itself closed the connection. Without it, a cut would look like an end.
import type { IncomingMessage } from 'node:http';
import { Duplex, pipeline, Transform } from 'node:stream';
import { systemActor } from '../../../core/actor.ts';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import type { GuestConnection, SandboxService } from '../../sandbox/service.ts';
import { type Peer, type PeerCall, type Peers, relayIn } from './peers.ts';

/** A node of the first release neither sends nor answers this header, and gets plain bytes. */
const FRAMED = 'x-outkey-framed';
const LENGTH_BYTES = 4;
/** A TLS socket that is piped both ways has more listeners than Node allows without a warning. */
const MAX_LISTENERS = 32;

export async function openTunnel(
  peers: Peers,
  node: Peer,
  { id, port, ...relay }: { id: string; port: number } & Pick<PeerCall, 'actor' | 'hops'>,
): Promise<GuestConnection> {
  const call = { method: 'CONNECT', path: `${id}:${port}`, headers: { [FRAMED]: '1' }, ...relay };
  const { statusCode, socket, headers } = await peers.send(node, call);
  if (statusCode !== 200) {
    socket.destroy();
    throw new OutkeyError(
      'unavailable',
      Buffer.from(String(headers['x-outkey-reason']), 'base64').toString(),
      'Try again.',
    );
  }
  socket.setMaxListeners(MAX_LISTENERS);
  const guest = headers[FRAMED]
    ? Duplex.from({ readable: pipeline(socket, fromFrames(), () => {}), writable: socket })
    : socket;
  return { guest: guest.on('error', () => {}), end: () => socket.destroy() };
}

export function serveTunnels(peers: Peers, sandboxes: Pick<SandboxService, 'connect'>): void {
  peers.server.on('connect', (request, socket) => {
    socket.on('error', () => {}).setMaxListeners(MAX_LISTENERS);
    void tunnel(sandboxes, request, socket);
  });
}

async function tunnel(
  sandboxes: Pick<SandboxService, 'connect'>,
  request: IncomingMessage,
  client: Duplex,
): Promise<void> {
  const [id = '', port] = (request.url ?? '').split(':');
  const { actor, hops } = relayIn(request) ?? {};
  if (!actor) return void client.destroy();
  try {
    const { guest, end } = await sandboxes.connect(systemActor(actor.tenant, 'port'), id, Number(port), {
      client,
      hops,
    });
    const isFramed = request.headers[FRAMED] !== undefined;
    client.write(`HTTP/1.1 200 OK\r\n${isFramed ? `${FRAMED}: 1\r\n` : ''}\r\n`);
    pipeline([client, guest, ...(isFramed ? [toFrames()] : []), client], end);
  } catch (error) {
    const reason = Buffer.from(messageOf(error)).toString('base64');
    client.end(`HTTP/1.1 503 Service Unavailable\r\nx-outkey-reason: ${reason}\r\n\r\n`);
  }
}

function toFrames(): Transform {
  return new Transform({
    transform(data: Buffer, _encoding, done) {
      const length = Buffer.alloc(LENGTH_BYTES);
      length.writeUInt32BE(data.length);
      done(null, data.length > 0 ? Buffer.concat([length, data]) : undefined);
    },
    flush: (done) => done(null, Buffer.alloc(LENGTH_BYTES)),
  });
}

function fromFrames(): Transform {
  let [unread, left, isWhole] = [Buffer.alloc(0), 0, false];
  return new Transform({
    transform(data: Buffer, _encoding, done) {
      unread = Buffer.concat([unread, data]);
      while (unread.length >= (left > 0 ? 1 : LENGTH_BYTES)) {
        const part = unread.subarray(0, left || LENGTH_BYTES);
        unread = unread.subarray(part.length);
        if (left > 0) {
          this.push(part);
          left -= part.length;
        } else {
          left = part.readUInt32BE();
          isWhole = left === 0;
        }
      }
      done();
    },
    flush: (done) => done(isWhole ? null : new Error('The tunnel was cut.')),
  });
}
