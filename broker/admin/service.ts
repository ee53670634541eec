// The one way to manage secrets, policies, guardrails and approvals. The API serves it, and the command line calls it
// directly when no daemon runs. Each method checks the caller's role, makes the change and records it.
import { type Actor, inTenant, requireHostOwner, type Role, spansTenants } from '../../core/actor.ts';
import { OutkeyError } from '../../core/errors.ts';
import { Secret } from '../../core/secret.ts';
import { checkTenantName } from '../../core/tenant.ts';
import type { Approval } from '../access/approval.ts';
import type { LimitsView } from '../access/limit-usage.ts';
import { HOST_GUARDRAILS, ownGuardrails } from '../access/overrides.ts';
import type { PolicyInfo } from '../access/policies.ts';
import type { AuditEntry } from '../audit/query/entry.ts';
import { type ActionResult, type AdminAction, intentOf, perform } from '../audit/write/intent.ts';
import type { Authority } from '../authority.ts';
import { digestOf } from '../policy-tools/in-force.ts';
import type { Explanation } from '../policy/explain.ts';
import { limitsIn } from '../policy/limits.ts';
import { NAME } from '../../core/names.ts';
import { type SecretId, storedName } from '../secrets/secret-id.ts';
import { checkSecretId, parseSecretValue } from '../secrets/secret-input.ts';
import { noSuchSecret } from '../secrets/secrets.ts';
import type { Paging } from '../secrets/subjects.ts';
import type { Listing } from '../store/tenants.ts';
import { requestFor } from './example-request.ts';
import { suggestionFor, underGuardrails, withEveryGrant } from './in-force.ts';
import { NO_TASKS, type Tasks } from './tasks.ts';
import {
  type ApprovalView,
  type ExampleRequest,
  type GuardrailsView,
  type PartialListing,
  type SecretPage,
  type SecretQuery,
  type SecretView,
  secretViewOf,
  type SubjectPage,
  type SuggestionView,
  type Warned,
} from './views.ts';
import { secretsOf, subjectSecretOf } from '../policy/credentials.ts';

const PAGE = 200;

type SecretName = Omit<SecretId, 'tenant'>;

type AdminDeps = Pick<
  Authority,
  | 'approvals'
  | 'auditService'
  | 'compiler'
  | 'limitUsage'
  | 'overrides'
  | 'policies'
  | 'secrets'
  | 'subjects'
  | 'tenants'
>;

export interface PolicySource {
  readonly text: string;
  /** The name that errors give the text. */
  readonly file: string;
}

/** A stored change that running sandboxes must follow. */
export interface PolicyChange {
  /** Undefined if the change concerns every tenant. */
  readonly tenant: string | undefined;
  /** The name of the policy that was applied. Undefined if guardrails changed. */
  readonly policy?: string;
}

export class AdminService {
  readonly #deps: AdminDeps;
  readonly #enforce: (change: PolicyChange) => Promise<unknown>;
  readonly #tasks: Tasks;

  /** `enforce` puts a change in force before it is acknowledged. Without a daemon, no sandbox has traffic to judge. */
  constructor(deps: AdminDeps, enforce: (change: PolicyChange) => Promise<unknown> = async () => {}, tasks = NO_TASKS) {
    this.#deps = deps;
    this.#enforce = enforce;
    this.#tasks = tasks;
  }

