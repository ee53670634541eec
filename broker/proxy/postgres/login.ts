// Logs in to a server whose certificate is verified. With SCRAM the password never leaves the broker, not even for the
// server. Until that has proved itself, nothing that it says is shown to the guest but an error's code.
import type { Socket } from 'node:net';
import { serialize } from 'pg-protocol';
import sasl from 'pg/lib/crypto/sasl.js';
import type { Secret } from '../../../core/secret.ts';
import { Refusal } from '../../net/refusal.ts';
import { type Startup, startupMessage } from './startup.ts';
import { HEADER_BYTES, LENGTH_BYTES, readBytes } from './wire.ts';

/** A server's default is 4,096. Each costs the worker time. */
const MAX_ITERATIONS = 100_000;
/** All that a server may send before it is ready for a query. */
const MAX_LOGIN_BYTES = 64 * 1024;
const AUTHENTICATION = { ok: 0, sasl: 10, saslContinue: 11, saslFinal: 12 };
const KEY_BYTES = 8;

const CAUSES: Readonly<Record<string, string>> = {
  '28P01': 'The password is wrong, or the role does not exist. Ask the operator to check the secret and the policy.',
  '28000': "Ask the operator to check the server's pg_hba.conf, and that the role may log in.",
  '3D000': 'The database does not exist.',
  '53300': 'It has too many connections. Close some, or try again later.',
  '57P03': 'It is starting or stopping. Try again later.',
};

export interface Login {
  readonly host: string;
  readonly role: string;
  readonly password: Secret;
  readonly startup: Startup;
}

export interface LoggedIn {
  /** The server's parameters and notices, and then its ReadyForQuery. */
  readonly greeting: readonly Buffer[];
  /** The process id and the key that cancel a query, if the server gave them. */
  readonly cancelKey: Buffer | undefined;
}

/** The server has refused the login. The message is the broker's own, since it goes into the audit log. */
export class LoginRefused extends Refusal {
  /** The server's ErrorResponse, if the guest may see it. */
  response: Buffer | undefined;
}

export async function logIn(server: Socket, login: Login): Promise<LoggedIn> {
  const replies = new Replies(server, login);
  server.write(startupMessage(login.role, login.startup));
  await authenticate(server, replies, login);
  replies.isProved = true;
  await replies.authentication(AUTHENTICATION.ok);
  const greeting: Buffer[] = [];
  let cancelKey: Buffer | undefined;
  for (;;) {
    const { type, body, whole } = await replies.next();
    if (type === 'K' && body.length === KEY_BYTES) cancelKey = body;
    else if (!'SNZ'.includes(type)) throw failure(login, 'it sent a message that has no place in a login');
    else greeting.push(whole);
    if (type === 'Z') return { greeting, cancelKey };
  }
}

async function authenticate(server: Socket, replies: Replies, login: Login): Promise<void> {
  const mechanisms = (await replies.authentication(AUTHENTICATION.sasl)).split('\0');
  try {
    const session = sasl.startSession(mechanisms, server, MAX_ITERATIONS);
    server.write(serialize.sendSASLInitialResponseMessage(session.mechanism, session.response));
    const challenge = await replies.authentication(AUTHENTICATION.saslContinue);
    await sasl.continueSession(session, login.password.reveal(), challenge, server);
    server.write(serialize.sendSCRAMClientFinalMessage(session.response));
    sasl.finalizeSession(session, await replies.authentication(AUTHENTICATION.saslFinal));
  } catch (error) {
    if (error instanceof Refusal) throw error;
    // The library's messages quote the server.
    throw failure(login, `its SCRAM signature or challenge is wrong, or it asks for over ${MAX_ITERATIONS} iterations`);
  }
}

class Replies {
  /** The server has shown that it holds the role's verifier. */
  isProved = false;
  readonly #server: Socket;
  readonly #login: Login;
  readonly #ended: Refusal;
  #bytesLeft = MAX_LOGIN_BYTES;

  constructor(server: Socket, login: Login) {
    this.#server = server;
    this.#login = login;
    this.#ended = failure(login, 'it closed the connection');
  }

  async next(): Promise<{ type: string; body: Buffer; whole: Buffer }> {
    const header = await readBytes(this.#server, HEADER_BYTES, this.#ended);
    const length = header.readUInt32BE(1);
    if (length < LENGTH_BYTES || (this.#bytesLeft -= length) < 0)
      throw failure(this.#login, `its messages are malformed, or longer than ${MAX_LOGIN_BYTES} bytes`);
    const body = await readBytes(this.#server, length - LENGTH_BYTES, this.#ended);
    const [type, whole] = [header.toString('latin1', 0, 1), Buffer.concat([header, body])];
    if (type === 'E') throw this.#refusalOf(body, whole);
    return { type, body, whole };
  }

  /** Gives the data of the next message, which must be this step of the authentication. */
  async authentication(step: number): Promise<string> {
    const { type, body } = await this.next();
    if (type === 'R' && body.length >= LENGTH_BYTES && body.readUInt32BE() === step)
      return body.toString('utf8', LENGTH_BYTES);
    const fix = "Ask the operator to set scram-sha-256 in pg_hba.conf, and to store the role's password in that form.";
    throw failure(this.#login, 'it does not follow SCRAM, which is the only way that the broker logs in', fix);
  }

  #refusalOf(body: Buffer, whole: Buffer): LoginRefused {
    const { host, role, password } = this.#login;
    const fields = body.toString('latin1').split('\0');
    const code = fields.find((field) => /^C[\dA-Z]{5}$/.test(field))?.slice(1) ?? 'no code';
    const cause = CAUSES[code] ?? "The server's log has the details.";
    const refused = new LoginRefused('login_failed', `${host} refused the login of "${role}" (${code}). ${cause}`);
    // A pooler may hold the password itself, and could quote it.
    if (this.isProved && !whole.includes(password.reveal())) refused.response = whole;
    return refused;
  }
}

export function failure({ host }: Pick<Login, 'host'>, cause: string, fix = "The server's log may say more."): Refusal {
  return new Refusal('login_failed', `The login at ${host} failed: ${cause}. ${fix}`);
}
