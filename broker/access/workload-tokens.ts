// What a client of `outkey broker` shows to say who it is, and under which policy.
import { randomBytes } from 'node:crypto';
import { errors, jwtVerify, SignJWT } from 'jose';
import { invalidInput, OutkeyError } from '../../core/errors.ts';
import { NAME, NAME_FIX } from '../../core/names.ts';

const AUDIENCE = 'outkey-broker-v1';
const MAX_LIFETIME_DAYS = 90;

export interface Workload {
  /** The workload's name and a random part. The audit log shows it as the sandbox. */
  readonly id: string;
  readonly policy: string;
  readonly subject: string | undefined;
  readonly expiresAt: number;
}

export async function issueWorkloadToken(
  key: Buffer,
  {
    name,
    policy,
    subject,
    lifetimeSeconds,
  }: Pick<Workload, 'policy' | 'subject'> & { name: string; lifetimeSeconds: number },
): Promise<Workload & { token: string }> {
  if (!NAME.test(name)) throw invalidInput('That is not a valid name for a workload.', NAME_FIX);
  if (lifetimeSeconds > MAX_LIFETIME_DAYS * 86_400) {
    throw invalidInput(`A token lasts at most ${MAX_LIFETIME_DAYS} days.`, 'Shorten --ttl.');
  }
  const id = `${name}-${randomBytes(6).toString('hex')}`;
  const exp = Math.ceil(Date.now() / 1000 + lifetimeSeconds);
  const token = await new SignJWT({ sub: id, aud: AUDIENCE, exp, policy, subject })
    .setProtectedHeader({ alg: 'HS256' })
    .sign(key);
  return { id, policy, subject, expiresAt: 1000 * exp, token };
}

export async function readWorkloadToken(key: Buffer, token: string): Promise<Workload> {
  try {
    const checks = { algorithms: ['HS256'], audience: AUDIENCE };
    const { payload } = await jwtVerify<{ sub: string; exp: number; policy: string; subject?: string }>(
      token,
      key,
      checks,
    );
    return { id: payload.sub, policy: payload.policy, subject: payload.subject, expiresAt: 1000 * payload.exp };
  } catch (error) {
    const fault = error instanceof errors.JWTExpired ? 'has expired' : 'was not issued by this broker';
    throw new OutkeyError('permission_denied', `The proxy token ${fault}.`, 'Get one from `outkey broker token`.');
  }
}
