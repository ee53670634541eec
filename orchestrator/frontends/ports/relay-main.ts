// The entry point of the port relay, which reads callers' requests and guests' replies in a jail.
import type { Channel } from '../../../core/ipc-channel.ts';
import { serveParent } from '../../../broker/workers/jail/child.ts';
import { type Dial, Forward } from './forward.ts';
import { serveExchange } from './relay-exchange.ts';
import type { DaemonCalls, RelayCalls } from './relay-process.ts';
import { socketOf } from './sockets.ts';

const forwards = new Map<number, Forward>();
/** The daemon has yet to ask about these exchanges, whose HTTP/1.0 replies have ended. */
const whole = new Set<number>();
let bridges = 0;

function dialFor(listener: number): Dial {
  return async (token) => {
    const bridge = bridges++;
    const unbridge = (): void => void daemon.call('unbridge', { listener, bridge }).catch(() => {});
    const { fd } = await daemon.call('bridge', { listener, token, bridge }).catch((error: unknown) => {
      unbridge();
      throw error;
    });
    const guest = socketOf(fd);
    return {
      guest,
      wasCut: () => daemon.call('isBridgeCut', { listener, bridge }),
      end() {
        guest.destroy();
        unbridge();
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
  exchange({ exchange, ...target }, sockets) {
    const wasCut = (): Promise<boolean> => daemon.call('isExchangeCut', exchange);
    serveExchange({ ...target, wasCut, onWhole: () => whole.add(exchange) }, sockets);
  },
  wasWhole: (exchange) => whole.delete(exchange),
  close,
  ping() {},
});
