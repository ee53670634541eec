// What a tenant's admins manage: secrets, policies, guardrails, approvals and tokens.
import type { LimitsView } from '../../broker/access/limit-usage.ts';
import type { PolicyInfo } from '../../broker/access/policies.ts';
import type {
  ApprovalView,
  ExampleRequest,
  GuardrailsView,
  PolicyView,
  SecretPage,
  SecretView,
  SuggestionView,
  Warned,
} from '../../broker/admin/views.ts';
import type { PolicyInForce } from '../../broker/policy-tools/in-force.ts';
import type { Explanation } from '../../broker/policy/explain.ts';
import type {
  IssuedTokenView,
  LeftoversView,
  TokenRequest,
  TokenView,
} from '../../orchestrator/frontends/rest/tokens.ts';
import { type Cancellable, Resource } from './connection.ts';
import { subjectPath } from './subjects.ts';
import { queryOf, route } from './transport.ts';

interface OfSubject extends Cancellable {
  /** Without this, the secret is the shared one. */
  subject?: string | undefined;
}

export class Secrets extends Resource {
  /** Stores or rotates a secret. With `hosts`, no policy can send it elsewhere. */
  set(
    name: string,
    value: string,
    { hosts, subject, ...options }: OfSubject & { hosts?: readonly string[] } = {},
  ): Promise<Pick<SecretView, 'name' | 'subject' | 'version' | 'hosts'> & Warned> {
    return this.connection.send('PUT', secretPath(name, subject), { value, hosts }, options);
  }

  /** Gives the shared secrets, and then the subjects'. With `lapsed`, only those that must be connected again. */
  async list({ signal, ...selection }: OfSubject & { lapsed?: boolean } = {}): Promise<SecretView[]> {
    const all: SecretView[] = [];
    for await (const page of this.connection.pages<SecretPage>('/v1/secrets', selection, { signal }))
      all.push(...page.secrets);
    return all;
  }

  remove(name: string, { subject, ...options }: OfSubject = {}): Promise<void> {
    return this.connection.send('DELETE', secretPath(name, subject), undefined, options);
  }
}

export function secretPath(name: string, subject: string | undefined): string {
  return subject === undefined ? route`/v1/secrets/${name}` : subjectPath(subject) + route`/secrets/${name}`;
}

export class Policies extends Resource {
  /** Resolves once every sandbox that follows the policy's name is under this text. */
  apply(text: string, options?: Cancellable): Promise<Pick<PolicyInfo, 'name' | 'hash'> & Warned> {
    return this.connection.send('POST', '/v1/policies', { text }, options);
  }

  async list(options?: Cancellable): Promise<PolicyInfo[]> {
    return (await this.connection.get<{ policies: PolicyInfo[] }>('/v1/policies', options)).policies;
  }

  get(name: string, options?: Cancellable): Promise<PolicyView> {
    return this.connection.get(route`/v1/policies/${name}`, options);
  }

  /** Gives the rules with presets expanded, the guardrails, and the grants of the policy's sandboxes. */
  inForce(name: string, options?: Cancellable): Promise<PolicyInForce> {
    return this.connection.get(route`/v1/policies/${name}/in-force`, options);
  }

  /** Without `subject`, a limit that counts for each subject lists those that have used most. */
  limits(name: string, { subject, ...options }: Cancellable & { subject?: string } = {}): Promise<LimitsView> {
    return this.connection.get(`${route`/v1/policies/${name}/limits`}?${queryOf({ subject })}`, options);
  }

  /** Says what would let a refused request pass. `entry` is its `requestId`. */
  suggest(entry: string, options?: Cancellable): Promise<SuggestionView> {
    return this.connection.get(route`/v1/audit/entries/${entry}/suggestion`, options);
  }

  explain(name: string, request: ExampleRequest, options?: Cancellable): Promise<Explanation> {
    return this.connection.send('POST', route`/v1/policies/${name}/explain`, request, options);
  }

  remove(name: string, options?: Cancellable): Promise<void> {
    return this.connection.send('DELETE', route`/v1/policies/${name}`, undefined, options);
  }
}

/** The host's owner changes the whole host's, unless its client names a tenant. */
export class Guardrails extends Resource {
  get(options?: Cancellable): Promise<GuardrailsView> {
    return this.connection.get('/v1/guardrails', options);
  }

  async set(text: string, options?: Cancellable): Promise<void> {
    await this.connection.send('PUT', '/v1/guardrails', { text, file: 'guardrails' }, options);
  }

  async remove(options?: Cancellable): Promise<void> {
    await this.connection.send('DELETE', '/v1/guardrails', undefined, options);
  }
}

export class Approvals extends Resource {
  async list(options?: Cancellable): Promise<ApprovalView[]> {
    return (await this.connection.get<{ approvals: ApprovalView[] }>('/v1/approvals', options)).approvals;
  }

  /** Shows a question, whatever became of it. */
  get(id: string, options?: Cancellable): Promise<ApprovalView> {
    return this.connection.get(route`/v1/approvals/${id}`, options);
  }

  approve(id: string, { note, ...options }: Cancellable & { note?: string } = {}): Promise<ApprovalView> {
    return this.connection.send('POST', route`/v1/approvals/${id}/approve`, { note }, options);
  }

  deny(id: string, { note, ...options }: Cancellable & { note?: string } = {}): Promise<ApprovalView> {
    return this.connection.send('POST', route`/v1/approvals/${id}/deny`, { note }, options);
  }
}

export class Tokens extends Resource {
  /** The result's `token` is never shown again. */
  create({ signal, ...request }: TokenRequest & Cancellable): Promise<IssuedTokenView> {
    return this.connection.send('POST', '/v1/tokens', request, { signal });
  }

  async list(options?: Cancellable): Promise<TokenView[]> {
    return (await this.connection.get<{ tokens: TokenView[] }>('/v1/tokens', options)).tokens;
  }

  /** Also revokes the tokens that it issued. Gives those, and their sandboxes, which `stop` cuts off and pauses. */
  revoke(id: string, { stop, ...options }: Cancellable & { stop?: boolean } = {}): Promise<LeftoversView> {
    return this.connection.send('POST', route`/v1/tokens/${id}/revoke`, { stop }, options);
  }

  /** Lets a token work again that a restore has suspended. */
  confirm(id: string, options?: Cancellable): Promise<void> {
    return this.connection.send('POST', route`/v1/tokens/${id}/confirm`, undefined, options);
  }
}
