// A port of the console: it serves the page, signs people in and out, and passes their calls on to the API.
import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { AuditService } from '../../../broker/audit/service.ts';
import type { Actor } from '../../../core/actor.ts';
import { type Callers, mayCall } from '../../auth/roles.ts';
import { type Address, formatAddress } from '../http/address.ts';
import { errorBody, toOutkeyError, type Api } from '../http/api.ts';
import type { Asset } from './assets.ts';
import { bearerOf, REPLY_HEADERS, requireConsoleRoute, requireOwnHost, requireOwnPage } from './guards.ts';
import { BACKGROUND_APPROVALS, LINK_PREFIX, SESSION_PATH, SIGN_IN_PATH } from './protocol.ts';
import type { SessionView, SignInLink, SignInMethod } from './protocol.ts';
import { Sessions } from './sessions.ts';
import type { OpenIdSignIn } from './sign-in.ts';

export interface Site {
  readonly api: Api;
  readonly auditService: AuditService;
  readonly assets: ReadonlyMap<string, Asset>;
  /** The API's routes that the console uses, by lines such as `GET /v1/policies/:name`. */
  readonly routes: ReadonlyMap<string, Callers>;
  /** The origin that browsers use. The default is the port's own address. */
  readonly url?: string | undefined;
  /** With this, the port takes no links, so the host's owner never has a session on it. */
  readonly openId?: OpenIdSignIn | undefined;
}

const actors = new WeakMap<IncomingMessage, Actor>();

/** Gives the actor who is signed in, for a request that came through the console. */
export function consoleActor(request: IncomingMessage): Actor | undefined {
  return actors.get(request);
}

export class Listener {
  readonly address: Address;
  readonly #server: Server;
  readonly #site: Site;
  readonly #url: URL;
  readonly #sessions = new Sessions();

  /** `server` is listening already. */
  constructor(server: Server, site: Site) {
    this.#server = server;
    this.#site = site;
    const { address, port } = server.address() as AddressInfo;
    this.address = { host: address, port };
    this.#url = new URL(site.url ?? `http://${formatAddress(this.address)}`);
    server.on('request', (request, response) => void this.#answer(request, response));
  }

  /** Port 0 is any port. */
  isAt({ host, port }: Address): boolean {
    return host === this.address.host && (port === 0 || port === this.address.port);
  }

  invite(actor: Actor): SignInLink {
    const { code, expiresAt } = this.#sessions.invite(actor);
    return { url: `${this.#url.href}${LINK_PREFIX}${code}`, actor: actor.name, expiresAt };
  }

  /** Whatever listens here next can read what the page had stored, so no session outlives the port. */
  close(): void {
    this.#sessions.clear();
    this.#server.close().closeAllConnections();
  }

  async #answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    response.setHeaders(REPLY_HEADERS);
    try {
      await this.#route(request, response);
    } catch (thrown) {
      const error = toOutkeyError(thrown, this.#site.api.log);
      if (error.code === 'unauthenticated') response.setHeader('www-authenticate', 'Bearer');
      sendJson(response, error.status, errorBody(error));
    }
  }

  async #route(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { api, assets, openId, routes } = this.#site;
    // The provider sends people back to one origin, and no other could finish a sign-in.
    requireOwnHost(request, this.#url, { orLocalhost: !openId });
    const [path = ''] = (request.url ?? '').split('?', 1);
    const asset = request.method === 'GET' || request.method === 'HEAD' ? assets.get(path) : undefined;
    if (asset) return void response.writeHead(200, { 'content-type': asset.type }).end(asset.bytes);

    requireOwnPage(request, this.#url);
    const route = `${request.method} ${path}`;
    if (route === `GET ${SIGN_IN_PATH}`)
      return sendJson(response, 200, { provider: openId?.providerHost ?? null } satisfies SignInMethod);
    if (route === `POST ${SIGN_IN_PATH}` && openId) return sendJson(response, 201, await openId.start());
    if (route === `POST ${SESSION_PATH}`) return sendJson(response, 201, await this.#signIn(request));

    const session = this.#sessions[request.url === BACKGROUND_APPROVALS ? 'find' : 'use'](bearerOf(request));
    if (route === `GET ${SESSION_PATH}`) return void response.writeHead(204).end();
    if (route === `DELETE ${SESSION_PATH}`) {
      this.#sessions.signOut(session.actor);
      this.#record('console.sign-out', session.actor);
      return void response.writeHead(204).end();
    }

    requireConsoleRoute(route, [...routes.keys()]);
    delete request.headers.authorization;
    actors.set(request, session.actor);
    session.replies.add(response);
    response.once('close', () => session.replies.delete(response));
    api.routing(request, response);
  }

  async #signIn(request: IncomingMessage): Promise<SessionView> {
    const { openId, routes } = this.#site;
    const [proof, address = ''] = [bearerOf(request), request.socket.remoteAddress];
    const { searchParams } = new URL(request.url ?? '', this.#url);
    const { token, actor } = openId
      ? this.#sessions.open(await openId.finish(proof, searchParams, address))
      : this.#sessions.signIn(proof);
    if (!openId) this.#record('console.sign-in', actor);
    const allowed = [...routes].flatMap(([line, callers]) => (mayCall(actor, callers) ? line : []));
    const { name, tenant, role, kind } = actor;
    return { token, actor: name, tenant, role, isOwner: kind === 'owner', routes: allowed };
  }

  #record(action: string, { tenant, name }: Actor): void {
    void this.#site.auditService.record({ tenant, kind: 'admin', action, actor: name });
  }
}

function sendJson(response: ServerResponse, status: number, body: object): void {
  response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
}
