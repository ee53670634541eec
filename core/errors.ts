/** Every way that Outkey can fail, with the HTTP status that reports it. The codes are stable. */
const STATUS_BY_CODE = {
  invalid_input: 400,
  invalid_config: 400,
  invalid_policy: 400,
  missing_secret: 400,
  unauthenticated: 401,
  permission_denied: 403,
  consent_denied: 403,
  consent_lapsed: 403,
  not_found: 404,
  conflict: 409,
  snapshot_unusable: 409,
  memory_unusable: 409,
  too_large: 413,
  over_quota: 429,
  internal: 500,
  corrupt_data: 500,
  host_failure: 500,
  guest_failure: 502,
  mint_failed: 502,
  consent_failed: 502,
  not_set_up: 503,
  unavailable: 503,
  at_capacity: 503,
  kms_unavailable: 503,
  audit_unavailable: 503,
} as const;

/** `outkey down` alone would leave guests offline until some command starts the next daemon. */
export const HOW_TO_RESTART = 'Run `outkey restart`.';

export type ErrorCode = keyof typeof STATUS_BY_CODE;

/** A failure that a person can act on: `message` names the cause and `fix` the likely remedy. */
export class OutkeyError extends Error {
  override readonly name = 'OutkeyError';
  readonly code: ErrorCode;
  readonly fix: string;

  constructor(code: ErrorCode, message: string, fix: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
    this.fix = fix;
  }

  get status(): number {
    return STATUS_BY_CODE[this.code];
  }
}

/** A fleet's database gave no answer, so what was asked of it may or may not have happened. */
export class DatabaseDown extends OutkeyError {
  constructor(host: string, reason: string, options?: ErrorOptions) {
    const fix = /SSL|certificate/i.test(reason)
      ? 'Give the server a certificate, and its root as ?sslrootcert=FILE in fleet.database. On a network that you trust, add ?sslmode=disable.'
      : 'Check that PostgreSQL is up, and fleet.database in config.yaml.';
    super('unavailable', `The database at ${host} cannot be used: ${reason}.`, fix, options);
  }
}

export function invalidInput(message: string, fix: string, options?: ErrorOptions): OutkeyError {
  return new OutkeyError('invalid_input', message, fix, options);
}

export function invalidConfig(message: string, fix: string, options?: ErrorOptions): OutkeyError {
  return new OutkeyError('invalid_config', message, fix, options);
}

export function invalidPolicy(message: string, fix: string, options?: ErrorOptions): OutkeyError {
  return new OutkeyError('invalid_policy', message, fix, options);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The `code` of a Node system error, such as `ENOENT`, or of an `OutkeyError`. */
export function codeOf(error: unknown): string | undefined {
  return error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}

export function isDiskFull(error: unknown): boolean {
  return ['ENOSPC', 'EDQUOT', 'SQLITE_FULL'].includes(codeOf(error) ?? '');
}