  /** `given` is the value, or a reference to where it is kept. */
  async setSecret(
    actor: Actor,
    { name, subject, given, hosts }: SecretName & { given: Secret | string; hosts?: readonly string[] | undefined },
  ): Promise<Pick<SecretView, 'name' | 'subject' | 'version' | 'hosts'> & Warned> {
    requireRole(actor, 'store a secret');
    const id = { tenant: actor.tenant, subject, name };
    // People give a key in place of a name, so a name is logged only once the rest makes sense.
    checkSecretId(id);
    if (given instanceof Secret) parseSecretValue(given);
    else requireHostOwner(actor, "read a secret with the host's own credentials");

    const { secrets } = this.#deps;
    const stored = await this.#audited(
      actor,
      { action: 'secret.set', target: name, subject },
      () => (given instanceof Secret ? secrets.set(id, given, hosts) : secrets.setSource(id, given, hosts)),
      (secret) => ({ details: { version: secret.version, hosts: secret.hosts.join() || undefined } }),
    );
    return { name, version: stored.version, hosts: stored.hosts, subject: subject ?? null, ...warned(stored.warnings) };
  }

  async removeSecret(actor: Actor, { name, subject }: SecretName): Promise<void> {
    requireRole(actor, 'remove a secret');
    const { secrets } = this.#deps;
    const id = { tenant: actor.tenant, subject, name };
    // A name that no secret has may be a key, so it stays out of the log. One with a slash would reach a subject's row.
    if (!NAME.test(name) || !(await secrets.describe(id))) throw noSuchSecret(id);
    await this.#audited(actor, { action: 'secret.remove', target: name, subject }, () => secrets.remove(id));
  }

  /** The first page has every shared secret, and `limit` counts only the subjects'. One subject's fill one page. */
  async listSecrets(
    actor: Actor,
    { subject, lapsed = false, after = '', limit = PAGE }: SecretQuery = {},
  ): Promise<SecretPage> {
    requireRole(actor, 'list secrets', 'auditor');
    const { secrets, subjects } = this.#deps;
    const { tenant } = actor;
    const own = after === '' ? await secrets.list({ tenant, subject }) : [];
    const paged = subject === undefined ? await subjects.secrets(tenant, { after, limit, onlyLapsed: lapsed }) : [];
    const last = paged[limit - 1];
    return {
      secrets: [...own.filter(({ lapse }) => lapse ?? !lapsed), ...paged].map(secretViewOf),
      next: last ? storedName(last) : null,
      ...(after === '' && subject === undefined && (await this.otherTenants(actor, 'secrets'))),
    };
  }

  async listSubjects(actor: Actor, { after, limit = PAGE }: Partial<Paging> = {}): Promise<SubjectPage> {
    requireRole(actor, 'list subjects', 'auditor');
    const subjects = await this.#deps.subjects.page(actor.tenant, { after, limit });
    return { subjects, next: subjects[limit - 1]?.subject ?? null };
  }

  /** Once this resolves, every sandbox that follows the policy's name is under the new text. */
  async applyPolicy(actor: Actor, source: PolicySource): Promise<Pick<PolicyInfo, 'name' | 'hash'> & Warned> {
    requireRole(actor, 'apply a policy');
    const { compiler, policies, secrets } = this.#deps;
    // The intent names the policy, so the text is compiled first. The compiler keeps the result for `apply`.
    const { name, hash, credentials } = await compiler.policy(actor.tenant, source, 'tested');
    const stored = new Set((await secrets.list({ tenant: actor.tenant })).map((secret) => secret.name));
    const shared = credentials.flatMap((each) => secretsOf(each).filter((secret) => secret !== subjectSecretOf(each)));
    const missing = [...new Set(shared)].filter((secret) => !stored.has(secret));
    await this.#audited(actor, { action: 'policy.apply', target: name, details: { hash } }, () =>
      policies.apply(actor.tenant, source.text, source.file),
    );
    await this.#enforce({ tenant: actor.tenant, policy: name });
    const warnings = missing.map((secret) => `The secret "${secret}" is not set. Run \`outkey secret set ${secret}\`.`);
    return { name, hash, ...warned(warnings) };
  }

  async removePolicy(actor: Actor, name: string): Promise<void> {
    requireRole(actor, 'remove a policy');
    await this.#audited(actor, { action: 'policy.remove', target: name }, () =>
      this.#deps.policies.remove(actor.tenant, name),
    );
  }

  async listPolicies(actor: Actor): Promise<{ policies: PolicyInfo[] } & PartialListing> {
    requireRole(actor, 'list policies', 'auditor');
    return { policies: await this.#deps.policies.list(actor.tenant), ...(await this.otherTenants(actor, 'policies')) };
  }

  /** Returns a `PolicyView` as JSON. It can be large, so the daemon passes the bytes on without parsing them. */
  async showPolicy(actor: Actor, name: string): Promise<Buffer> {
    requireRole(actor, 'read a policy', 'auditor');
    const policy = await this.#deps.policies.get(actor.tenant, name);
    return this.#deps.compiler.ask(actor.tenant, 'view', policy, policy.text);
  }

  /** Returns a `PolicyInForce` as JSON. */
  async showPolicyInForce(actor: Actor, name: string): Promise<Buffer> {
    requireRole(actor, 'read a policy', 'auditor');
    const policy = await withEveryGrant(this.#deps, this.#tasks, actor.tenant, name);
    return this.#deps.compiler.ask(actor.tenant, 'inForce', policy, policy.text);
  }

  /** Gives the use of the rates and budgets of a policy, its grants and the guardrails. */
  async showLimits(actor: Actor, name: string, subject?: string): Promise<LimitsView> {
    requireRole(actor, 'read a policy', 'auditor');
    const policy = await withEveryGrant(this.#deps, this.#tasks, actor.tenant, name);
    return this.#deps.limitUsage.read(actor.tenant, limitsIn(policy), subject);
  }

  /** Gives the answer that a new sandbox would get. */
  async explainPolicy(actor: Actor, name: string, example: ExampleRequest): Promise<Explanation> {
    requireRole(actor, 'read a policy', 'auditor');
    const policy = await underGuardrails(this.#deps, { tenant: actor.tenant, name, taints: example.whenTainted });
    if (example.digest !== undefined && example.digest !== digestOf(policy))
      throw new OutkeyError(
        'conflict',
        'The policy or the guardrails have changed.',
        'Read the policy in force again.',
      );
    return this.#deps.compiler.ask(actor.tenant, 'explain', policy, await requestFor(example));
  }

  /** Says what would let a refused request pass. */
  async suggestRule(actor: Actor, entry: AuditEntry): Promise<SuggestionView> {
    requireRole(actor, 'read a policy', 'auditor');
    tenantFor(actor, entry.tenant);
    return suggestionFor(this.#deps, this.#tasks, entry);
  }

  /** Only the host's owner may name another tenant. */
  async showGuardrails(actor: Actor, namedTenant?: string): Promise<GuardrailsView> {
    requireRole(actor, 'read the guardrails', 'auditor');
    const tenant = tenantFor(actor, namedTenant);
    const { overrides } = this.#deps;
    return {
      host: (await overrides.guardrails(HOST_GUARDRAILS)) ?? null,
      tenant: (await overrides.guardrails(ownGuardrails(tenant))) ?? null,
      ...(namedTenant === undefined && (await this.otherTenants(actor, 'guardrails'))),
    };
  }

  /**
   * Removes the guardrails if there is no `source`. The host's owner changes the whole host's, unless it names a
   * tenant. Any other caller changes only its own tenant's.
   */
  async setGuardrails(actor: Actor, source: PolicySource | undefined, namedTenant?: string): Promise<void> {
    requireRole(actor, 'change the guardrails');
    const tenant = tenantFor(actor, namedTenant);
    if (namedTenant !== undefined) await this.#deps.tenants.ensure(tenant);
    const isForHost = spansTenants(actor) && namedTenant === undefined;
    await this.#audited(
      { tenant, name: actor.name },
      { action: source ? 'guardrails.set' : 'guardrails.remove', details: { scope: isForHost ? 'host' : 'tenant' } },
      () => this.#deps.overrides.setGuardrails(isForHost ? HOST_GUARDRAILS : ownGuardrails(tenant), source),
      (hash) => ({ details: { hash } }),
    );
    await this.#enforce({ tenant: isForHost ? undefined : tenant });
  }

  async listApprovals(actor: Actor): Promise<{ approvals: ApprovalView[] } & PartialListing> {
    requireRole(actor, 'list approvals', 'approver');
    const pending = await this.#deps.approvals.pending({ tenant: actor.tenant });
    const sandboxes = [...new Set(pending.map(({ sandbox }) => sandbox))];
    const describe = async (id: string) => [id, await this.#tasks.describe(actor.tenant, id)] as const;
    const tasks = new Map(await Promise.all(sandboxes.map(describe)));
    const approvals = pending.map((approval) => ({ ...approval, task: tasks.get(approval.sandbox) ?? null }));
    return { approvals, ...(await this.otherTenants(actor, 'approvals')) };
  }

  /** An approval is shown for an hour past its end, whatever became of it. */
  async showApproval(actor: Actor, id: string): Promise<ApprovalView> {
    requireRole(actor, 'read an approval', 'approver');
    const approval = await this.#deps.approvals.get(actor.tenant, id);
    return { ...approval, task: (await this.#tasks.describe(actor.tenant, approval.sandbox)) ?? null };
  }

  async answerApproval(
    actor: Actor,
    { id, state, note }: { id: string; state: 'approved' | 'denied'; note?: string | undefined },
  ): Promise<ApprovalView> {
    requireRole(actor, 'approve or deny a request', 'approver');
    const { sandbox, task } = await this.showApproval(actor, id);
    const action = { action: `approval.${state}`, sandbox, target: id, details: { note } };
    const answer = (): Promise<Approval> =>
      this.#deps.approvals.answer(actor.tenant, id, { state, actor: actor.name, note });
    return { ...(await this.#audited(actor, action, answer)), task };
  }

  /** Tells the host's owner what a listing of one tenant leaves out. A token never learns that other tenants exist. */
  async otherTenants(actor: Actor, listing: Listing, listedTenant = actor.tenant): Promise<PartialListing> {
    if (!spansTenants(actor)) return {};
    const otherTenants = await this.#deps.tenants.others(listedTenant, listing);
    return Object.keys(otherTenants).length > 0 ? { otherTenants } : {};
  }

  #audited<Result>(
    actor: Pick<Actor, 'tenant' | 'name'>,
    action: AdminAction,
    work: () => Promise<Result>,
    describeResult?: (result: Result) => ActionResult,
  ): Promise<Result> {
    return perform(this.#deps.auditService, intentOf(actor, action), work, describeResult);
  }
}

/** An admin may do everything, and `also` names one more role that may do `what`. */
function requireRole({ role }: Actor, what: string, also?: Role): void {
  if (role === 'admin' || role === also) return;
  const fix = `Use a token for: ${also ? `admin, ${also}` : 'admin'}.`;
  throw new OutkeyError('permission_denied', `The role ${role} may not ${what}.`, fix);
}

/** The command line passes a tenant's name on unchecked, and a name with a slash would reach another tenant's row. */
function tenantFor(actor: Actor, named: string | undefined): string {
  return checkTenantName(inTenant(actor, named).tenant);
}

function warned(warnings: readonly string[]): Warned {
  return warnings.length > 0 ? { warnings } : {};
}
