// What `ConsentService` takes and gives. The API passes these on as they are.

export interface ConsentRequest {
  /** The name of an applied policy, or for an admin a policy's text. */
  readonly policy: string | { readonly text: string; readonly file: string };
  readonly credential: string;
  readonly subject?: string | undefined;
  /** Lets another account take the place of the one that is connected. */
  readonly replace?: boolean | undefined;
}

export interface StartedConsent {
  /** Where to send the user. */
  readonly url: string;
  readonly expiresAt: string;
}

export interface StartedDeviceConsent extends StartedConsent {
  /** Names the consent in polls. */
  readonly id: string;
  /** What the user enters at `url`. */
  readonly userCode: string;
  readonly intervalSeconds: number;
}

export interface Connected {
  readonly state: 'connected';
  readonly policy: string;
  readonly credential: string;
  readonly subject: string | null;
  readonly secret: string;
  readonly version: number;
  readonly account: string | null;
  /** The scopes that were asked for, and that the provider says were not given. */
  readonly missingScopes: readonly string[];
}

export type Polled = Connected | { readonly state: 'pending'; readonly intervalSeconds: number };

/** Whether a subject has its own secret for one of a policy's credentials. */
export interface SubjectCredential {
  readonly credential: string;
  readonly secret: string;
  readonly state: 'set' | 'missing' | 'lapsed';
  readonly account: string | null;
  /** Whether a consent can set it. */
  readonly connectable: boolean;
}
