// The entry point of the port relay, which reads callers' requests and guests' replies in a jail.
import { Socket } from 'node:net';
import type { Channel } from '../../../core/ipc-channel.ts';
import { serveParent } from '../../../broker/workers/jail/child.ts';
import { type Dial, Forward } from './forward.ts';
import { serveExchange } from './relay-exchange.ts';
import type { DaemonCalls, RelayCalls } from './relay-process.ts';

const forwards = new Map<number, Forward>();
let bridges = 0;

function dialFor(listener: number): Dial {
  return async (token) => {
    const bridge = bridges++;
    const { fd } = await daemon.call('bridge', { listener, token, bridge });
    const guest = new Socket({ fd, readable: true, writable: true, allowHalfOpen: true }).on('error', () => {});
    return {
      guest,
      end() {
        guest.destroy();
        daemon.call('unbridge', { listener, bridge }).catch(() => {});
      },
    };
  };
}

function close(listener: number): void {
  forwards.get(listener)?.close();
  forwards.delete(listener);
}

const daemon: Channel<DaemonCalls, RelayCalls> = serveParent<DaemonCalls, RelayCalls>({
  serve({ listener, port, tokenHash }, [fd]) {
    close(listener);
    forwards.set(listener, new Forward(fd, { dial: dialFor(listener), port, tokenHash }));
  },
  exchange: serveExchange,
  close,
  ping() {},
});
