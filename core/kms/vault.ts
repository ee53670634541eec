import { readFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { Agent, request } from 'undici';
import { z } from 'zod';
import { messageOf, OutkeyError } from '../errors.ts';
import { bindingOf, type KeyContext, type Kms } from './kms.ts';

const DEADLINE_MS = 10_000;
const ATTEMPTS = 3;
const RETRY_MS = 200;
const MAX_REPLY_BYTES = 64 * 1024;
/** A standby that is behind, a rate limit, and a server that is failing or sealed. */
const PASSING_STATUSES = [412, 429, 500, 502, 503];

export interface VaultKmsOptions {
  readonly address: string;
  readonly key: string;
  readonly mount: string;
  readonly namespace?: string | undefined;
  /** Read at each call, since Vault Agent replaces it. Without one, VAULT_TOKEN is used. */
  readonly tokenFile?: string | undefined;
  /** The roots for its certificate, as PEM. With none, Node's own. */
  readonly ca: readonly string[];
}

const replySchema = z.object({
  data: z.object({ ciphertext: z.string(), plaintext: z.string() }).partial().nullish(),
  errors: z.array(z.string()).optional(),
});

/** A key of Vault's transit engine. The context is associated data: Vault ignores `context` unless a key is derived. */
export class VaultKms implements Kms {
  readonly provider = 'vault';
  readonly #options: VaultKmsOptions;
  readonly #dispatcher: Agent;

  constructor(options: VaultKmsOptions) {
    this.#options = options;
    this.#dispatcher = new Agent({
      maxResponseSize: MAX_REPLY_BYTES,
      connect: options.ca.length > 0 ? { ca: [...options.ca] } : {},
    });
  }

  async wrap(context: KeyContext, key: Buffer): Promise<Buffer> {
    return Buffer.from(await this.#call('encrypt', context, { plaintext: key.toString('base64') }, 'ciphertext'));
  }

  async unwrap(context: KeyContext, wrapped: Buffer): Promise<Buffer> {
    return Buffer.from(await this.#call('decrypt', context, { ciphertext: wrapped.toString() }, 'plaintext'), 'base64');
  }

  async #call(action: string, context: KeyContext, input: object, output: 'ciphertext' | 'plaintext'): Promise<string> {
    const { address, mount, key, namespace } = this.#options;
    const signal = AbortSignal.timeout(DEADLINE_MS);
    const body = JSON.stringify({ ...input, associated_data: Buffer.from(bindingOf(context)).toString('base64') });
    try {
      const headers = { 'x-vault-token': await this.#token(), 'x-vault-namespace': namespace };
      for (let attempt = 1; ; attempt++) {
        const url = `${address.replace(/\/+$/, '')}/v1/${mount}/${action}/${key}`;
        const response = await request(url, { method: 'POST', headers, body, signal, dispatcher: this.#dispatcher });
        const reply = replySchema.safeParse(await response.body.json().catch(() => undefined)).data;
        const result = reply?.data?.[output];
        if (result) return result;
        if (attempt === ATTEMPTS || !PASSING_STATUSES.includes(response.statusCode)) {
          throw new Error(
            `status ${response.statusCode} (${reply?.errors?.join('; ').replace(/\s+/g, ' ').trim() || 'no cause given'})`,
          );
        }
        await sleep(RETRY_MS * attempt, undefined, { signal });
      }
    } catch (cause) {
      throw new OutkeyError(
        'kms_unavailable',
        `Vault could not ${action}: ${signal.aborted ? `no answer in ${DEADLINE_MS / 1000} s` : messageOf(cause)}.`,
        'Check the kms section of config.yaml, the token and its policy, and that Vault is unsealed and has the key.',
        { cause },
      );
    }
  }

  async #token(): Promise<string> {
    const { tokenFile } = this.#options;
    const token = (tokenFile ? await readFile(tokenFile, 'utf8') : process.env.VAULT_TOKEN)?.trim();
    if (!token) throw new Error('there is no token, in kms.tokenFile or VAULT_TOKEN');
    return token;
  }
}
