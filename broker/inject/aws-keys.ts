import { z } from 'zod';
import { parseJson } from '../../core/text.ts';

export interface AwsKeys {
  readonly accessKeyId: string;
  readonly secretAccessKey: string;
  readonly sessionToken?: string | undefined;
}

export const AWS_KEYS_FORM = 'ACCESS_KEY_ID:SECRET_ACCESS_KEY';

const part = z.string().regex(/^[!-~]+$/);
const keysSchema = z.object({ AccessKeyId: part, SecretAccessKey: part, SessionToken: part.optional() });

/** Reads `ID:SECRET`, `ID:SECRET:TOKEN`, or the JSON that `aws configure export-credentials` prints. */
export function readAwsKeys(secret: string): AwsKeys | undefined {
  const [AccessKeyId, SecretAccessKey, SessionToken] = secret.split(':');
  const given = secret.startsWith('{') ? parseJson(secret) : { AccessKeyId, SecretAccessKey, SessionToken };
  const keys = keysSchema.safeParse(given).data;
  return (
    keys && { accessKeyId: keys.AccessKeyId, secretAccessKey: keys.SecretAccessKey, sessionToken: keys.SessionToken }
  );
}

export function placeholderKeyId(placeholder: string): string {
  return `AKIA${placeholder.replace(/[:.]/g, '').padStart(16, '0').slice(-16).toUpperCase()}`;
}
