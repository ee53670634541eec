// Every policy, guardrail, narrowing and grant that a tenant sends or has stored is compiled through here.
import { hash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { OutkeyError } from '../../../core/errors.ts';
import { scaledTimeout } from '../../../core/time-scale.ts';
import type { Grant, Policy, PolicyLayer } from '../../policy/model.ts';
import { newKeysOfRule } from '../../policy/new-keys.ts';
import { type PackedPart, packPolicy, unpackInSlices } from '../../policy/pack.ts';
import type { RequireUpgraded } from '../../store/nodes.ts';
import { type Compilation, compile, QUERIES } from './jobs.ts';
import { CompilerProcess } from './process.ts';

const TIMEOUT_MS = scaledTimeout(60_000);
const NARROWING_TIMEOUT_MS = scaledTimeout(10_000);
const MAX_GRANT_BYTES = 4096;
const MAX_CACHED_RULES = 200_000;
/** Without a preset, an anchor or an escape, a text's cost follows from its length: a few milliseconds at this one. */
const PLAIN_CHARACTERS = 2048;
const MAY_EXPAND = /\buse\b|[&\\%;]/;

type Source = Pick<Compilation, 'text' | 'file'>;
type Check = Compilation['check'];
type Compiled = ReturnType<typeof compile>;
type Queries = typeof QUERIES;

export class Compiler {
  readonly #requireUpgraded: RequireUpgraded;
  #isIsolated = false;
  readonly #processes = new Map<string, CompilerProcess>();
  readonly #compiled = new LRUCache<string, Compiled, { tenant: string; compilation: Compilation }>({
    max: 1024,
    maxSize: MAX_CACHED_RULES,
    sizeCalculation: ({ part }) => 1 + part.rules.length,
    ignoreFetchAbort: true,
    fetchMethod: (_key, _stale, { context }) => this.#compile(context.tenant, context.compilation),
  });

  /** New input is refused if it has keys that a node of the fleet does not know. */
  constructor(requireUpgraded: RequireUpgraded = async () => {}) {
    this.#requireUpgraded = requireUpgraded;
  }

  /** From here on, each tenant's work runs in a process of its own. A command that serves one caller needs none. */
  isolate(): void {
    this.#isIsolated = true;
  }

  close(): void {
    for (const each of this.#processes.values()) each.close();
  }

  policy(tenant: string, { text, file }: Source, check: Check): Promise<Policy> {
    return this.#load(tenant, { kind: 'policy', text, file, check }) as Promise<Policy>;
  }

  layer(tenant: string, kind: PolicyLayer['kind'], { text, file }: Source, check: Check): Promise<PolicyLayer> {
    return this.#load(tenant, { kind, text, file, check }) as Promise<PolicyLayer>;
  }

  /** Throws unless a new grant fits the sandbox's own policy. */
  async checkGrant(tenant: string, policy: Policy, grant: Grant): Promise<void> {
    if (Buffer.byteLength(JSON.stringify(grant.rule)) > MAX_GRANT_BYTES) {
      const message = `A grant's rule can have ${MAX_GRANT_BYTES} bytes, as JSON.`;
      throw new OutkeyError('too_large', message, 'Split it into several grants, or put it in the policy.');
    }
    await this.ask(tenant, 'checkGrant', policy, grant);
    await this.#allowKeys(newKeysOfRule(grant.rule));
  }

  async ask<Name extends keyof Queries>(
    tenant: string,
    question: Name,
    policy: Policy,
    argument: Parameters<Queries[Name]>[1],
  ): Promise<ReturnType<Queries[Name]>> {
    const answer = this.#isIsolated
      ? await this.#processOf(tenant).run({
          question,
          policy: await packPolicy(policy),
          argument,
          timeoutMs: TIMEOUT_MS,
        })
      : QUERIES[question](policy, argument as never);
    return answer as ReturnType<Queries[Name]>;
  }

  async #load(tenant: string, compilation: Compilation): Promise<Policy | PolicyLayer> {
    const { kind, text, file, check } = compilation;
    const key = JSON.stringify([tenant, kind, file, check, hash('sha256', text)]);
    const { part, newKeys } = await this.#compiled.forceFetch(key, { context: { tenant, compilation } });
    await this.#allowKeys(newKeys);
    return part;
  }

  async #compile(tenant: string, compilation: Compilation): Promise<Compiled> {
    const { kind, text, check } = compilation;
    if (!this.#isIsolated || (text.length <= PLAIN_CHARACTERS && !MAY_EXPAND.test(text))) return compile(compilation);
    const limitMs = kind === 'narrowing' ? NARROWING_TIMEOUT_MS : TIMEOUT_MS;
    const job = { compilation, timeoutMs: check === 'none' ? undefined : limitMs };
    const result = (await this.#processOf(tenant).run(job)) as { part: PackedPart; newKeys: string[] };
    const part = await unpackInSlices(result.part);
    return { part: kind === 'policy' ? { ...(part as Policy), text } : part, newKeys: result.newKeys };
  }

  async #allowKeys(keys: readonly string[]): Promise<void> {
    if (keys.length > 0) await this.#requireUpgraded(`the key ${keys.join(' or ')}`);
  }

  #processOf(tenant: string): CompilerProcess {
    const found = this.#processes.get(tenant) ?? new CompilerProcess();
    this.#processes.set(tenant, found);
    return found;
  }
}
