// A compiled policy is plain data, so that it can be sent to a worker as it is.
import type { RequestHead, Scheme, Target } from '../http/message.ts';
import type { Injection } from '../inject/kinds.ts';
import type { SigningScope } from '../inject/aws-hosts.ts';
import type { Effect } from './effect.ts';
import type { ConsentSettings, Mint } from './mint-kinds.ts';

/** The protocols within HTTP whose operations a rule can name. */
export type Protocol = 'git' | 'graphql' | 'mcp' | 'aws' | 's3';

/** Guards on a host that has a credential, which an allow rule can lift. */
export const PERMITS = ['cookies', 'foreign-keys', 'ranges'] as const;
export type Permit = (typeof PERMITS)[number];

/** What a rule can expose an agent to: private data, text that an attacker wrote, and a way to send data to others. */
export const EXPOSURES = ['private', 'untrusted', 'egress'] as const;
export type Exposure = (typeof EXPOSURES)[number];

export interface Policy {
  readonly name: string;
  /** SHA-256 of `text`, in hex. */
  readonly hash: string;
  readonly text: string;
  readonly credentials: readonly Credential[];
  /** The rules are sorted, so that their order in the file cannot show in a decision. */
  readonly rules: readonly Rule[];
  readonly passthroughRules: readonly PassthroughRule[];
  readonly tests: readonly PolicyTest[];
  /** Each layer can only take away from what `rules` give. A policy as it is parsed has none. */
  readonly layers: readonly PolicyLayer[];
  /** `grantedRules` gives the rules that these add. */
  readonly grants?: readonly Grant[] | undefined;
  /** If set, every request is refused, for this reason. */
  readonly revoked?: string | undefined;
  /** The taints that the sandbox has. */
  readonly taints?: readonly string[] | undefined;
  /** Every write waits for approval, until the sandbox is promoted. */
  readonly holdsWrites?: boolean | undefined;
}

/** A temporary allow rule for one sandbox. */
export interface Grant {
  readonly id: string;
  /** The grant also holds for this sandbox's branches. */
  readonly sandbox: string;
  /** The rule, as a policy file would have it. */
  readonly rule: Readonly<Record<string, unknown>>;
  readonly reason: string;
  readonly actor: string;
  readonly expiresAt: string;
}

/** Guardrails or a narrowing. A layer's deny and ask rules hold whatever the policy says. */
export interface PolicyLayer extends Pick<Policy, 'name' | 'hash' | 'rules' | 'passthroughRules'> {
  readonly kind: 'guardrails' | 'narrowing';
  /** The layer has allow rules, and nothing passes outside them. */
  readonly isCeiling: boolean;
}

export interface Credential {
  readonly name: string;
  readonly secret: string;
  /** Variables in which the guest finds the placeholder. */
  readonly env: readonly string[];
  /** The slots for the secret. Those that the guest sent are filled, or the first if it sent none. */
  readonly inject: readonly Injection[];
  /** The secret signs requests, and has no slot. */
  readonly sigv4?: Partial<SigningScope> | undefined;
  /** The secret is this role's password, and has no slot. */
  readonly postgres?: { readonly user: string } | undefined;
  /** The secret buys a token, which is sent in its place. */
  readonly mint?: Mint | undefined;
  readonly consent?: ConsentSettings | undefined;
  /** Each subject has its own secret, token and counters. `subjectSecretOf` says which secret that is. */
  readonly perSubject?: boolean | undefined;
  /** The secret that holds a client certificate and its key. */
  readonly certificate?: string | undefined;
  /** The fields to empty in JSON replies from the credential's hosts. */
  readonly redact: readonly string[];
  /** Names what is sent. Two credentials with one source share a lease, and a token. */
  readonly source: string;
  readonly limits: readonly Limit[];
  /** The host patterns of the rules that use this credential. */
  readonly hosts: readonly string[];
}

