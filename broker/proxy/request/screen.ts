// The checks between decide and admit that no rule states: a hidden method, a foreign key, a signature that cannot be
// made again. They come first so that nobody is asked to approve a request which would then be refused.
import type { Readable } from 'node:stream';
import { type RequestHead, withBody } from '../../http/message.ts';
import type { SigningScope } from '../../inject/aws-hosts.ts';
import { hasSignedChunks, scopeOf, signsBody } from '../../inject/sigv4.ts';
import type { CancelToken } from '../../net/cancel-token.ts';
import { Refusal } from '../../net/refusal.ts';
import { credentialsFor } from '../../policy/decide.ts';
import type { Allowed } from '../../policy/decision.ts';
import type { Credential, Policy, Request } from '../../policy/model.ts';
import type { LeaseSource } from '../admit/leases.ts';
import { MAX_INSPECTED_BYTES, MAX_KEYED_BODY_BYTES } from '../bounds.ts';
import { screenKeys } from './foreign-keys.ts';
import { mayHoldKey } from './inspect.ts';
import { screenMethodField } from './method-field.ts';
import type { RequestBody } from './request-body.ts';

interface AllowedRequest {
  readonly policy: Policy;
  readonly decision: Allowed;
  readonly request: Request;
  readonly body: RequestBody;
}

export interface ScreenedRequest {
  /** The request as the guest sent it, with its body if that was read whole. */
  readonly original: Request;
  /** The head to send on. It holds no secret yet. */
  readonly head: RequestHead;
  /** Every credential that some rule sends to the request's host. */
  readonly hostCredentials: readonly Credential[];
  /** The credential to add. There is none if the guest brought a key of its own that a rule permits. */
  readonly credential?: Credential | undefined;
  readonly signingScope?: SigningScope | undefined;
  /** A body that was not read must be sent through this. */
  readonly screenBody: ((stream: Readable) => Readable) | undefined;
}

export async function screen(
  leases: LeaseSource,
  { policy, decision, request, body }: AllowedRequest,
  cancelToken: CancelToken,
): Promise<ScreenedRequest> {
  // An approval is bound to the body. For a git push, the commands that were already read are enough.
  if (decision.verdict === 'ask' && body.known === undefined) await body.readWhole(MAX_INSPECTED_BYTES);
  const screenBody = await screenMethodField(policy, request, body, cancelToken);
  const hostCredentials = credentialsFor(policy, request.host);
  if (hostCredentials.length === 0) {
    const original = withBody(request, body.whole);
    return { original, head: original, hostCredentials, screenBody };
  }

  const { credential, permits } = decision;
  const signingScope = signingScopeOf(request, credential, request.host);
  if (body.exists && mayHoldKey(request, hostCredentials)) await body.readWhole(MAX_KEYED_BODY_BYTES);
  if (signingScope && signsBody(request, signingScope)) await body.readWhole(MAX_INSPECTED_BYTES);
  const original = withBody(request, body.whole);
  const placeholders = Object.values(await cancelToken.race(leases.placeholders()));
  const { head, hasOwnKey } = screenKeys(original, { credentials: hostCredentials, credential, permits, placeholders });
  return { original, head, hostCredentials, credential: hasOwnKey ? undefined : credential, signingScope, screenBody };
}

/** The AWS service and region that the request will be signed for, if its credential signs. */
function signingScopeOf(head: RequestHead, credential: Credential | undefined, host: string): SigningScope | undefined {
  if (!credential?.sigv4) return undefined;
  if (hasSignedChunks(head)) {
    const fix = 'Turn off payload signing or chunked encoding in the client.';
    throw new Refusal(
      'unsupported_request',
      `A body whose chunks are signed one by one cannot be signed again. ${fix}`,
    );
  }
  const scope = scopeOf(head, host, credential.sigv4);
  if (scope) return scope;
  const fix = 'Sign the request with any keys, or have the policy name them under "sigv4".';
  throw new Refusal('unsupported_request', `The AWS service and region of ${host} are not known. ${fix}`);
}
