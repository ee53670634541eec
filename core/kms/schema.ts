// The kms section of config.yaml.
import { z } from 'zod';
import { chosenBy, hasKey, mapping } from '../yaml-schema.ts';
import type { KmsConfig } from './open.ts';

const PROVIDERS = ['local', 'aws', 'vault'] as const;
const LOOPBACK = /^http:\/\/(localhost|127(\.\d+){3}|\[::1\])(:\d+)?(\/|$)/;

export interface KmsFields {
  defaultKeyFile: string;
  path: z.ZodType<string, string>;
  certificates: z.ZodType<string[]>;
}

export function kmsSchema({ defaultKeyFile, path, certificates }: KmsFields): z.ZodType<KmsConfig> {
  const url = z.url({ protocol: /^https?$/, error: 'Write a URL that starts with https://.' });
  const vaultPath = z.string().regex(/^\w[\w.-]*(\/\w[\w.-]*)*$/, 'Use letters, digits, dots, hyphens and slashes.');
  const local = mapping({ provider: z.enum(PROVIDERS).optional(), keyFile: path.default(defaultKeyFile) }).transform(
    ({ keyFile }): KmsConfig => ({ provider: 'local', keyFile }),
  );
  const aws = mapping({
    provider: z.literal('aws'),
    keyId: z.string().min(1, 'Give the id, ARN or alias of a symmetric key.'),
    region: z.string().optional(),
    endpoint: url.optional(),
  });
  const vault = mapping({
    provider: z.literal('vault'),
    address: url.refine((address) => address.startsWith('https:') || LOOPBACK.test(address), {
      error: 'Keys would cross the network in the clear.',
      params: { fix: 'Use https://, or a Vault Agent on loopback.' },
    }),
    key: vaultPath,
    mount: vaultPath.default('transit'),
    namespace: vaultPath.optional(),
    tokenFile: path.optional(),
    ca: certificates,
  });
  return chosenBy<KmsConfig>((kms) => {
    const named = hasKey(kms, 'provider') ? kms.provider : undefined;
    if (named === 'aws' || hasKey(kms, 'keyId')) return aws;
    return named === 'vault' || hasKey(kms, 'address') ? vault : local;
  });
}
