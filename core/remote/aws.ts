// What the clients of AWS services share. It loads no SDK.
import { codeOf, messageOf } from '../errors.ts';

export interface AwsOptions {
  readonly region?: string | undefined;
  readonly endpoint?: string | undefined;
}

export function regionOf(nameOrArn: string): string | undefined {
  return /^arn:[^:]+:[^:]+:([^:]+):/.exec(nameOrArn)?.[1];
}

/** Puts the kind of failure, which the SDK keeps apart, into the message. */
export function rethrowWithKind(cause: unknown): never {
  // A parser's message quotes the reply, which may hold a key.
  if (cause instanceof SyntaxError) throw new Error('the reply is not JSON');
  const kind = codeOf(cause) ?? (cause instanceof Error ? cause.name : 'Error');
  throw new Error(`${kind} (${messageOf(cause)})`, { cause });
}

/** The SDK's lines are pinned to ones that support Node 20, so its notice about later ones is only noise in a log. */
export function quietenSdk(): void {
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
}
