// What `AdminService` shows its callers. The API sends these as they are.
import type { Grant, Policy, Rule } from '../policy/model.ts';
import type { SecretInfo } from '../secrets/secrets.ts';
import type { OtherTenants } from '../store/tenants.ts';

/** The part of a listing that tells the host's owner what the listing leaves out. */
export interface PartialListing {
  otherTenants?: OtherTenants;
}

/** An answer has this only if the change was made and yet looks like a mistake. */
export interface Warned {
  warnings?: readonly string[];
}

export type SecretView = Omit<SecretInfo, 'placeholder'>;

export interface PolicyView extends Pick<Policy, 'name' | 'hash' | 'text'> {
  rules: Pick<Rule, 'verdict' | 'label' | 'line' | 'from' | 'written'>[];
}

/** The text of the host's guardrails and of the tenant's own. Each is null if there are none. */
export interface GuardrailsView extends PartialListing {
  host: string | null;
  tenant: string | null;
}

/** All that a sandbox's policy in force is made of, beside the guardrails. */
export interface PolicySources extends Pick<Policy, 'name' | 'text' | 'revoked'> {
  narrowings: string[];
  grants: readonly Grant[];
}
