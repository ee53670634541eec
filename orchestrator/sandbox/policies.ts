// Works out which policy holds for a sandbox, from its record and from what admins have stored.
import type { PolicyScope } from '../../broker/access/overrides.ts';
import type { PolicySources } from '../../broker/admin/views.ts';
import type { Authority } from '../../broker/authority.ts';
import { applyOverrides, type PolicyOverrides } from '../../broker/policy/layers.ts';
import type { Policy } from '../../broker/policy/model.ts';
import { checkSecrets } from '../../broker/secrets/policy-secrets.ts';
import { type Actor, requireUse } from '../../core/actor.ts';
import { OutkeyError } from '../../core/errors.ts';
import type { Agent } from '../runtime/guest/agent.ts';
import { placeKeyFiles } from '../runtime/guest/key-files.ts';
import { TRUST_ENVIRONMENT } from '../runtime/guest/trust.ts';
import type { Settings } from '../store/schema.ts';
import { type HasRecord, lineageOf } from './sandbox.ts';
import { taintNamesOf } from './taints.ts';

const MAX_NARROWINGS = 16;
/** Each branch copies its parent's narrowings into its own record. */
const MAX_NARROWING_KIB = 256;
/** One this small is always taken, so that a sandbox whose earlier narrowings are over the limit can still be restricted. */
const FREE_NARROWING_KIB = 4;
/**
 * A stored narrowing that can be lifted starts with this comment. So its setter is written and inherited together with
 * it, and a release that knows nothing of lifting still enforces it.
 */
const LIFTABLE = '# Outkey lets this caller lift this narrowing: ';

export interface PolicyText {
  text: string;
  /** Errors call the text by this name. */
  file: string;
}

export interface Narrowing {
  text: string;
  /** The caller with this key may lift the narrowing. Without one, it is permanent. */
  liftableBy?: string | undefined;
}

export class SandboxPolicies {
  readonly #authority: Authority;
  /** A policy that was given as text never changes, so it is compiled once. */
  readonly #inline = new WeakMap<HasRecord, Policy>();

  constructor(authority: Authority) {
    this.#authority = authority;
  }

