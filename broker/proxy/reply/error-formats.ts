// A refusal in the client's own protocol, so that whoever runs the client sees the reason.
import { parseJson } from '../../../core/text.ts';
import { mediaTypeOf, type RequestHead, valuesOf } from '../../http/message.ts';
import { signaturesIn } from '../../inject/sigv4.ts';
import type { Refusal } from '../../net/refusal.ts';
import { ifReadable } from '../../policy/fields.ts';
import { packet, parsePush } from '../../policy/operations/git.ts';
import { MAX_KEYED_BODY_BYTES } from '../bounds.ts';
import { errorFormOf } from './client-errors.ts';
import { type AuditReference, jsonReply, lineOf, refusalReply, type WholeReply } from './refusal-reply.ts';

/** JSON-RPC leaves -32000 to -32099 to servers. */
const JSON_RPC_REFUSED = -32_003;
const GRPC_CODES: Readonly<Record<number, number>> = { 403: 7, 413: 8, 429: 8, 500: 13, 502: 14, 503: 14 };
const GRPC_INVALID_ARGUMENT = 3;
const MAX_BAND_BYTES = 990;

interface Context {
  /** The request, with as much of its body as was read. */
  readonly request: RequestHead;
  readonly usual: WholeReply;
  readonly fields: Omit<AuditReference, 'approval'> & { readonly error: string; readonly reason: string };
  /** The whole refusal in one line. */
  readonly line: string;
}

const FORMATS = [modelVendor, grpc, gitPush, git, aws, jsonRpc, graphql, responsesSocket, sdk, page];

export function replyFor(request: RequestHead | undefined, refusal: Refusal, reference: AuditReference): WholeReply {
  const { rule, requestId, approval } = reference;
  const usual = refusalReply(refusal, reference);
  if (!request) return usual;
  const fields = { error: refusal.error, reason: refusal.message, rule, requestId, approval: approval?.id };
  const line = lineOf(refusal, requestId);
  for (const format of FORMATS) {
    const reply = format({ request, usual, fields, line });
    if (reply) return reply;
  }
  return usual;
}

/** Both vendors' SDKs obey x-should-retry. OpenAI's other clients give up at the code insufficient_quota. */
function modelVendor({ request, usual, fields, line }: Context): WholeReply | undefined {
  const isSpent = fields.error === 'token_budget';
  if (!isSpent && fields.error !== 'tokens_reserved') return undefined;
  const code = isSpent ? 'insufficient_quota' : 'rate_limit_exceeded';
  const json = request.path.startsWith('/v1/messages')
    ? { type: 'error', error: { type: 'rate_limit_error', message: line } }
    : { error: { message: line, type: code, param: null, code } };
  const reply = retyped(usual, 'application/json', jsonReply(usual.status, { ...fields, ...json }).body);
  return isSpent ? { ...reply, headers: { ...reply.headers, 'x-should-retry': 'false' } } : reply;
}

function grpc({ request, usual, line }: Context): WholeReply | undefined {
  const type = mediaTypeOf(request);
  if (!/^application\/grpc(-web)?(\+|$)/.test(type)) return undefined;
  const code = String(GRPC_CODES[usual.status] ?? GRPC_INVALID_ARGUMENT);
  return {
    status: 200,
    headers: {
      'content-type': 'application/grpc',
      'grpc-status': code,
      'grpc-message': encodeURIComponent(Buffer.from(line).toString()),
    },
  };
}

/** Git shows the body of a failed push only if it is a report on each ref. */
function gitPush({ request, line }: Context): WholeReply | undefined {
  if (!isGit(request) || !request.path.endsWith('/git-receive-pack')) return undefined;
  const { updates = [], capabilities = [] } = ifReadable(() => parsePush(request.body ?? '')) ?? {};
  if (!capabilities.some((name) => name.startsWith('report-status'))) return undefined;
  const reason = Buffer.from(line).toString('latin1');
  let report = `${packet('unpack ok\n')}${updates.map(({ ref }) => packet(`ng ${ref} ${reason}\n`)).join('')}0000`;
  if (capabilities.includes('side-band-64k')) {
    report = `${report.replace(new RegExp(`.{1,${MAX_BAND_BYTES}}`, 'gs'), (part) => packet(`\u0001${part}`))}0000`;
  }
  return {
    status: 200,
    headers: { 'content-type': 'application/x-git-receive-pack-result' },
    awaitsUpload: true,
    body: Buffer.from(report, 'latin1'),
  };
}

