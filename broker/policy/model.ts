// A compiled policy is plain data, so that it can be sent to a worker as it is.
import type { Injection } from '../credentials/kinds.ts';
import type { Mint } from '../credentials/minters.ts';
import type { Scope } from '../credentials/sigv4.ts';

export type Scheme = 'http' | 'https';

/** Guards on a host that has a credential, which an allow rule can lift. */
export const PERMITS = ['cookies', 'foreign-keys', 'ranges'] as const;
export type Permit = (typeof PERMITS)[number];

export interface Policy {
  readonly name: string;
  /** SHA-256 of `text`, in hex. */
  readonly hash: string;
  readonly text: string;
  readonly credentials: readonly Credential[];
  /** Sorted, so that their order in the file cannot show in a decision. */
  readonly rules: readonly Rule[];
  readonly opaque: readonly Opaque[];
  readonly tests: readonly PolicyTest[];
}

export interface Credential {
  readonly name: string;
  readonly secret: string;
  /** Variables in which the guest finds the placeholder. */
  readonly env: readonly string[];
  /** Those that the guest sent are filled. If it sent none, the first is. */
  readonly inject: readonly Injection[];
  /** The secret signs requests, and has no slot. */
  readonly sigv4?: Partial<Scope> | undefined;
  /** The secret buys a token, which is sent in its place. */
  readonly mint?: Mint | undefined;
  /** The secret that holds a client certificate and its key. */
  readonly certificate?: string | undefined;
  /** Names what is sent. Two credentials with one source share a lease, and a token. */
  readonly source: string;
  /** The host patterns of the rules that use it. */
  readonly hosts: readonly string[];
}

export interface Rule {
  readonly verdict: Verdict;
  /** Its `id`, else its text. */
  readonly label: string;
  readonly line: number;
  readonly pattern: Pattern;
  readonly credential: Credential | undefined;
  /** Marks that credential's token endpoint, which the broker answers itself. */
  readonly answers?: Credential;
  readonly permits: readonly Permit[];
  readonly reason: string | undefined;
}

/** A host whose traffic passes unread. No rule can concern it. */
export interface Opaque {
  readonly kind: 'tls' | 'tcp';
  /** For TLS, it may be a pattern. */
  readonly host: string;
  readonly port: number;
  readonly label: string;
}

export type Verdict = 'allow' | 'deny';

export interface Pattern {
  /** Undefined matches any method. */
  readonly methods: readonly string[] | undefined;
  readonly scheme: Scheme;
  readonly host: string;
  readonly port: number;
  readonly path: PathPattern;
  /** The path in every way that a server might read it, and the same with letter case and the like folded away. */
  readonly readings: readonly PathPattern[];
  readonly folded: readonly PathPattern[];
}

export interface PathPattern {
  readonly segments: readonly string[];
  /** Whether it ends in `/**`. */
  readonly subtree: boolean;
}

export interface Origin {
  readonly scheme: Scheme;
  /** Canonical. */
  readonly host: string;
  readonly port: number;
}

/** What a decision is about. */
export interface Target extends Origin {
  readonly method: string;
  /** As it will be sent, without the query. */
  readonly path: string;
}

export interface PolicyTest {
  readonly verdict: Verdict;
  readonly text: string;
  readonly line: number;
  readonly targets: readonly Target[];
  /** The credential to expect: null for none, undefined for any. */
  readonly credential: string | null | undefined;
}
