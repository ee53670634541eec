// Signed heads state how far a chain had come. Whoever has the public key can check them.
import { createPrivateKey, createPublicKey, type KeyObject } from 'node:crypto';
import { CompactSign, compactVerify } from 'jose';
import { z } from 'zod';

/** What goes before a seed to make it an Ed25519 key in PKCS #8 (RFC 8410). */
const PKCS8_PREFIX = Buffer.from('302e020100300506032b657004220420', 'hex');

export const signedHeadSchema = z.object({
  v: z.literal(1),
  chain: z.string(),
  /** Chains are numbered from 1 without gaps, so that a chain that is removed along with its signed head is noticed. */
  number: z.int(),
  /** The chain with the number before, so that no new one can take the number of one that was removed. */
  follows: z.string().optional(),
  records: z.int(),
  /** The last record's hash, or the chain's id if it has no records. */
  hash: z.string(),
  state: z.enum(['open', 'closed', 'retired']),
  time: z.string(),
});
export type SignedHead = z.output<typeof signedHeadSchema>;

/** The manifest starts an export, so that a chain cannot be dropped from its end. */
export const manifestSchema = z.object({ v: z.literal(1), chains: z.int(), time: z.string() });

/**
 * The seal ends an export, so that it cannot be mixed with an earlier one, or changed where no signed head covers it.
 */
export const sealSchema = z.object({ v: z.literal(1), digest: z.string(), time: z.string() });

export interface AuditKeys {
  readonly privateKey: KeyObject;
  readonly publicKey: KeyObject;
}

export function keysFrom(seed: Buffer): AuditKeys {
  const privateKey = createPrivateKey({ key: Buffer.concat([PKCS8_PREFIX, seed]), format: 'der', type: 'pkcs8' });
  return { privateKey, publicKey: createPublicKey(privateKey) };
}

export function pemOf(publicKey: KeyObject): string {
  return publicKey.export({ type: 'spki', format: 'pem' }).toString();
}

export function sign(statement: object, { privateKey }: AuditKeys): Promise<string> {
  const payload = Buffer.from(JSON.stringify({ ...statement, v: 1, time: new Date().toISOString() }));
  return new CompactSign(payload).setProtectedHeader({ alg: 'EdDSA' }).sign(privateKey);
}

/** Returns undefined unless this key signed the statement. */
export async function readSigned<Statement>(
  jws: string,
  publicKey: KeyObject,
  schema: z.ZodType<Statement>,
): Promise<Statement | undefined> {
  try {
    const { payload } = await compactVerify(jws, publicKey, { algorithms: ['EdDSA'] });
    return schema.parse(JSON.parse(Buffer.from(payload).toString()));
  } catch {
    return undefined;
  }
}
