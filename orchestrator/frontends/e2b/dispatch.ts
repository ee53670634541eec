// Decides by a request's host name or headers, before its path is read, whether it is for a guest's port.
// Otherwise a guest's own /health or /sandboxes would be taken for one of ours.
import type { IncomingMessage } from 'node:http';
import type { Api } from '../http/api.ts';
import type { TcpService } from '../http/tcp.ts';
import type { GuestPorts, PortName } from './guest-ports.ts';

const ENVD_PORT = 49_983;
const INTERPRETER_PORT = 49_999;
/** The code interpreter's routes are registered below this path. */
export const INTERPRETER_PREFIX = `/port-${INTERPRETER_PORT}`;
/** The SDKs' `getHost` gives PORT-ID.DOMAIN. */
const PORT_HOST = /^(\d{1,5})-(sb-[a-z\d]{1,54})\./;

export function dispatcher(api: Api, ports: GuestPorts): TcpService {
  return {
    routing(request, response) {
      const target = targetOf(request);
      if (target && isGuests(target)) return void ports.serve(target, request, response);
      if (target) Object.assign(request.headers, { 'e2b-sandbox-id': target.id, 'e2b-sandbox-port': `${target.port}` });
      if (target?.port === INTERPRETER_PORT) request.url = INTERPRETER_PREFIX + request.url;
      api.routing(request, response);
    },
    takeWebSocket(request, socket) {
      const target = targetOf(request);
      if (!target || !isGuests(target)) return false;
      void ports.serve(target, request, socket);
      return true;
    },
  };
}

/** The host name comes first, so that a page of one sandbox cannot have another's replies served under its origin. */
function targetOf({ headers }: IncomingMessage): PortName | undefined {
  const [, port = headers['e2b-sandbox-port'], id = headers['e2b-sandbox-id']] =
    PORT_HOST.exec(headers.host?.toLowerCase() ?? '') ?? [];
  return port === undefined
    ? undefined
    : { id: String(id ?? ''), port: /^\d{1,5}$/.test(`${port}`) ? Number(port) : 0 };
}

function isGuests({ port }: PortName): boolean {
  return port !== ENVD_PORT && port !== INTERPRETER_PORT;
}
