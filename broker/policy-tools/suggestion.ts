// What would let a refused request pass: the narrowest allow rule, or else why no grant can.
import { OutkeyError } from '../../core/errors.ts';
import type { AuditEntry } from '../audit/query/entry.ts';
import { addressOf } from '../net/host.ts';
import { credentialsFor } from '../policy/decide.ts';
import { compileGrant } from '../policy/grants.ts';
import type { Credential, Policy, Rule } from '../policy/model.ts';
import { alsoAllowedBy } from './also-allowed.ts';
import { type Logged, loggedOf } from './logged.ts';
import { observedRequestsOf, writtenOf } from './observed-requests.ts';
import { type Obstacle, rejudge, type Rejudged } from './rejudge.ts';
import { toYaml } from './yaml-text.ts';

/** A host can have any number of credentials, and each offer costs a decision. */
const MAX_CREDENTIALS = 8;
/** A longer rule is not narrow, and may be too large for a grant. */
const MAX_RULE_CHARACTERS = 2048;
const TRIAL_GRANT = { id: 'suggested', sandbox: '', reason: '', actor: '', expiresAt: '9999-01-01T00:00:00Z' };

export interface Offer {
  /** An allow rule, as a grant takes it. */
  readonly rule: Rule['written'];
  /** The same rule, as an item of a policy's `rules`. */
  readonly yaml: string;
  /** With `ask`, a person must still approve each request. */
  readonly verdict: 'allow' | 'ask';
  readonly secret: string | null;
  /** What else the rule lets pass, in sentences. */
  readonly alsoAllows: readonly string[];
}

export interface Suggestion {
  /** `blocked` means that no grant can help, and `unknown` that none can be confirmed. */
  readonly outcome: 'offered' | 'passes' | 'blocked' | 'unknown';
  readonly obstacle: Obstacle | null;
  readonly reason: string;
  /** The one without a secret comes first. */
  readonly offers: readonly Offer[];
}

export function unknown(reason: string): Suggestion {
  return { outcome: 'unknown', obstacle: null, reason, offers: [] };
}

/** `policy` is the one in force now. Each offer has been judged under it, as a grant. */
export function suggest(policy: Policy, entry: AuditEntry): Suggestion {
  const { error, verdict } = entry;
  if (verdict !== 'deny') return unknown('This entry is not a refusal.');
  if (policy.revoked !== undefined)
    return withoutOffers({ obstacle: 'revocation', reason: `The sandbox's access is revoked: ${policy.revoked}` });
  if (error === 'revoked' || error === 'policy_changed')
    return unknown('The policy in force has changed. Send the request again to learn what the rules say now.');
  if (error === 'foreign_key' || error === 'unsupported_request')
    return unknown('A guard of the broker refused this request. No rule is suggested that would lift one.');
  if (error !== 'no_matching_rule' && error !== 'denied_by_rule')
    return withoutOffers({
      obstacle: 'other',
      reason: `The request was refused with ${error ?? 'a count'}, and not for want of an allow rule.`,
    });
  const logged = loggedOf(entry, { guardrails: true, narrowing: true });
  if (!logged || entry.kind !== 'request') return unknown('A rule is suggested only for an HTTP request.');
  if (logged.target.path.endsWith('…') || !logged.operations)
    return unknown('The log keeps only the start of this request.');

  const now = rejudge(policy, logged);
  if ('verdict' in now) {
    const reason = `The rule "${now.rule.label}" now ${now.verdict === 'ask' ? 'asks a person about' : 'allows'} this request.`;
    return { outcome: 'passes', obstacle: null, reason, offers: [] };
  }
  return now.isUnmatched ? offersFor(policy, logged) : withoutOffers(now);
}

function offersFor(policy: Policy, logged: Logged): Suggestion {
  const { host } = logged.target;
  if (addressOf(host))
    return unknown('The host is an address, which the address guard may refuse whatever the rules say.');
  const narrowest = narrowestRule(policy, logged);
  if (!narrowest) {
    const isOpening = logged.operations?.some(({ protocol, text }) => protocol === 'git' && text === 'push');
    return unknown(
      isOpening
        ? 'A push names its ref only after this request, so the log cannot tell which to allow. Grant "push REF" by hand.'
        : 'No narrow rule fits: the request has characters that a rule would read as a pattern, or is too long.',
    );
  }
  const trials = [undefined, ...credentialsFor(policy, host).slice(0, MAX_CREDENTIALS)].flatMap((credential) =>
    trial(policy, logged, narrowest, credential),
  );
  const offers = trials.flatMap(({ rule, result, credential }): Offer | [] => {
    // A rule without a credential cannot keep another rule's from being added.
    if (!('verdict' in result) || result.credential?.name !== credential?.name) return [];
    const secret = credential?.secret ?? null;
    return {
      rule,
      yaml: toYaml([rule]),
      verdict: result.verdict,
      secret,
      alsoAllows: alsoAllowedBy(policy, logged, secret),
    };
  });
  if (offers.length > 0)
    return {
      outcome: 'offered',
      obstacle: null,
      reason: 'No rule allows this request. This is the narrowest that would.',
      offers,
    };
  const refusal = trials.map(({ result }) => result).find((result) => 'reason' in result);
  return refusal ? withoutOffers(refusal) : unknown('No grant fits the policy.');
}

/** The rule names only those of the request's operations that do not pass already. */
function narrowestRule(policy: Policy, logged: Logged): Rule['written'] | undefined {
  const operations = logged.operations?.filter(
    (each) => !('verdict' in rejudge(policy, { ...logged, operations: [each] })),
  );
  const observed = observedRequestsOf({ ...logged, operations }, undefined) ?? [];
  const [first] = observed;
  if (!first || observed.some(({ operation }) => operation?.key !== first.operation?.key)) return undefined;
  const items = new Set(observed.flatMap(({ operation }) => operation?.item ?? []));
  const rule = writtenOf({ ...first, verdict: 'allow' }, first.method ? [first.method] : [], [...items]);
  return JSON.stringify(rule).length <= MAX_RULE_CHARACTERS ? rule : undefined;
}

/** Gives nothing if the policy would not take the grant. */
function trial(
  policy: Policy,
  logged: Logged,
  plain: Rule['written'],
  credential: Credential | undefined,
): { rule: Rule['written']; credential: Credential | undefined; result: Rejudged }[] {
  const rule = { ...plain, ...(credential && { credential: credential.name }) };
  const grant = { ...TRIAL_GRANT, rule };
  try {
    compileGrant(policy, grant);
  } catch (error) {
    if (error instanceof OutkeyError) return [];
    throw error;
  }
  return [{ rule, credential, result: rejudge({ ...policy, grants: [...(policy.grants ?? []), grant] }, logged) }];
}

function withoutOffers({ obstacle, reason }: { obstacle?: Obstacle | undefined; reason: string }): Suggestion {
  return obstacle
    ? { outcome: 'blocked', obstacle, reason: `No grant can help. ${reason}`, offers: [] }
    : unknown(reason);
}
