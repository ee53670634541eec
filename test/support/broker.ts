// `outkey broker` as a user runs it, and the clients that tests point at it.
import assert from 'node:assert/strict';
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { type ConnectionOptions, connect as connectTls, type TLSSocket } from 'node:tls';
import { wasReset } from '../../broker/proxy/reset.ts';
import { eventually } from './eventually.ts';
import { finish, type Result, type TestHome } from './home.ts';

interface Answer extends Result {
  readonly status: number;
  /** Every head that curl saw, less the proxy's answer to CONNECT. */
  readonly head: string;
  readonly body: string;
}

export interface TestBroker {
  readonly process: ChildProcess;
  readonly proxyUrl: string;
  readonly caFile: string;
  readonly env: Record<string, string>;
  readonly port: number;
  /** What it has written to stderr. */
  log(): string;
  curl(...args: string[]): Promise<Answer>;
  /** A socket on which CONNECT has succeeded. */
  tunnel(authority: string): Promise<Socket>;
  /** A verified TLS connection through a tunnel to port 443. */
  secure(host: string, options?: ConnectionOptions): Promise<TLSSocket>;
  stop(signal?: NodeJS.Signals): Promise<number | null>;
}

export async function setSecret(home: TestHome, name: string, value: string, ...flags: string[]) {
  const { code, stderr } = await home.run(['secret', 'set', name, ...flags], { stdin: `${value}\n` });
  if (code !== 0) throw new Error(stderr);
}

export async function startBroker(home: TestHome, policy?: string): Promise<TestBroker> {
  const child = home.spawn(['broker', ...(policy ? ['--policy', policy] : []), '--listen', '127.0.0.1:0', '--json']);
  const ended = finish(child);
  let log = '';
  child.stderr.on('data', (text) => (log += text));
  const failed = ended.then(() => Promise.reject(new Error(log)));
  const [line] = await Promise.race([once(createInterface(child.stdout), 'line'), failed]);
  const { proxyUrl, caFile, env } = JSON.parse(line);
  const { port, username, password } = new URL(proxyUrl);

  const broker: TestBroker = {
    process: child,
    proxyUrl,
    caFile,
    env,
    port: Number(port),
    log: () => log,
    async curl(...args) {
      const flags = ['-q', '-sSi', '--globoff', '--path-as-is', '--suppress-connect-headers', '-x', proxyUrl];
      // A later --http2 overrides it.
      const result = await finish(
        spawn('curl', [...flags, '--http1.1', '--cacert', caFile, ...args], { env: home.env }),
      );
      return { ...result, ...splitReply(result.stdout) };
    },
    async tunnel(authority) {
      const socket = connect(broker.port, '127.0.0.1');
      const token = btoa(`${username}:${password}`);
      socket.write(`CONNECT ${authority} HTTP/1.1\r\nProxy-Authorization: Basic ${token}\r\n\r\n`);
      const [reply] = await once(socket, 'data');
      if (!String(reply).startsWith('HTTP/1.1 200')) throw new Error(String(reply));
      return socket;
    },
    async secure(host, options) {
      const socket = await broker.tunnel(`${host}:443`);
      const secure = connectTls({ socket, servername: host, ca: readFileSync(caFile), ...options });
      await once(secure, 'secureConnect');
      return secure;
    },
    async stop(signal = 'SIGTERM') {
      child.kill(signal);
      return (await ended).code;
    },
  };
  return broker;
}

export function splitReply(text: string) {
  const [, head = '', body = ''] = /^((?:HTTP\/.*?\r\n\r\n)+)(.*)$/s.exec(text) ?? [];
  return { status: Number([...head.matchAll(/^HTTP\/\S+ (\d+)/gm)].at(-1)?.[1]), head, body };
}

/** Collects what arrives on a socket. */
export function listenTo(socket: Socket) {
  const heard = { text: '', closed: new Promise((resolve) => socket.once('close', resolve)) };
  socket.on('data', (bytes) => (heard.text += bytes.toString('latin1'))).on('error', () => {});
  return heard;
}

/** Waits for a text. `outcome` is then all that arrives, or "broken" if the connection is reset. */
export async function hear(socket: Socket, awaited: string) {
  const heard = listenTo(socket);
  let endedInReset = false;
  socket.prependOnceListener('end', () => (endedInReset = wasReset(socket)));
  await eventually(() => assert(heard.text.includes(awaited), `Only this has come: ${heard.text}`));
  return { outcome: heard.closed.then((hadError) => (hadError || endedInReset ? 'broken' : heard.text)) };
}

/** Sends bytes and gives all that comes back before the other side closes. */
export async function talk(socket: Socket, bytes: string | Buffer): Promise<string> {
  const heard = listenTo(socket);
  socket.write(bytes, 'latin1');
  await heard.closed;
  return heard.text;
}

export function childrenOf(pid: number | undefined): number[] {
  return readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').split(' ').filter(Boolean).map(Number);
}
