import { setSecret, startBroker } from './broker.ts';
import { createTestHome } from './home.ts';
import { startOrigin } from './origin.ts';

export const KEY = 'sk_live_Zx81mQv7Lr0aTt5NcWb3HhYe';
export const API = 'https://api.example.test';

export interface StageOptions {
  /** Beside the rule that sends the secret "key" to everything under API. */
  readonly rules?: readonly object[];
  /** Beside api.example.test. The origin's certificate is valid for that name only. */
  readonly hosts?: (originAddress: string) => Record<string, string>;
  readonly allowAddresses?: readonly string[];
  readonly limits?: object;
}

export type Stage = Awaited<ReturnType<typeof startStage>>;

export function policyWith(rules: readonly object[] = []) {
  const credentials = { api: { secret: 'key', env: 'KEY', inject: 'bearer' } };
  return { version: 1, name: 'stage', credentials, rules: [{ allow: `${API}/**`, credential: 'api' }, ...rules] };
}

/** An origin, a home with one secret, and `outkey broker` between them. */
export async function startStage({ rules, hosts, allowAddresses, limits }: StageOptions = {}) {
  const origin = await startOrigin();
  const named = { 'api.example.test': origin.address, ...hosts?.(origin.address) };
  const home = createTestHome({ upstream: { hosts: named, ca: 'origin.pem', allowAddresses }, broker: { limits } });
  home.write('origin.pem', origin.ca);
  await setSecret(home, 'key', KEY);
  const broker = await startBroker(home, home.write('policy.yaml', policyWith(rules)));
  return {
    origin,
    home,
    broker,
    reset() {
      origin.requests.length = 0;
      origin.handler = (_, response) => response.end('ok');
    },
    async close() {
      await broker.stop();
      await origin.close();
      home.remove();
    },
  };
}

/** A whole request that asks for the connection to be closed after it. */
export function request(line: string, ...headers: string[]) {
  const host = headers.some((header) => /^host:/i.test(header)) ? [] : ['Host: api.example.test'];
  return [`${line} HTTP/1.1`, ...host, ...headers, 'Connection: close', '', ''].join('\r\n');
}

/** For `expect.poll`: long enough for a busy machine. It bounds a hang and measures nothing. */
export const PATIENTLY = { timeout: 60_000, interval: 100 };
