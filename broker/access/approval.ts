// A question to a person, as the API, the command line and the console show it.

/** What the approver is shown. The method, URL, operations, headers and body come from the guest, and are untrusted. */
export interface ApprovalRequest {
  readonly method: string;
  /** The URL, with its query. */
  readonly url: string;
  readonly operations: readonly string[];
  readonly headers: readonly (readonly [name: string, value: string])[];
  /** The body, or only its start if `isBodyCut`. */
  readonly body: string;
  readonly isBodyCut: boolean;
  /** The body lists a push's refs, and a pack with their commits follows it. */
  readonly hasPack?: boolean | undefined;
  /** The rules allow the request, and promoting its sandbox approves it. */
  readonly isHeldWrite?: boolean | undefined;
  readonly rule: string;
  readonly reason: string | null;
  readonly secret: string | null;
}

/** An approval is `used` once its request is admitted, and `withdrawn` once no answer could let that request pass. */
export type ApprovalState = 'pending' | 'approved' | 'denied' | 'used' | 'withdrawn' | 'expired';

export interface ApprovalStatus {
  readonly state: ApprovalState;
  /** Who answered, if anyone did. */
  readonly by: string | null;
  /** The reason for the answer or the withdrawal. */
  readonly note: string | null;
  readonly expiresAt: string;
}

/** Once the agent has the answer, the request's query, headers and body are no longer kept. */
export interface Approval extends ApprovalRequest, ApprovalStatus {
  readonly id: string;
  readonly sandbox: string;
  readonly createdAt: string;
  /** The client still waits on its connection. Otherwise it gets the answer when it sends the request again. */
  readonly isClientWaiting: boolean;
  /** A request has been given the answer. */
  readonly isDelivered: boolean;
}

export function describeStatus({ state, by, note }: ApprovalStatus): string {
  if (state === 'pending') return 'is pending';
  if (state === 'expired')
    return by === null ? 'expired without an answer' : `was approved by ${by}, and expired unused`;
  if (state === 'withdrawn') return `was withdrawn (${note})`;
  return state === 'used' ? `was approved by ${by}, and has been used` : `was ${state} by ${by}`;
}