/** Git prints plain text. The status is never 401, at which git would forget its credential. */
function git({ request, usual, line }: Context): WholeReply | undefined {
  return isGit(request) ? retyped(usual, 'text/plain; charset=utf-8', `${line}\n`) : undefined;
}

function aws({ request, usual, fields, line }: Context): WholeReply | undefined {
  const [signature] = valuesOf(request.headers, 'authorization').length > 0 ? signaturesIn(request) : [];
  if (!signature) return undefined;
  const code = usual.status === 403 ? 'AccessDenied' : fields.error;
  const isXml = signature.service === 's3' || mediaTypeOf(request).endsWith('urlencoded');
  if (!isXml)
    return retyped(usual, 'application/json', jsonReply(usual.status, { ...fields, __type: code, message: line }).body);
  const error = `<Error><Code>${code}</Code><Message>${line.replace(/[<>&]/g, (mark) => `&#${mark.charCodeAt(0)};`)}</Message></Error>`;
  return retyped(
    usual,
    'application/xml',
    signature.service === 's3' ? error : `<ErrorResponse>${error}</ErrorResponse>`,
  );
}

/** At any other status, MCP clients report a broken transport and drop the reason. */
function jsonRpc({ request, fields, line }: Context): WholeReply | undefined {
  const parsed = jsonOf(request);
  const calls = ([parsed].flat() as ({ jsonrpc?: unknown; id?: unknown } | undefined)[]).filter(
    (message) => message?.jsonrpc === '2.0' && ['string', 'number'].includes(typeof message.id),
  );
  const errors = calls
    .slice(0, 100)
    .map((call) => ({ jsonrpc: '2.0', id: call?.id, error: { code: JSON_RPC_REFUSED, message: line, data: fields } }));
  return errors[0] && jsonReply(200, Array.isArray(parsed) ? errors : errors[0]);
}

function graphql({ request, usual, fields, line }: Context): WholeReply | undefined {
  if (!/\/graphql\/?$/.test(request.path)) return undefined;
  return retyped(
    usual,
    'application/json',
    jsonReply(usual.status, { ...fields, message: line, errors: [{ message: line }] }).body,
  );
}

function sdk({ request, usual, fields, line }: Context): WholeReply | undefined {
  const form = errorFormOf(request);
  if (!form) return undefined;
  const {
    status = usual.status,
    json,
    text,
    headers,
    statusText,
  } = form({ status: usual.status, code: fields.error, line });
  const reply =
    text === undefined
      ? retyped(usual, 'application/json', jsonReply(status, { ...fields, message: line, ...json }).body)
      : retyped(usual, 'text/plain; charset=utf-8', `${text}\n`);
  return { ...reply, status, statusText, headers: { ...reply.headers, ...headers } };
}

/** Browsers send this header when they open a page, and never from a script. Plain text can run nothing. */
function page({ request, usual, line }: Context): WholeReply | undefined {
  if (valuesOf(request.headers, 'upgrade-insecure-requests').length === 0) return undefined;
  const reply = retyped(usual, 'text/plain; charset=utf-8', `${line}\n`);
  return { ...reply, headers: { ...reply.headers, 'x-content-type-options': 'nosniff' } };
}

/** Codex retries a WebSocket to the Responses API for 17 s, unless a 426 tells it to fall back to HTTP. */
function responsesSocket({ request, usual }: Context): WholeReply | undefined {
  const isRefusedSocket = usual.status === 403 && 'isWebSocket' in request && request.isWebSocket;
  return isRefusedSocket && request.path.endsWith('/v1/responses') ? { ...usual, status: 426 } : undefined;
}

function isGit({ headers, path }: RequestHead): boolean {
  return (
    /^J?git\//i.test(valuesOf(headers, 'user-agent').join()) && /\/(info\/refs|git-(upload|receive)-pack)$/.test(path)
  );
}

function jsonOf(request: RequestHead): unknown {
  const body = request.decodedBody ?? request.body;
  if (!body?.includes('"jsonrpc"') || body.length > MAX_KEYED_BODY_BYTES) return undefined;
  return parseJson(Buffer.from(body, 'latin1').toString());
}

function retyped(usual: WholeReply, type: string, body: WholeReply['body']): WholeReply {
  return { ...usual, headers: { ...usual.headers, 'content-type': type }, body };
}
