// What the ways of minting a token have in common.
import { createPrivateKey } from 'node:crypto';
import { type JWTPayload, SignJWT } from 'jose';
import { pemBlocksOf } from '../../core/pem.ts';

/** One way of trading a long-lived secret for a token that expires. Only the authority ever sees that secret. */
export interface Minter {
  /** The default is POST. */
  readonly method?: 'GET';
  /** Throws a `MintFault` if the secret is not of this kind. */
  request(secret: string, refreshToken: string | undefined): Promise<TokenRequest>;
  /** Throws unless the reply holds a token. */
  read(reply: string): Token;
  /**
   * Reads the refresh token that replaces the one that was sent. It counts even if the rest of the reply is of no use.
   */
  nextRefreshToken?(reply: string): string | undefined;
  /** How the broker answers an SDK that asks for a token itself. */
  answer?(placeholder: string): { status: number; json: object };
  /**
   * Makes stand-ins for an SDK that signs its request for a token. `privateKey` is well-formed, and grants no access.
   */
  decoy?(privateKey: string, placeholder: string): GuestValues;
}

export interface TokenRequest {
  readonly headers: Readonly<Record<string, string>>;
  readonly query?: string;
  readonly body?: string;
}

export interface Token {
  readonly value: string;
  readonly lifetimeMs: number;
}

/** The placeholders and stand-in files that a guest finds in place of keys. */
export interface GuestValues {
  readonly env: Readonly<Record<string, string>>;
  /** The text of each file, by the variable that is to hold its path. */
  readonly files?: Readonly<Record<string, string>>;
}

/** The error's message finishes "No token could be minted: …", and quotes neither a secret nor a reply. */
export class MintFault extends Error {}

/** The provider will never take the user's token again. */
export class Lapsed extends Error {}

/** The lifetime of a token that the broker makes up, and of one whose issuer names none. */
export const HOUR_SECONDS = 3600;

/** Allows for an issuer whose clock is behind. */
const BACKDATE_SECONDS = 60;
/** GitHub takes no more than ten minutes. */
const LIFETIME_SECONDS = 540;

/** A short-lived JWT that proves who asks for a token (RFC 7523). */
export async function signAssertion(pem: string, claims: JWTPayload, kid?: string): Promise<string> {
  const issuedAt = Math.floor(Date.now() / 1000) - BACKDATE_SECONDS;
  const jwt = new SignJWT({ ...claims, iat: issuedAt, exp: issuedAt + LIFETIME_SECONDS });
  try {
    const key = createPrivateKey(pemBlocksOf(pem).find(({ label }) => label.endsWith('PRIVATE KEY'))?.pem ?? '');
    return await jwt.setProtectedHeader({ alg: 'RS256', typ: 'JWT', kid }).sign(key);
  } catch {
    throw new MintFault('its secret holds no unencrypted RSA private key of 2048 bits or more, as PEM');
  }
}
