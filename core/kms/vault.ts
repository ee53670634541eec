import { z } from 'zod';
import { OutkeyError } from '../errors.ts';
import { withDeadline } from '../remote/deadline.ts';
import { VaultClient, type VaultOptions } from '../remote/vault.ts';
import { bindingOf, type KeyContext, type Kms } from './kms.ts';

const FIX =
  'Check the kms section of config.yaml, the token and its policy, and that Vault is unsealed and has the key.';

export interface VaultKmsOptions extends VaultOptions {
  readonly key: string;
  readonly mount: string;
}

const encrypted = z.object({ ciphertext: z.string().min(1) });
const decrypted = z.object({ plaintext: z.string().min(1) });

/** A key of Vault's transit engine. The context is associated data: Vault ignores `context` unless a key is derived. */
export class VaultKms implements Kms {
  readonly provider = 'vault';
  readonly #options: VaultKmsOptions;
  readonly #client: VaultClient;

  constructor(options: VaultKmsOptions) {
    this.#options = options;
    this.#client = new VaultClient(options);
  }

  async wrap(context: KeyContext, key: Buffer): Promise<Buffer> {
    const { ciphertext } = await this.#call('encrypt', context, { plaintext: key.toString('base64') }, encrypted);
    return Buffer.from(ciphertext);
  }

  async unwrap(context: KeyContext, wrapped: Buffer): Promise<Buffer> {
    const { plaintext } = await this.#call('decrypt', context, { ciphertext: wrapped.toString() }, decrypted);
    return Buffer.from(plaintext, 'base64');
  }

  #call<Data>(action: string, context: KeyContext, input: object, expected: z.ZodType<Data>): Promise<Data> {
    const { mount, key } = this.#options;
    const bound = { ...input, associated_data: Buffer.from(bindingOf(context)).toString('base64') };
    return withDeadline(
      (signal) => this.#client.call(`${mount}/${action}/${key}`, expected, signal, bound),
      (reason, cause) => new OutkeyError('kms_unavailable', `Vault could not ${action}: ${reason}.`, FIX, { cause }),
    );
  }
}
