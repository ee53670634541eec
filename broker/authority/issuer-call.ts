// The call that buys a token. It leaves as a guest's request would: recorded first, and past the same guards.
import { randomUUID } from 'node:crypto';
import { Readable } from 'node:stream';
import { OutkeyError } from '../../core/errors.ts';
import type { AuditWriter } from '../audit/writer.ts';
import { fromRawHeaders } from '../credentials/message.ts';
import { MintFault, type Token, type TokenRequest } from '../credentials/minter.ts';
import { minterFor, refreshTokenOf } from '../credentials/minters.ts';
import { targetOf } from '../policy/pattern.ts';
import type { Dialer } from '../proxy/dial.ts';
import type { Outgoing } from '../proxy/forward.ts';
import { Refusal } from '../proxy/refusal.ts';
import { Upstream } from '../proxy/upstream.ts';
import { mayGoTo } from './sealed-hosts.ts';
import type { OpenSecret } from './secrets.ts';
import type { OpenSecrets, TokenOrder } from './tokens.ts';

const DEADLINE_MS = 20_000;
const MAX_REPLY_BYTES = 64 * 1024;
const MAX_LIFETIME_MS = 86_400_000;
const TOKEN = /^[!-~]{1,8192}$/;
/** All that is ever quoted from a failure, since it could hold the secret. */
const KNOWN_ERROR =
  /\b(invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type|AccessDenied|InvalidClientTokenId|SignatureDoesNotMatch|ExpiredToken)\b/;

export async function callIssuer(
  order: TokenOrder,
  secrets: OpenSecrets,
  dial: Dialer,
  audit: AuditWriter,
): Promise<Token> {
  const { subject, policy, credential } = order;
  const minter = minterFor(credential.mint);
  const { query: _query, headers: _headers, ...target } = targetOf('POST', minter.url);
  const secret = secrets.get(credential.secret) as OpenSecret;
  const valueOf = (name = ''): OpenSecret['value'] | undefined => secrets.get(name)?.value;
  try {
    const sealed = [...secrets.values()].find((each) => !mayGoTo(each, target.host));
    if (sealed) throw new MintFault(`the secret "${sealed.name}" is sealed to other hosts than ${target.host}`);
    if (secrets.get(refreshTokenOf(credential) ?? '')?.source) {
      throw new MintFault('its refresh token is in an outside source, where the next one could not be stored');
    }
    const request = await minter.request(secret.value.reveal(), valueOf(refreshTokenOf(credential))?.reveal());

    const requestId = randomUUID();
    const grounds = { policy: policy.name, policyHash: policy.hash, rule: `minting a token for ${credential.name}` };
    audit.append(subject, {
      type: 'start',
      requestId,
      ...grounds,
      ...target,
      verdict: 'allow',
      secret: secret.name,
      secretVersion: secret.version,
    });
    const { status, text } = await post(request, { target, identity: valueOf(credential.certificate) }, dial).catch(
      (error: unknown) => {
        audit.append(subject, { type: 'end', requestId, status: null, error: 'mint_failed' });
        throw error;
      },
    );
    audit.append(subject, { type: 'end', requestId, status });

    if (status >= 300)
      throw new MintFault(`${target.host} answered ${status} (${KNOWN_ERROR.exec(text)?.[0] ?? 'no known cause'})`);
    return checked(() => minter.read(text));
  } catch (error) {
    if (!(error instanceof MintFault || error instanceof Refusal)) throw error;
    const message = `No token could be minted for "${credential.name}": ${error.message.replace(/\.$/, '')}.`;
    throw new OutkeyError('mint_failed', message, 'Ask the operator to check this credential and its secrets.');
  }
}

async function post(
  { headers, body }: TokenRequest,
  where: Pick<Outgoing, 'target' | 'identity'>,
  dial: Dialer,
): Promise<{ status: number; text: string }> {
  const bytes = Buffer.from(body);
  // GitHub refuses a request without a user agent.
  const fields = {
    accept: 'application/json',
    'user-agent': 'outkey',
    ...headers,
    'content-length': `${bytes.length}`,
  };
  const head = { headers: fromRawHeaders(Object.entries(fields).flat()), path: where.target.path, query: undefined };
  const upstream = new Upstream(dial, 2);
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(new MintFault(`no answer in ${DEADLINE_MS / 1000} s`)), DEADLINE_MS);
  try {
    const outgoing = { ...where, head, body: Readable.from([bytes]), signal: deadline.signal };
    const reply = await upstream.send({ ...outgoing, wantsHttp2: false, isWebSocket: false });
    let text = '';
    for await (const chunk of reply.body.setEncoding('utf8')) {
      if ((text += String(chunk)).length > MAX_REPLY_BYTES)
        throw new MintFault(`the reply exceeds ${MAX_REPLY_BYTES} bytes`);
    }
    return { status: reply.status, text };
  } finally {
    clearTimeout(timer);
    await upstream.destroy();
  }
}

function checked(read: () => Token): Token {
  let token: Token;
  try {
    token = read();
  } catch {
    throw new MintFault('the reply holds no token');
  }
  if (!TOKEN.test(token.value)) throw new MintFault('the token is not text that a header can carry');
  if (!(token.lifetimeMs > 0)) throw new MintFault("the token has expired already, by this host's clock");
  return { ...token, lifetimeMs: Math.min(token.lifetimeMs, MAX_LIFETIME_MS) };
}
