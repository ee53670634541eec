// `outkey connect`. The browser comes back to this process, which passes on the URL and never sees a token.
import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import { type AddressInfo, isIPv6 } from 'node:net';
import { createInterface } from 'node:readline';
import type { Connected, ConsentRequest, StartedConsent } from '../../broker/consent/views.ts';
import { codeOf, invalidInput, messageOf, OutkeyError } from '../../core/errors.ts';
import { pollUntilConnected } from '../sdk/subjects.ts';
import { callConsents } from './admin.ts';
import { openBrowser } from './browser.ts';
import { printJson, printLine, progress } from './output.ts';
import { policySource } from './policy-files.ts';

export interface ConnectFlags {
  policy: string;
  subject?: string;
  replace?: boolean;
  device?: boolean;
  listen?: { host: string; port: number };
  redirectUrl?: string;
  open: boolean;
  json?: boolean;
}

/** A URL that the browser came back to, and a way to tell the browser the outcome. */
interface Callback {
  readonly url: string;
  readonly answer?: (status: number, text: string) => Promise<unknown>;
}

export async function connect(credential: string, flags: ConnectFlags): Promise<void> {
  const { subject, replace } = flags;
  const policy = policySource(flags.policy);
  const connected = await (flags.device ? byDevice : byBrowser)({ policy, credential, subject, replace }, flags);
  if (flags.json) return printJson(connected);
  const { secret, version, account, missingScopes } = connected;
  const whose = subject === undefined ? '' : ` for ${subject}`;
  progress(`Connected ${account ?? credential}. Stored ${secret}${whose}, version ${version}.`);
  if (missingScopes.length > 0) progress(`outkey: warning: These scopes were not given: ${missingScopes.join(', ')}.`);
}

async function byDevice(request: ConsentRequest, flags: ConnectFlags): Promise<Connected> {
  const { id, intervalSeconds, ...started } = await callConsents(
    { method: 'POST', path: '/v1/consents/device', json: request },
    (consents, actor) => consents.startDevice(actor, request),
  );
  show(started, `Open this URL on any device, and enter the code ${started.userCode}.`, { ...flags, open: false });
  const poll = { method: 'POST', path: '/v1/consents/device/poll', json: { id } } as const;
  return pollUntilConnected(() => callConsents(poll, (consents, actor) => consents.poll(actor, id)), intervalSeconds);
}

async function byBrowser(request: ConsentRequest, flags: ConnectFlags): Promise<Connected> {
  const server = flags.redirectUrl === undefined ? await listen(flags.listen) : undefined;
  try {
    const wanted = { ...request, redirectUrl: flags.redirectUrl ?? callbackUrlOf(server as Server, flags) };
    const started = await callConsents({ method: 'POST', path: '/v1/consents', json: wanted }, (consents, actor) =>
      consents.start(actor, wanted),
    );
    const returning = nextCallback(started, server);
    const where = `The provider must accept ${wanted.redirectUrl} as a redirect URL.`;
    show(started, `Open this URL. ${where} If the browser cannot load that page, paste its address here.`, flags);
    const { url, answer } = await returning;
    const json = { url, subject: request.subject };
    const finishing = callConsents({ method: 'POST', path: '/v1/consents/callback', json }, (consents, actor) =>
      consents.finish(actor, json),
    );
    await finishing.then(
      () => answer?.(200, 'Connected. You can close this page.'),
      (error: unknown) => answer?.(400, messageOf(error)),
    );
    return await finishing;
  } finally {
    server?.close().closeAllConnections();
  }
}

function show(started: StartedConsent, advice: string, { json, open }: ConnectFlags): void {
  if (json) printJson({ state: 'pending', ...started });
  else printLine(started.url);
  progress(advice);
  if (open) openBrowser(started.url, 60);
}

/** Any local program or web page can call the port, so only a URL with this consent's state counts. */
async function nextCallback({ url, expiresAt }: StartedConsent, server: Server | undefined): Promise<Callback> {
  const stateOf = (text: string): string | null => new URLSearchParams(/\?([^#]*)/.exec(text)?.[1]).get('state');
  const lines = createInterface({ input: process.stdin });
  let timer: NodeJS.Timeout | undefined;
  try {
    return await new Promise<Callback>((resolve, reject) => {
      const expired = new OutkeyError('not_found', 'No consent came back in time.', 'Run the command again.');
      timer = setTimeout(() => reject(expired), Date.parse(expiresAt) - Date.now());
      lines.on('line', (line) => {
        if (stateOf(line.trim()) === stateOf(url)) resolve({ url: line.trim() });
        else if (line.trim() !== '')
          progress('That is not the address that this consent came back to. Paste all of it.');
      });
      if (!server) lines.on('close', () => reject(invalidInput('No URL was pasted.', expired.fix)));
      server?.on('request', (request, response) => {
        const answer = (status: number, text: string): Promise<unknown> => {
          response.writeHead(status, {
            'content-type': 'text/plain; charset=utf-8',
            'x-content-type-options': 'nosniff',
          });
          return response.destroyed ? Promise.resolve() : once(response.end(`${text}\n`), 'close');
        };
        if (stateOf(request.url ?? '') === stateOf(url)) resolve({ url: request.url ?? '', answer });
        else void answer(404, 'This is not the consent that Outkey waits for.');
      });
    });
  } finally {
    clearTimeout(timer);
    lines.close();
    process.stdin.destroy();
  }
}

async function listen({ host, port } = { host: '127.0.0.1', port: 0 }): Promise<Server> {
  const server = createServer().listen(port, host);
  await once(server, 'listening').catch((cause: unknown) => {
    const message = `Cannot listen on ${host}:${port} (${codeOf(cause)}).`;
    throw new OutkeyError('conflict', message, 'Give --listen a free port on loopback.', { cause });
  });
  return server;
}

/** The host is spelt as it was given, since a provider may take `localhost` and refuse `127.0.0.1`. */
function callbackUrlOf(server: Server, { listen: given }: ConnectFlags): string {
  const { address, port } = server.address() as AddressInfo;
  const host = given?.host ?? address;
  return `http://${isIPv6(host) ? `[${host}]` : host}:${port}/callback`;
}
