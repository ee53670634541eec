// What a sandbox may reach: its narrowings, grants, revocation, taints and held writes. Each change is in force before it is acknowledged.
import type { Approvals } from '../../broker/access/approvals.ts';
import { everySandboxOf, type OverrideStore } from '../../broker/access/overrides.ts';
import type { PolicySources } from '../../broker/admin/views.ts';
import type { AdminAction, ActionResult } from '../../broker/audit/write/intent.ts';
import type { Grant } from '../../broker/policy/model.ts';
import type { Subjects } from '../../broker/secrets/subjects.ts';
import type { RequireUpgraded } from '../../broker/store/nodes.ts';
import type { Actor } from '../../core/actor.ts';
import { OutkeyError } from '../../core/errors.ts';
import { newId } from '../../core/ids.ts';
import { callerKeyOf } from '../auth/caller-key.ts';
import { ADMINS, AUDITORS, requireRole } from '../auth/roles.ts';
import { NoSuchSandbox } from '../store/states.ts';
import type { Needs } from './deps.ts';
import type { SandboxLookup } from './lookup.ts';
import type { Directory } from './ownership.ts';
import { type Narrowing, narrowingsIn, type PolicyText, withNarrowing, withoutNarrowingsOf } from './policies.ts';
import { isWithinRepeatWindow } from './repeats.ts';
import { removeTaint, type Taint, taintsOf } from './taints.ts';

/** No grant's rule is longer, but the intent of one that is then refused may be. */
const MAX_LOGGED_RULE = 4096;

type Deps = Needs<'audit' | 'network' | 'policies' | 'registry'> & {
  overrides: OverrideStore;
  subjects: Subjects;
  requireUpgraded: RequireUpgraded;
  approvals: Approvals;
  directory: Pick<Directory, 'broadcastChange'>;
};

export interface RemovedSubject {
  secrets: string[];
  sandboxes: string[];
}

/** Judges a replacement by the caller's own narrowings and all the others. It throws to refuse it. */
type JudgeReplacement = (own: Narrowing[], others: Narrowing[]) => 'narrows' | 'lifts';

export class SandboxAccess {
  readonly #deps: Deps;
  readonly #lookup: SandboxLookup;

  constructor(deps: Deps, lookup: SandboxLookup) {
    this.#deps = deps;
    this.#lookup = lookup;
  }

  /** Describes the policy that is in force, as JSON text. */
  async policy(actor: Actor, id: string): Promise<Buffer> {
    return this.#deps.policies.describe(await this.#lookup.find(actor, id));
  }

  /** A policy's text has its comments and tests, so only those who may read policies get it. */
  async policySources(actor: Actor, id: string): Promise<PolicySources> {
    return this.#deps.policies.sources(await this.#lookup.find(actor, id, AUDITORS));
  }

