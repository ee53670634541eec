// Admits requests to the ports of E2B's sandboxes, and hands them to the jailed relay without any token of ours.
import { once } from 'node:events';
import { type IncomingMessage, ServerResponse, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import type { FastifyBaseLogger } from 'fastify';
import type { Actor } from '../../../core/actor.ts';
import { codeOf, invalidInput, OutkeyError } from '../../../core/errors.ts';
import type { E2bEntryStore } from '../../store/e2b-entries.ts';
import { toOutkeyError } from '../http/api.ts';
import { type Header, headersOf } from '../http/head.ts';
import type { Ports } from '../ports/ports.ts';
import { COOKIE_PREFIX } from '../ports/token.ts';
import { type E2bAuth, looksLikeOurs, TRAFFIC_TOKEN_HEADER } from './auth.ts';
import { answersCalls, type Entries, type Entry, type Traffic } from './entries.ts';
import { NotRunning, textOf } from './errors.ts';

/** Requests to ports leave some of the listener's connections for the API, and for other tenants. */
const MAX_REQUESTS = { sandbox: 256, tenant: 1024, host: 3072 };
const OWN_HEADERS = [TRAFFIC_TOKEN_HEADER, 'e2b-sandbox-id', 'e2b-sandbox-port', 'x-outkey-token'];
/** A server in a guest may use these for credentials of its own, so they are dropped only if they hold one of ours. */
const SHARED_HEADERS = ['x-access-token', 'x-api-key', 'authorization'];

export interface PortName {
  id: string;
  port: number;
}

interface Deps {
  entries: Entries;
  auth: E2bAuth;
  store: Pick<E2bEntryStore, 'read'>;
  ports: Pick<Ports, 'exchange'>;
  /** The operator lets a port be reached without a token, unless its sandbox was created with that turned off. */
  publicPorts: boolean;
  log: FastifyBaseLogger;
}

/** E2B's own tests expect this status and these very words. */
class SandboxGone extends OutkeyError {
  constructor() {
    super('guest_failure', 'The sandbox was not found', '');
  }
}

export class GuestPorts {
  readonly #deps: Deps;
  readonly #underWay = new Map<string, number>();
  /** Each of these connections has brought a request for a port, and closes after the reply to it. */
  readonly #taken = new WeakSet<Duplex>();

  constructor(deps: Deps) {
    this.#deps = deps;
  }

  /** `client` is a bare socket for a WebSocket. */
  async serve(target: PortName, request: IncomingMessage, client: ServerResponse | Duplex): Promise<void> {
    const { entries, auth, ports, log } = this.#deps;
    const { id, port } = target;
    const { socket } = request;
    try {
      // Node stops reading a connection only when unsent replies gather, so requests that merely waited could fill memory.
      if (this.#taken.has(socket)) throw pipelined();
      this.#taken.add(socket);
      // A request that waits behind another must not write into that one's reply.
      if (client instanceof ServerResponse && !client.socket) await once(client, 'socket');
      if (port < 1 || port > 65_535 || !/^[a-z\d-]{1,64}$/.test(id)) throw unnamed();
      const actor = await this.#admit(id, request.headers[TRAFFIC_TOKEN_HEADER]);
      const { record, entry } = await entries.get(actor, id);
      if (!answersCalls(record, entry)) throw new NotRunning(id);
      const headers = headersFor(request, port, entry.traffic);
      if (socket.destroyed) return;
      socket.once('close', this.#enter(actor.tenant, id));
      auth.endWithToken(socket, actor);
      await ports.exchange({
        request,
        headers,
        isUpgrade: !(client instanceof ServerResponse),
        port,
        isTls: entry.traffic?.httpsPorts?.includes(port) ?? false,
        connection: await entries.sandboxes.connect(actor, id, port, { client: socket }),
      });
    } catch (error) {
      refuse(client, id, codeOf(error) === 'not_found' ? new SandboxGone() : toOutkeyError(error, log));
    }
  }

  async #admit(id: string, token: string | string[] | undefined): Promise<Actor> {
    const { auth, entries, store, publicPorts } = this.#deps;
    if (token !== undefined) return auth.trafficHolder(id, String(token));
    if (publicPorts) {
      const stored = entries.find(id) ? undefined : (await store.read([id]))[0];
      const entry = stored ? (JSON.parse(stored.entry) as Entry) : entries.find(id);
      if (!entry) throw new SandboxGone();
      // A public port is open in the name of a key that connected to the sandbox, and so closes with those keys.
      const actor = allowsPublic(entry) ? await auth.firstValidHolder(entry.holders) : undefined;
      if (actor) return actor;
    }
    const fix = "Send the sandbox's traffic access token in E2B-Traffic-Access-Token.";
    throw new OutkeyError('permission_denied', "This sandbox's ports are not public.", fix);
  }

  /** Counts a request, and gives the function that ends it. */
  #enter(tenant: string, id: string): () => void {
    const counts = this.#underWay;
    const limits = [
      { scope: `sandbox ${id}`, max: MAX_REQUESTS.sandbox },
      { scope: `tenant ${tenant}`, max: MAX_REQUESTS.tenant },
      { scope: 'host', max: MAX_REQUESTS.host },
    ];
    const reached = limits.find(({ scope, max }) => (counts.get(scope) ?? 0) >= max);
    if (reached) {
      const message = `${reached.max} requests to the ports of this ${reached.scope.split(' ')[0]} are under way.`;
      throw new OutkeyError('at_capacity', message, 'Wait for some.');
    }
    const add = (change: number): void => {
      for (const { scope } of limits) {
        const count = (counts.get(scope) ?? 0) + change;
        if (count === 0) counts.delete(scope);
        else counts.set(scope, count);
      }
    };
    add(1);
    return () => add(-1);
  }
}

/** Earlier releases kept no traffic options, so one of their sandboxes may have been created as private. */
function allowsPublic({ traffic }: Entry): boolean {
  return traffic !== undefined && traffic.allowPublic !== false;
}

function headersFor(request: IncomingMessage, port: number, { maskRequestHost }: Traffic = {}): Header[] {
  const headers: Header[] = [];
  for (const [name, value] of headersOf(request)) {
    const known = name.toLowerCase();
    if (OWN_HEADERS.includes(known)) continue;
    if (SHARED_HEADERS.includes(known) && looksLikeOurs(value.replace(/^Bearer +/i, ''))) continue;
    if (known === 'cookie') {
      const others = value.split(/; */).filter((cookie) => !cookie.startsWith(COOKIE_PREFIX));
      if (others.length > 0) headers.push([name, others.join('; ')]);
    } else if (known === 'host' && maskRequestHost)
      headers.push([name, maskRequestHost.replaceAll('${PORT}', String(port))], ['X-Forwarded-Host', value]);
    else headers.push([name, value]);
  }
  return headers;
}

function unnamed(): OutkeyError {
  const fix = "Give the sandbox's id in E2b-Sandbox-Id, and a port from 1 to 65535 in E2b-Sandbox-Port.";
  return invalidInput('The request names no port of a sandbox.', fix);
}

function pipelined(): OutkeyError {
  return invalidInput('A connection carries one request for a port.', 'Open another.');
}

function refuse(client: ServerResponse | Duplex, id: string, error: OutkeyError): void {
  const { status } = error;
  const body = JSON.stringify({ code: status, sandboxId: id.slice(0, 64), message: textOf(error) });
  const headers = { 'content-type': 'application/json', connection: 'close' };
  if (client instanceof ServerResponse) return void client.writeHead(status, headers).end(body);
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
  client.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${lines.join('')}\r\n${body}`, () => client.destroy());
}
