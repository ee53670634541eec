import type { AwsKmsOptions } from './aws.ts';
import type { Kms } from './kms.ts';
import { LocalKms } from './local.ts';
import type { VaultKmsOptions } from './vault.ts';

export type KmsConfig =
  | { readonly provider: 'local'; readonly keyFile: string }
  | ({ readonly provider: 'aws' } & AwsKmsOptions)
  | ({ readonly provider: 'vault' } & VaultKmsOptions);

/** Makes no call to the KMS, so it succeeds during an outage. */
export async function openKms(config: KmsConfig): Promise<Kms> {
  if (config.provider === 'local') return new LocalKms(config.keyFile);
  if (config.provider === 'vault') return new (await import('./vault.ts')).VaultKms(config);
  const { AwsKms } = await import('./aws.ts');
  return new AwsKms(config);
}
