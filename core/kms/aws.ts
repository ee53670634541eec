import { DecryptCommand, EncryptCommand, KMSClient } from '@aws-sdk/client-kms';
import { codeOf, messageOf, OutkeyError } from '../errors.ts';
import type { KeyContext, Kms } from './kms.ts';

const DEADLINE_MS = 10_000;

export interface AwsKmsOptions {
  readonly keyId: string;
  readonly region?: string | undefined;
  readonly endpoint?: string | undefined;
}

/** A symmetric AWS KMS key. Credentials come from the SDK's usual chain. */
export class AwsKms implements Kms {
  readonly provider = 'aws';
  readonly #keyId: string;
  readonly #client: KMSClient;

  constructor({ keyId, region, endpoint }: AwsKmsOptions) {
    this.#keyId = keyId;
    this.#client = new KMSClient({ region: region ?? /^arn:[^:]+:kms:([^:]+):/.exec(keyId)?.[1], endpoint });
  }

  wrap(context: KeyContext, key: Buffer): Promise<Buffer> {
    const command = new EncryptCommand({ ...this.#bind(context), Plaintext: key });
    return call('encrypt', async (abortSignal) => (await this.#client.send(command, { abortSignal })).CiphertextBlob);
  }

  unwrap(context: KeyContext, wrapped: Buffer): Promise<Buffer> {
    const command = new DecryptCommand({ ...this.#bind(context), CiphertextBlob: wrapped });
    return call('decrypt', async (abortSignal) => (await this.#client.send(command, { abortSignal })).Plaintext);
  }

  #bind({ tenant, kind, id }: KeyContext): { KeyId: string; EncryptionContext: Record<string, string> } {
    return { KeyId: this.#keyId, EncryptionContext: { 'outkey:tenant': tenant, 'outkey:kind': kind, 'outkey:id': id } };
  }
}

async function call(action: string, send: (signal: AbortSignal) => Promise<Uint8Array | undefined>): Promise<Buffer> {
  const deadline = AbortSignal.timeout(DEADLINE_MS);
  try {
    const bytes = await send(deadline);
    if (!bytes) throw new Error('the reply holds no key');
    return Buffer.from(bytes);
  } catch (cause) {
    const kind = codeOf(cause) ?? (cause instanceof Error ? cause.name : 'Error');
    const reason = deadline.aborted ? `no answer in ${DEADLINE_MS / 1000} s` : `${kind} (${messageOf(cause)})`;
    throw new OutkeyError(
      'kms_unavailable',
      `AWS KMS could not ${action}: ${reason}.`,
      'Check the kms section of config.yaml, the AWS credentials, and that the key is enabled and reachable.',
      { cause },
    );
  }
}
