// Starts the console: on the port of config.yaml, and from the first link on also on a loopback port.
import { isIPv4 } from 'node:net';
import type { ConsoleConfig } from '../../../core/console-config.ts';
import { invalidInput } from '../../../core/errors.ts';
import type { LiveConfig } from '../../../core/live-config.ts';
import { Queue } from '../../../core/queue.ts';
import type { Callers } from '../../auth/roles.ts';
import { loadAssets } from '../console/assets.ts';
import { readLastAddress, writeLastAddress } from '../console/last-address.ts';
import { Listener, type Site } from '../console/listener.ts';
import { openConfiguredPort, openLinkPort } from '../console/port.ts';
import { OpenIdSignIn, type SignInDeps } from '../console/sign-in.ts';
import type { Address } from '../http/address.ts';
import type { Api } from '../http/api.ts';
import { prepareRenewal, requireBoundary } from '../http/tcp.ts';
import { portBody } from './schemas.ts';
import type { Isolation } from '../../store/schema.ts';

const ANY_PORT: Address = { host: '127.0.0.1', port: 0 };

export interface ConsoleDeps extends SignInDeps {
  readonly liveConfig: LiveConfig;
  readonly isolation: Isolation;
  /** This file remembers the port for links. */
  readonly addressFile: string;
}

/** This must come before the routes that a session may call. */
export function consoleRoutes(api: Api, deps: ConsoleDeps): void {
  const routes = new Map<string, Callers>();
  api.addHook('onRoute', ({ method, url, config }) => {
    if (config?.inConsole) routes.set(`${String(method)} ${url}`, config.callers ?? 'host');
  });
  const { auditService } = deps.authority;
  const loadSite = async (): Promise<Site> => ({ api, auditService, routes, assets: await loadAssets() });
  const settings = deps.liveConfig.current.console;
  const moves = new Queue();
  const warn = (message: string) => (error: unknown) => api.log.warn({ err: error }, message);
  let configured: Listener | undefined;
  let onDemand: Listener | undefined;

  async function listenerFor(address: Address | undefined): Promise<Listener> {
    const forLinks = [settings?.oidc ? undefined : configured, onDemand];
    const open = forLinks.find((listener) => listener && (!address || listener.isAt(address)));
    if (open) return open;
    const site = await loadSite();
    const moved = new Listener(await openLinkPort(address ?? ANY_PORT), site);
    onDemand?.close();
    onDemand = moved;
    await writeLastAddress(deps.addressFile, moved.address).catch(warn("the console's address was not kept"));
    return moved;
  }

  async function reopen(): Promise<void> {
    const last = await readLastAddress(deps.addressFile);
    if (last) await listenerFor(loopback(last));
  }

  const config = { callers: 'host', summary: 'Make a link that signs in to the console' } as const;
  api.post('/v1/console/links', { config, schema: { body: portBody } }, async ({ actor, body }, reply) => {
    const address = body.listen && loopback(body.listen);
    const listening = moves.run(() => listenerFor(address));
    const name = `console:${actor.name.replace(/^local:/, '')}`;
    return reply.code(201).send((await listening).invite({ ...actor, name }));
  });

  api.addHook('onReady', async () => {
    if (settings) configured = await openConfigured(settings, await loadSite(), deps);
    // Without a provider, links lead to the port of config.yaml.
    if (!settings || settings.oidc) await reopen().catch(warn('the console will take a new port with the next link'));
  });
  api.addHook('onClose', async () => {
    await moves.settled();
    for (const listener of [configured, onDemand]) listener?.close();
  });
}

async function openConfigured(settings: ConsoleConfig, site: Site, deps: ConsoleDeps): Promise<Listener> {
  const { url, oidc } = settings;
  const { liveConfig, isolation } = deps;
  // An operator's terminal is as good as a token of the API.
  if (oidc) requireBoundary(liveConfig.current, isolation);
  const server = await openConfiguredPort(settings);
  liveConfig.onReload(() => prepareRenewal(server, settings));
  return new Listener(server, { ...site, url, openId: oidc && new OpenIdSignIn(oidc, url, deps) });
}

/** A link's port speaks plain HTTP, so its tokens must not leave the machine. */
function loopback({ host, port }: Address): Address {
  if (host === 'localhost') return { ...ANY_PORT, port };
  if (host === '::1' || (isIPv4(host) && host.startsWith('127.'))) return { host, port };
  throw invalidInput(
    `For a link, the console listens only on a loopback address, not on ${host}.`,
    'Use 127.0.0.1, and reach it from elsewhere with `ssh -L PORT:127.0.0.1:PORT`, or set up sign-in: docs/console.md.',
  );
}
