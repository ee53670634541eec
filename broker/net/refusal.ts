/** Every reason why the broker answers in the origin's place. Null means that no HTTP reply is possible. */
const STATUS_BY_ERROR = {
  denied_by_rule: 403,
  no_matching_rule: 403,
  ambiguous_path: 403,
  unreadable_request: 403,
  revoked: 403,
  policy_changed: 403,
  approval_denied: 403,
  approval_timeout: 403,
  invalid_host: 403,
  host_mismatch: 403,
  unsupported_request: 403,
  foreign_key: 403,
  sealed_secret: 403,
  consent_lapsed: 403,
  address_refused: 403,
  malformed_request: 400,
  proxy_token_required: 407,
  request_too_large: 431,
  body_too_large: 413,
  rate_limited: 429,
  token_budget: 429,
  tokens_reserved: 429,
  too_many_approvals: 429,
  audit_budget: 429,
  inspection_budget: 429,
  internal: 500,
  upstream_unreachable: 502,
  upstream_certificate: 502,
  upstream_failed: 502,
  unscannable_reply: 502,
  login_failed: 502,
  mint_failed: 502,
  missing_secret: 503,
  unusable_secret: 503,
  corrupt_data: 503,
  kms_unavailable: 503,
  audit_unavailable: 503,
  unavailable: 503,
  too_many_connections: null,
  too_many_handshakes: null,
  too_many_certificates: null,
  too_many_pipelined: null,
  too_many_streams: null,
  unknown_protocol: null,
  handshake_failed: null,
  certificate_rejected: null,
  timeout: null,
  connection_closed: null,
} as const;

export type RefusalCode = keyof typeof STATUS_BY_ERROR;

const FAILURES_TO_CONNECT: readonly RefusalCode[] = ['address_refused', 'upstream_unreachable', 'upstream_certificate'];

/** After such an error, the origin has not seen the request. */
export function isFailureToConnect(error: string | undefined): boolean {
  return FAILURES_TO_CONNECT.some((code) => code === error);
}

/** The message goes to the guest and into the audit log, so it never quotes a header, a query or an origin. */
export class Refusal extends Error {
  override readonly name = 'Refusal';
  readonly error: RefusalCode;
  readonly retryAfterSeconds: number;

  constructor(error: RefusalCode, reason: string, retryAfterSeconds = 1) {
    super(reason);
    this.retryAfterSeconds = retryAfterSeconds;
    this.error = error;
  }

  get status(): number | null {
    return STATUS_BY_ERROR[this.error];
  }

  /** Whether the broker said no, as opposed to failing at something allowed. */
  get isDenial(): boolean {
    return this.status !== null && this.status < 500;
  }
}

export const CLOSED = new Refusal(
  'connection_closed',
  'The connection to the client closed before the reply was complete.',
);