  /** Checks that the caller may start a sandbox under a policy, and gives what its record then holds. */
  async choose(
    actor: Actor,
    source: string | PolicyText,
    subject: string | undefined,
  ): Promise<Pick<Settings, 'policyName' | 'policyText'>> {
    const isNamed = typeof source === 'string';
    const policyText = isNamed ? null : source.text;
    requireUse(actor, { policyName: isNamed ? source : '', policyText }, subject);
    const policy = await (isNamed
      ? this.applied(actor.tenant, source)
      : this.#authority.compiler.policy(actor.tenant, source, 'caps'));
    await checkSecrets(this.#authority.secrets, { tenant: actor.tenant, subject }, policy);
    return { policyName: policy.name, policyText };
  }

  /** Throws unless the secrets of the sandbox's own policy are ready for its subject. */
  async checkSecrets(sandbox: HasRecord): Promise<void> {
    const { tenant, subject } = sandbox.record;
    await checkSecrets(this.#authority.secrets, { tenant, subject: subject ?? undefined }, await this.own(sandbox));
  }

  applied(tenant: string, name: string): Promise<Policy> {
    return this.#authority.policies.get(tenant, name);
  }

  /** Throws unless a new narrowing loads. This must come before `withNarrowing`, which does not read the text. */
  async checkNarrowing(tenant: string, source: PolicyText | undefined): Promise<void> {
    if (!source) return;
    requireRoom([], source.text);
    await this.#authority.compiler.layer(tenant, 'narrowing', source, 'caps');
  }

  /** Gives the sandbox's own policy as it is today, without guardrails, grants or narrowings. */
  async own(sandbox: HasRecord): Promise<Policy> {
    const { tenant, policyName, policyText } = sandbox.record;
    if (policyText === null) return this.applied(tenant, policyName);
    const source = { text: policyText, file: policyName };
    const policy = this.#inline.get(sandbox) ?? (await this.#authority.compiler.policy(tenant, source, 'none'));
    this.#inline.set(sandbox, policy);
    return policy;
  }

  async scope({ record }: HasRecord): Promise<PolicyScope> {
    const layers = (JSON.parse(record.narrowing) as string[]).map((text) =>
      this.#authority.compiler.layer(record.tenant, 'narrowing', { text, file: 'narrowing' }, 'none'),
    );
    return {
      lineage: lineageOf(record),
      narrowing: await Promise.all(layers),
      subject: record.subject ?? undefined,
      taints: taintNamesOf(record),
      holdsWrites: record.holdsWrites === 1,
    };
  }

  async overrides(sandbox: HasRecord): Promise<PolicyOverrides> {
    const overridesFor = await this.#authority.overrides.load(sandbox.record.tenant);
    return overridesFor(await this.scope(sandbox));
  }

  /** Describes the policy that is in force, as JSON text. */
  async describe(sandbox: HasRecord): Promise<Buffer> {
    const effective = applyOverrides(await this.own(sandbox), await this.overrides(sandbox));
    return this.#authority.compiler.ask(sandbox.record.tenant, 'describe', effective, undefined);
  }

  async sources(sandbox: HasRecord): Promise<PolicySources> {
    const [{ name, text }, { grants, revoked, taints, holdsWrites }] = await Promise.all([
      this.own(sandbox),
      this.overrides(sandbox),
    ]);
    return {
      name,
      text,
      narrowings: JSON.parse(sandbox.record.narrowing) as string[],
      grants,
      revoked,
      taints,
      holdsWrites,
    };
  }

  /** Gives the variables that every command finds: placeholders, and the paths of the CA. */
  async environment(sandbox: HasRecord, agent: Agent): Promise<Record<string, string>> {
    const { env, files } = await this.#authority.guestValues(sandbox.record.tenant, await this.own(sandbox));
    return { LANG: 'C.UTF-8', ...TRUST_ENVIRONMENT, ...(await placeKeyFiles(agent, files)), ...env };
  }
}

/** Adds one to the stored form of a sandbox's narrowings. */
export function withNarrowing(stored: string, added: Narrowing | undefined): string {
  if (!added) return stored;
  const texts = JSON.parse(stored) as string[];
  const text = storedFormOf(added);
  if (added.liftableBy !== undefined && texts.includes(text)) return stored;
  requireRoom(texts, text);
  return JSON.stringify([...texts, text]);
}

/** Takes the narrowings that one caller may lift out of the stored form. */
export function withoutNarrowingsOf(stored: string, callerKey: string): string {
  const texts = JSON.parse(stored) as string[];
  return JSON.stringify(texts.filter((text) => parseNarrowing(text).liftableBy !== callerKey));
}

export function narrowingsIn(stored: string): Narrowing[] {
  return (JSON.parse(stored) as string[]).map(parseNarrowing);
}

function storedFormOf({ text, liftableBy }: Narrowing): string {
  if (liftableBy !== undefined) return `${LIFTABLE}${liftableBy}\n${text}`;
  // A copy of a liftable narrowing is as permanent as any other text that a caller sends.
  return text.startsWith(LIFTABLE) ? `\n${text}` : text;
}

function parseNarrowing(text: string): Narrowing {
  if (!text.startsWith(LIFTABLE)) return { text };
  const end = text.indexOf('\n');
  return { text: text.slice(end + 1), liftableBy: text.slice(LIFTABLE.length, end) };
}

function requireRoom(earlier: readonly string[], text: string): void {
  if (earlier.length >= MAX_NARROWINGS) {
    const message = `A sandbox can be narrowed ${MAX_NARROWINGS} times.`;
    throw new OutkeyError('too_large', message, 'Put the rules in one file.');
  }
  const bytes = [...earlier, text].reduce((sum, each) => sum + Buffer.byteLength(each), 0);
  if (bytes <= MAX_NARROWING_KIB * 1024 || Buffer.byteLength(text) <= FREE_NARROWING_KIB * 1024) return;
  const message = `A sandbox's narrowings can have ${MAX_NARROWING_KIB} KiB together.`;
  throw new OutkeyError('too_large', message, 'Use wildcards, or have an admin apply the rules as a policy.');
}
