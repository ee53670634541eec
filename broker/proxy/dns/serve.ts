import type { Socket } from 'node:dgram';
import { rawHostsOf } from '../../policy/passthrough.ts';
import { newFacts, type SandboxContext } from '../context.ts';
import { answerQuery, isAnswer } from './answer.ts';

const MALFORMED = { status: null, error: 'malformed_request', reason: 'This is not a DNS query with one question.' };

export function serveDns(socket: Socket, sandbox: SandboxContext): void {
  // A reply that cannot be delivered is the guest's loss alone.
  socket.on('error', () => {});
  socket.on('message', (datagram, { address, port }) => {
    // A raw socket can claim port 0, and `send` would throw.
    const reply =
      port === 0
        ? undefined
        : answerQuery(datagram, rawHostsOf(sandbox.inForce.current), (name) => sandbox.auditLogger.name(name));
    if (!reply || !isAnswer(reply)) sandbox.auditLogger.refusal(newFacts(sandbox, { port: 53 }), MALFORMED);
    if (reply) socket.send(reply, port, address);
  });
}
