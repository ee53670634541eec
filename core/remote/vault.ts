import { readFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { Agent, request } from 'undici';
import { z } from 'zod';
import { parseJson } from '../text.ts';

const ATTEMPTS = 3;
const RETRY_MS = 200;
const MAX_REPLY_BYTES = 1024 * 1024;
/** A standby that is behind, a rate limit, and a server that is failing or sealed. */
const PASSING_STATUSES = [412, 429, 500, 502, 503];

export interface VaultOptions {
  readonly address: string;
  readonly namespace?: string | undefined;
  /** Read at each call, since Vault Agent replaces it. Without one, VAULT_TOKEN is used. */
  readonly tokenFile?: string | undefined;
  /** The roots for its certificate, as PEM. With none, Node's own. */
  readonly ca: readonly string[];
}

const replySchema = z.object({ data: z.unknown().optional(), errors: z.array(z.string()).optional() });

/** Vault's HTTP API. */
export class VaultClient {
  readonly #options: VaultOptions;
  readonly #dispatcher: Agent;

  constructor(options: VaultOptions) {
    this.#options = options;
    this.#dispatcher = new Agent({
      maxResponseSize: MAX_REPLY_BYTES,
      connect: options.ca.length > 0 ? { ca: [...options.ca] } : {},
    });
  }

  /** Posts `input`, or reads if there is none, and gives the reply's `data`. Call it within `withDeadline`. */
  async call<Data>(path: string, expected: z.ZodType<Data>, signal: AbortSignal, input?: object): Promise<Data> {
    const { address, namespace } = this.#options;
    const url = `${address.replace(/\/+$/, '')}/v1/${path}`;
    const headers = { 'x-vault-token': await this.#token(), 'x-vault-namespace': namespace };
    const message = input ? { method: 'POST', body: JSON.stringify(input) } : { method: 'GET' };
    for (let attempt = 1; ; attempt++) {
      const { statusCode, body } = await request(url, { ...message, headers, signal, dispatcher: this.#dispatcher });
      const reply = replySchema.safeParse(parseJson(await body.text())).data;
      const data = expected.safeParse(reply?.data);
      if (statusCode === 200 && data.success) return data.data;
      if (attempt === ATTEMPTS || !PASSING_STATUSES.includes(statusCode)) {
        const cause = reply?.errors?.join('; ').replace(/\s+/g, ' ').trim();
        throw new Error(`status ${statusCode} (${cause || (statusCode === 404 ? 'not found' : 'no cause given')})`);
      }
      await sleep(RETRY_MS * attempt, undefined, { signal });
    }
  }

  async #token(): Promise<string> {
    const { tokenFile } = this.#options;
    const token = (tokenFile ? await readFile(tokenFile, 'utf8') : process.env.VAULT_TOKEN)?.trim();
    if (!token) throw new Error('there is no token, in tokenFile or VAULT_TOKEN');
    return token;
  }
}