  /** Permanently restricts the sandbox's policy. */
  async narrow(actor: Actor, id: string, source: PolicyText): Promise<void> {
    const { network, policies, registry } = this.#deps;
    const sandbox = registry.use(actor, id);
    await this.#enforce(actor, { action: 'access.narrow', sandbox: id }, async () => {
      await policies.checkNarrowing(actor.tenant, source);
      // Without the lock, two narrowings at once would each miss the other.
      await sandbox.withLock(() => sandbox.amend({ narrowing: withNarrowing(sandbox.record.narrowing, source) }));
      await network.reloadPolicy(sandbox);
    });
  }

  /** Puts `source`, or nothing, in place of the narrowings that this caller may lift. All others stay. */
  async replaceNarrowing(
    actor: Actor,
    id: string,
    source: PolicyText | undefined,
    judge: JudgeReplacement,
  ): Promise<void> {
    const { audit, network, policies, registry } = this.#deps;
    const sandbox = registry.use(actor, id);
    const liftableBy = callerKeyOf(actor);
    await policies.checkNarrowing(actor.tenant, source);
    await sandbox.withLock(async () => {
      const before = sandbox.record.narrowing;
      const rest = withoutNarrowingsOf(before, liftableBy);
      const own = narrowingsIn(before).filter((each) => each.liftableBy === liftableBy);
      // A narrowing goes ahead even if the log cannot be written, and a lift does not.
      const action = judge(own, narrowingsIn(rest)) === 'lifts' ? 'access.lift' : 'access.narrow';
      const narrowing = withNarrowing(rest, source && { text: source.text, liftableBy });
      if (narrowing !== before)
        await audit.performAdmin(actor, { action, sandbox: id }, () => sandbox.amend({ narrowing }));
    });
    await network.reloadPolicy(sandbox);
    await this.#propagate(actor.tenant);
  }

  async taints(actor: Actor, id: string): Promise<Taint[]> {
    return taintsOf((await this.#lookup.find(actor, id)).record);
  }

  /** Lifts a taint from this sandbox alone. Its branches and checkpoints keep theirs. */
  async untaint(actor: Actor, id: string, { taint, reason }: { taint: string; reason: string }): Promise<void> {
    requireRole(actor, ADMINS);
    const { audit, network, registry } = this.#deps;
    const sandbox = registry.use(actor, id);
    await audit.performAdmin(actor, { action: 'taint.lift', sandbox: id, target: taint, details: { reason } }, () =>
      sandbox.changeTaints((stored) => removeTaint(stored, taint)),
    );
    await network.reloadPolicy(sandbox);
  }

  /** Ends the hold on a branch's writes, and gives the number of waiting ones that this approves. */
  async promote(actor: Actor, id: string): Promise<number> {
    const { approvals, audit, network, registry } = this.#deps;
    const sandbox = registry.use(actor, id);
    const free = (): Promise<void> =>
      audit.perform(sandbox, actor, { action: 'sandbox.promote' }, () => sandbox.amend({ holdsWrites: 0 }));
    // A repeat does the rest again, which a crash may have cut short.
    await sandbox.withLock(async () => (sandbox.record.holdsWrites ? free() : undefined));
    await network.reloadPolicy(sandbox);
    return approvals.approveHeldWrites({ tenant: sandbox.record.tenant, sandbox: id }, actor.name);
  }

  async grants(actor: Actor, id: string): Promise<readonly Grant[]> {
    return (await this.#deps.policies.overrides(await this.#lookup.find(actor, id))).grants;
  }

  async grant(
    actor: Actor,
    id: string,
    { rule, seconds, reason }: Pick<Grant, 'rule' | 'reason'> & { seconds: number },
    callDigest?: string,
  ): Promise<Grant> {
    const { overrides, policies } = this.#deps;
    const sandbox = await this.#lookup.find(actor, id, ADMINS);
    const expiresAt = new Date(Date.now() + 1000 * seconds).toISOString();
    // The id comes from the call, so that a repeat finds what its first try has stored.
    const called = callDigest && `grant-${callDigest.slice(0, 16)}`;
    const earlier = called && (await policies.overrides(sandbox)).grants.find((grant) => grant.id === called);
    if (earlier && isWithinRepeatWindow(Date.parse(earlier.expiresAt) - 1000 * seconds)) return earlier;
    const wanted = {
      id: called && !earlier ? called : newId('grant'),
      sandbox: id,
      rule,
      reason,
      actor: actor.name,
      expiresAt,
    };
    return this.#enforce(
      actor,
      { action: 'grant.add', sandbox: id, details: { rule: JSON.stringify(rule).slice(0, MAX_LOGGED_RULE), reason } },
      async () => overrides.grant(actor.tenant, await policies.own(sandbox), wanted),
      (granted) => ({ target: granted.id, details: { until: granted.expiresAt } }),
    );
  }

  async withdrawGrant(actor: Actor, grant: string): Promise<void> {
    requireRole(actor, ADMINS);
    const event = { action: 'grant.withdraw', target: grant };
    await this.#enforce(actor, event, () => this.#deps.overrides.withdraw(actor.tenant, grant));
  }

  /** The sandbox `id` may be gone, and live on in its branches. This gives the ids of all that are cut off. */
  async revoke(actor: Actor, id: string, reason: string): Promise<string[]> {
    requireRole(actor, ADMINS);
    const family = async (): Promise<string[]> =>
      (await this.#lookup.search(actor, { family: id })).map(({ record }) => record.id);
    return this.#enforce(actor, { action: 'access.revoke', sandbox: id, details: { reason } }, async () => {
      if ((await family()).length === 0) throw new NoSuchSandbox(id);
      await this.#deps.overrides.revoke(actor.tenant, id, reason);
      return family();
    });
  }

  async undoRevoke(actor: Actor, id: string): Promise<void> {
    requireRole(actor, ADMINS);
    const event = { action: 'access.restore', sandbox: id };
    await this.#enforce(actor, event, () => this.#deps.overrides.restore(actor.tenant, id));
  }

  /** Cuts off the subject's sandboxes and workloads, present and future. This gives the present sandboxes' ids. */
  async revokeSubject(actor: Actor, subject: string, reason: string): Promise<string[]> {
    requireRole(actor, ADMINS);
    // An older node would go on serving the subject's sandboxes.
    await this.#deps.requireUpgraded('subjects');
    await this.#enforce(actor, { action: 'access.revoke', subject, details: { reason } }, () =>
      this.#deps.overrides.revoke(actor.tenant, everySandboxOf(subject), reason),
    );
    return this.#sandboxesOf(actor, subject);
  }

  async undoRevokeSubject(actor: Actor, subject: string): Promise<void> {
    requireRole(actor, ADMINS);
    const event = { action: 'access.restore', subject };
    await this.#enforce(actor, event, () => this.#deps.overrides.restore(actor.tenant, everySandboxOf(subject)));
  }

  /** Destroys a subject's secrets, and cuts off the sandboxes that it has now. The same user may connect again later. */
  async removeSubject(actor: Actor, subject: string): Promise<RemovedSubject> {
    requireRole(actor, ADMINS);
    const { overrides, subjects } = this.#deps;
    const { tenant } = actor;
    const sandboxes = new Set<string>();
    const cutOff = async (): Promise<void> => {
      for (const id of await this.#sandboxesOf(actor, subject)) {
        if (!sandboxes.has(id)) await overrides.revoke(tenant, id, 'its subject was removed.');
        sandboxes.add(id);
      }
    };
    const remove = async (): Promise<RemovedSubject> => {
      // Replies are not scrubbed of a secret that is gone, so the sandboxes come first. Others may start meanwhile.
      await cutOff().then(() => this.#propagate(tenant));
      const secrets = await subjects.erase(tenant, subject);
      await cutOff();
      if (secrets ?? sandboxes.size > 0) return { secrets: secrets ?? [], sandboxes: [...sandboxes] };
      throw new OutkeyError('not_found', 'That subject has no secret and no sandbox.', 'See `outkey subject ls`.');
    };
    return this.#enforce(actor, { action: 'subject.remove', subject }, remove, (removed) => ({
      details: { secrets: removed.secrets.join(), sandboxes: removed.sandboxes.length },
    }));
  }

  async #sandboxesOf(actor: Actor, subject: string): Promise<string[]> {
    return (await this.#lookup.search(actor, { subject })).map(({ record }) => record.id);
  }

  async #enforce<Result>(
    actor: Actor,
    event: AdminAction,
    change: () => Promise<Result>,
    learn?: (result: Result) => ActionResult,
  ): Promise<Result> {
    const result = await this.#deps.audit.performAdmin(actor, event, change, learn);
    await this.#propagate(actor.tenant);
    return result;
  }

  async #propagate(tenant: string): Promise<void> {
    await Promise.all([this.#deps.network.refresh({ tenant }), this.#deps.directory.broadcastChange()]);
  }
}
