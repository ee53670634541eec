// What `AdminService` shows its callers. The API sends these as they are.
import type { Approval } from '../access/approval.ts';
import type { RuleView } from '../policy-tools/in-force.ts';
import type { Suggestion } from '../policy-tools/suggestion.ts';
import type { Grant, Policy } from '../policy/model.ts';
import type { SecretInfo } from '../secrets/secret-rows.ts';
import type { Paging, SubjectSummary } from '../secrets/subjects.ts';
import type { OtherTenants } from '../store/tenants.ts';
import type { Task } from './tasks.ts';

/** The part of a listing that tells the host's owner what the listing leaves out. */
export interface PartialListing {
  otherTenants?: OtherTenants;
}

/** An answer has this only if the change was made and yet looks like a mistake. */
export interface Warned {
  warnings?: readonly string[];
}

export interface SecretView extends Pick<
  SecretInfo,
  'name' | 'version' | 'hosts' | 'source' | 'account' | 'updatedAt'
> {
  subject: string | null;
  /** When its provider refused it for good, if that has happened. */
  lapsedAt: string | null;
}

export interface SecretQuery extends Partial<Paging> {
  subject?: string | undefined;
  /** Selects only those that have lapsed. */
  lapsed?: boolean | undefined;
}

export interface SecretPage extends PartialListing {
  secrets: SecretView[];
  next: string | null;
}

export interface SubjectPage {
  subjects: SubjectSummary[];
  next: string | null;
}

export function secretViewOf({
  name,
  subject,
  version,
  hosts,
  source,
  account,
  updatedAt,
  lapse,
}: SecretInfo): SecretView {
  return { name, version, hosts, source, updatedAt, subject: subject ?? null, account, lapsedAt: lapse?.at ?? null };
}

export interface PolicyView extends Pick<Policy, 'name' | 'hash' | 'text'> {
  rules: RuleView[];
}

/** A request to ask a policy about. */
export interface ExampleRequest {
  /** A git operation and a PostgreSQL session have none. */
  method?: string | undefined;
  url: string;
  /** A header that is sent more than once has a list. */
  headers?: Readonly<Record<string, string | readonly string[]>> | undefined;
  body?: string | undefined;
  /** "fetch", "push REF" or "delete REF", of the repository at `url`. */
  git?: string | undefined;
  websocket?: boolean | undefined;
  /** The taints that the sandbox has beforehand. */
  whenTainted?: readonly string[] | undefined;
  /** The answer is refused unless the policy in force still has this digest. */
  digest?: string | undefined;
}

export interface SuggestionView extends Suggestion {
  /** The sandbox that can be given the grant. It is null for a removed one, and for a workload. */
  sandbox: string | null;
}

export interface ApprovalView extends Approval {
  /** The sandbox as it is now. It is null for a removed one, for a workload, and while no daemon runs. */
  task: Task | null;
}

/** The text of the host's guardrails and of the tenant's own. Each is null if there are none. */
export interface GuardrailsView extends PartialListing {
  host: string | null;
  tenant: string | null;
}

/** All that a sandbox's policy in force is made of, beside the guardrails. */
export interface PolicySources extends Pick<Policy, 'name' | 'text' | 'revoked' | 'taints' | 'holdsWrites'> {
  narrowings: string[];
  grants: readonly Grant[];
}
