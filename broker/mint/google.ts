import { decodeProtectedHeader } from 'jose/decode/protected_header';
import { z } from 'zod';
import { parseJson } from '../../core/text.ts';
import { FORM_TYPE } from '../http/message.ts';
import type { GoogleMint } from '../policy/mint-kinds.ts';
import { type Minter, MintFault, signAssertion } from './minter.ts';
import { answerWithPlaceholder, readAccessToken } from './oauth2.ts';

const keyFileSchema = z.object({ client_email: z.string(), private_key: z.string(), private_key_id: z.string() });

export function googleMinter({ tokenUrl, scopes, subject, project }: GoogleMint): Minter {
  return {
    async request(secret) {
      const { client_email, private_key, private_key_id } = readKeyFile(secret);
      const claims = { iss: client_email, aud: tokenUrl, scope: scopes.join(' '), sub: subject };
      const form = new URLSearchParams({
        grant_type: 'urn:ietf:params:oauth:grant-type:jwt-bearer',
        assertion: await signAssertion(private_key, claims, private_key_id),
      });
      return { headers: { 'content-type': FORM_TYPE }, body: form.toString() };
    },
    read: readAccessToken,
    answer: answerWithPlaceholder,
    decoy(privateKey, placeholder) {
      const file = {
        type: 'service_account',
        project_id: project,
        private_key_id: placeholder,
        private_key: privateKey,
        client_email: 'agent@outkey.invalid',
        token_uri: tokenUrl,
      };
      return { env: {}, files: { GOOGLE_APPLICATION_CREDENTIALS: JSON.stringify(file) } };
    },
  };
}

/**
 * Cloud clients skip the token endpoint, and sign a token of their own. A token made from our stand-in key file has the
 * placeholder as its key id.
 */
export function keyIdOf(token: string): string | undefined {
  try {
    return decodeProtectedHeader(token).kid;
  } catch {
    return undefined;
  }
}

function readKeyFile(secret: string): z.output<typeof keyFileSchema> {
  const file = keyFileSchema.safeParse(parseJson(secret)).data;
  if (file) return file;
  throw new MintFault("its secret is not a service account's JSON key file");
}
