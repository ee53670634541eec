// What the console's page and its listener agree on. The page is built from this file too, so it imports nothing.

export const PAGES = ['sandboxes', 'audit', 'approvals', 'policies', 'secrets'] as const;
export type Page = (typeof PAGES)[number];

/** A POST gives a `SessionView`, a GET says whether the session lasts, and a DELETE signs out. */
export const SESSION_PATH = '/session';
/** A GET gives a `SignInMethod`, and a POST a `StartedSignIn`. */
export const SIGN_IN_PATH = '/sign-in';
/** The provider sends the browser back to this page, which passes its query on to `SESSION_PATH`. */
export const CALLBACK_PATH = '/callback';
/** A link's code is in the fragment, which a browser sends to no server. */
export const LINK_PREFIX = '#sign-in=';

/** A hidden tab calls this to count the waiting requests. It does not keep the session from going idle. */
export const BACKGROUND_APPROVALS = '/v1/approvals?background';

export interface SignInLink {
  url: string;
  actor: string;
  expiresAt: string;
}

export interface SignInMethod {
  /** The identity provider's host. Without one, people sign in by link. */
  provider: string | null;
}

export interface StartedSignIn {
  /** The provider's page. */
  url: string;
  /** The tab keeps this, and shows it to finish. It appears in no URL. */
  ticket: string;
}

export interface SessionView {
  token: string;
  actor: string;
  tenant: string;
  role: string;
  isOwner: boolean;
  /** What the session may call, in lines such as `GET /v1/policies/:name`. */
  routes: string[];
}
