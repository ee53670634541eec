import { DecryptCommand, EncryptCommand, KMSClient } from '@aws-sdk/client-kms';
import { OutkeyError } from '../errors.ts';
import { type AwsOptions, quietenSdk, regionOf, rethrowWithKind, SHORT_CALLS } from '../remote/aws.ts';
import { withDeadline } from '../remote/deadline.ts';
import type { KeyContext, Kms } from './kms.ts';

const FIX = 'Check the kms section of config.yaml, the AWS credentials, and that the key is enabled and reachable.';

export interface AwsKmsOptions extends AwsOptions {
  readonly keyId: string;
}

/** A symmetric AWS KMS key. Credentials come from the SDK's usual chain. */
export class AwsKms implements Kms {
  readonly provider = 'aws';
  readonly #keyId: string;
  readonly #client: KMSClient;

  constructor({ keyId, region, endpoint }: AwsKmsOptions) {
    this.#keyId = keyId;
    quietenSdk();
    this.#client = new KMSClient({ region: region ?? regionOf(keyId), endpoint, requestHandler: SHORT_CALLS });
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

function call(action: string, send: (signal: AbortSignal) => Promise<Uint8Array | undefined>): Promise<Buffer> {
  return withDeadline(
    async (signal) => {
      const bytes = await send(signal).catch(rethrowWithKind);
      if (!bytes) throw new Error('the reply holds no key');
      return Buffer.from(bytes);
    },
    (reason, cause) => new OutkeyError('kms_unavailable', `AWS KMS could not ${action}: ${reason}.`, FIX, { cause }),
  );
}