/** A rule as written can compile to several, which share their label and `written`. */
export interface Rule {
  readonly verdict: Verdict;
  /** The rule's `id`, or else its text. */
  readonly label: string;
  readonly line: number;
  /** The rule as in a policy file, with a preset's parameters filled in. */
  readonly written: Readonly<Record<string, unknown>>;
  /** The preset or the grant that the rule comes from. */
  readonly from?: string | undefined;
  readonly pattern: Pattern;
  readonly conditions: readonly Condition[];
  /** Whether the rule lets a WebSocket pass. Deny rules, ask rules and limits hold for a WebSocket either way. */
  readonly websocket: boolean;
  /** The rule's refusals are expected, so audit listings leave them out. */
  readonly quiet?: boolean | undefined;
  /** The taints that a matching request gives its sandbox. */
  readonly taints: readonly string[];
  /** The rule holds only once the sandbox has all of these. Such a rule can only take away. */
  readonly whenTainted: readonly string[];
  /** The fields of the body or the query that the audit entry keeps. */
  readonly record: readonly string[];
  readonly effect?: Effect | undefined;
  /** Only `policy check` reads this. Undefined if the author did not say. */
  readonly exposes?: readonly Exposure[] | undefined;
  /** Globs for the text of an `Operation`. */
  readonly operations?: { readonly protocol: Protocol; readonly globs: readonly string[] } | undefined;
  readonly limits: readonly Limit[];
  /** A grant's end, in milliseconds since 1970. */
  readonly expiresAt?: number;
  readonly credential: Credential | undefined;
  /** Marks that credential's token endpoint, which the broker answers itself. */
  readonly answers?: Credential;
  readonly permits: readonly Permit[];
  readonly reason: string | undefined;
}

export interface Field {
  /** `arguments` are an MCP tool's. */
  readonly part: 'query' | 'headers' | 'body' | 'arguments';
  /** Dots lead into a mapping. */
  readonly name: string;
}

export interface Condition extends Field {
  readonly presence: 'required' | 'optional' | 'absent';
  readonly matcher: Matcher;
}

/** A value must be among `oneOf` or fit a glob, and meet the rest. An empty matcher takes any value. */
export interface Matcher {
  readonly oneOf?: readonly string[] | undefined;
  readonly globs?: readonly string[] | undefined;
  readonly min?: number | undefined;
  readonly max?: number | undefined;
  readonly not?: Matcher | undefined;
}

/** A rate refills evenly. A budget, of requests or of tokens, comes back whole, one period after its first use. */
export interface Limit {
  readonly kind: 'rate' | 'budget' | 'tokens';
  readonly count: number;
  readonly periodMs: number;
  /** Names the limit's counter within the policy. */
  readonly key: string;
  /** The key that its counter had in an earlier release. What was spent there is carried over. */
  readonly formerKey?: string | undefined;
  /** Each subject has its own counter. */
  readonly perSubject?: true | undefined;
  /** What one request counts for, if that is not 1. */
  readonly cost?: number | undefined;
  /** A description, such as "the rate of 60/minute on the credential openai". */
  readonly label: string;
}

/** A host whose traffic passes unread. No rule can concern it. */
export interface PassthroughRule {
  readonly kind: 'tls' | 'tcp';
  /** For TLS, the host may be a pattern. */
  readonly host: string;
  readonly port: number;
  readonly label: string;
}

export type Verdict = 'allow' | 'ask' | 'deny';

export interface Pattern {
  /** Undefined matches any method. */
  readonly methods: readonly string[] | undefined;
  readonly scheme: Scheme;
  readonly host: string;
  readonly port: number;
  readonly path: PathPattern;
  /** The path in every way that a server might read it, and the same with letter case and the like folded away. */
  readonly pathVariants: readonly PathPattern[];
  readonly folded: readonly PathPattern[];
}

export interface PathPattern {
  readonly segments: readonly string[];
  /** Whether the pattern ends in `/**`. */
  readonly subtree: boolean;
  /** If set, `segments` are in lower case, and a path's ASCII letters are compared in lower case too. */
  readonly ignoresCase?: true;
}

/** What a decision is about. It has as much of its body as `bodyRequirementOf` asks. */
export interface Request extends Target, RequestHead {}

export interface PolicyTest {
  readonly verdict: Verdict;
  readonly text: string;
  readonly line: number;
  readonly requests: readonly Request[];
  /** The credential to expect: null for none, undefined for any. */
  readonly credential: string | null | undefined;
  /** The taints that the sandbox has beforehand. */
  readonly whenTainted: readonly string[];
  /** The taints that the request must give. Undefined takes any. */
  readonly taints: readonly string[] | undefined;
}
