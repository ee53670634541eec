import type { Socket } from 'node:dgram';
import type { Policy } from '../policy/model.ts';
import { answerQuery } from './answer.ts';

export function serveDns(socket: Socket, sandbox: { readonly policy: Policy }): void {
  // A reply that cannot be delivered is the guest's loss alone.
  socket.on('error', () => {});
  socket.on('message', (datagram, { address, port }) => {
    // A raw socket can claim port 0, and `send` would throw.
    const reply = port === 0 ? undefined : answerQuery(datagram, sandbox.policy.opaque);
    if (reply) socket.send(reply, port, address);
  });
}
