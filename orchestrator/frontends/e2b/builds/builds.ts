// The builds that this daemon has in hand. One is asked for, waits for its uploads, and then runs without its caller.
import { randomUUID } from 'node:crypto';
import type { FastifyBaseLogger } from 'fastify';
import { LRUCache } from 'lru-cache';
import { type Actor, requireUse } from '../../../../core/actor.ts';
import { SANDBOX_RANGES } from '../../../../core/config.ts';
import { invalidInput, OutkeyError } from '../../../../core/errors.ts';
import { repeat } from '../../../../core/repeat.ts';
import { MIB } from '../../../../core/units.ts';
import type { TemplateBuilds } from '../../../sandbox/template-build.ts';
import type { PrivateRecipe } from '../../../sandbox/template-recipe.ts';
import { MAX_BUILDS_PER_TENANT } from '../../../templates/named.ts';
import { BASE_TEMPLATE } from '../../../templates/template.ts';
import { toOutkeyError } from '../../http/api.ts';
import type { E2bAuth } from '../auth.ts';
import { textOf } from '../errors.ts';
import { type Build, type Catalog, DAEMON_STOPPED, type Resolved, templateIdOf } from './catalog.ts';
import { BuildLog } from './log.ts';
import { lastUserOf, planRecipe, stepNamedIn } from './recipe.ts';
import type { E2bRecipe, NewBuild } from './schemas.ts';
import { Uploads } from './uploads.ts';

const HOUR_MS = 3_600_000;
const RECHECK_MS = 1000;
const MAX_WAITING_PER_TOKEN = 32;
const LIMITS = { timeoutSeconds: 3600, unpackMiB: 16_384 };
/** A caller that asks for free space gets this much more, for the files that the steps write. */
const STEPS_DISK_MIB = 4096;
const ENDED_LOGS = { ttl: HOUR_MS, maxSize: 64 * MIB, sizeCalculation: (log: BuildLog) => log.characters + 1 };

export interface BuildDeps {
  catalog: Catalog;
  templates: TemplateBuilds;
  auth: E2bAuth;
  log: FastifyBaseLogger;
  stopped: AbortSignal;
}

export interface LiveBuild extends NewBuild {
  readonly id: string;
  /** This differs between callers, so it also says whose build it is. */
  readonly templateId: string;
  readonly actor: Actor;
  readonly policy: string | undefined;
  /** E2B's route for files names no build, so the live builds of a template share these. */
  readonly uploads: Uploads;
  readonly log: BuildLog;
  readonly ended: AbortController;
  status: 'waiting' | 'building';
}

export class LiveBuilds {
  readonly #deps: BuildDeps;
  readonly #live = new Set<LiveBuild>();
  readonly #endedLogs = new LRUCache<string, BuildLog>(ENDED_LOGS);

  constructor(deps: BuildDeps) {
    this.#deps = deps;
    deps.stopped.addEventListener('abort', () => {
      for (const build of this.#live) void this.#cancel(build, new OutkeyError('unavailable', DAEMON_STOPPED, ''));
    });
  }

  async request(actor: Actor, wanted: NewBuild, policy = actor.policies?.[0]): Promise<LiveBuild> {
    if (wanted.name === BASE_TEMPLATE)
      throw invalidInput(`"${BASE_TEMPLATE}" is the built-in image.`, 'Give another name.');
    if (actor.subjects) {
      const message = 'A build has no subject, and this token may only act for certain subjects.';
      throw new OutkeyError('permission_denied', message, 'Use another token.');
    }
    if (policy !== undefined) requireUse(actor, { policyName: policy, policyText: null }, undefined);
    const [id, templateId] = [randomUUID(), templateIdOf(actor, wanted.name)];
    const proof = await this.#deps.auth.accessToken(actor, id);
    if (this.#deps.stopped.aborted) throw new OutkeyError('unavailable', 'The daemon is stopping.', 'Try again.');
    this.#requireRoom(actor, templateId, wanted);
    const uploads =
      this.#find((each) => each.templateId === templateId)[0]?.uploads ?? new Uploads(this.#deps.templates.scratch);
    const parts = { uploads, log: new BuildLog(), ended: new AbortController() };
    const build: LiveBuild = { ...wanted, id, templateId, actor, policy, ...parts, status: 'waiting' };
    this.#live.add(build);
    this.#watch(build, proof);
    // A client that fails on its own side never says so, and its next tries must not be refused for that.
    const waiting = this.#find((each) => each.status === 'waiting' && each.actor.name === actor.name);
    for (const abandoned of waiting.slice(0, -MAX_WAITING_PER_TOKEN)) await this.#release(abandoned);
    return build;
  }

  /** Gives the caller's live builds of a template. */
  of(actor: Actor, templateId: string): LiveBuild[] {
    return this.#find((each) => each.templateId === templateId && templateId === templateIdOf(actor, each.name));
  }

  logOf(id: string): BuildLog | undefined {
    return this.#find((each) => each.id === id)[0]?.log ?? this.#endedLogs.get(id);
  }

  /** The SDKs do not repeat an upload, so one that fails ends the builds that wait for it. */
  async upload(uploadsId: string, hash: string, body: AsyncIterable<Buffer>, size: number): Promise<void> {
    const waiting = this.#find(({ uploads, status }) => uploads.id === uploadsId && status === 'waiting');
    const [first] = waiting;
    if (!first) throw noWaitingBuild();
    const ofTenant = new Set(
      this.#find(({ actor }) => actor.tenant === first.actor.tenant).map(({ uploads }) => uploads),
    );
    const tenantBytes = [...ofTenant].reduce((sum, { bytes }) => sum + bytes, 0);
    try {
      await first.uploads.receive(hash, body, size, tenantBytes);
    } catch (error) {
      const isOver = waiting.every(({ ended }) => ended.signal.aborted);
      for (const build of waiting) await this.abandon(build);
      throw isOver ? noWaitingBuild() : error;
    }
  }

  /** Resolves once the build is stored as under way. */
  async start(build: LiveBuild, recipe: E2bRecipe): Promise<void> {
    const { catalog } = this.#deps;
    const { id, name, tags, actor } = build;
    const parent = recipe.fromTemplate ? await catalog.resolve(actor, recipe.fromTemplate) : undefined;
    if (build.status !== 'waiting' || !this.#live.has(build)) throw noWaitingBuild();
    this.#requireRoom(actor, build.templateId, build);
    build.status = 'building';
    try {
      const stored = await catalog.begin(actor, { id, name, tags, guestUser: lastUserOf(recipe, parent) });
      this.#run(build, stored, recipe, parent).catch((error: unknown) =>
        this.#deps.log.warn({ err: error, build: id }, "a build's end was not stored; the next daemon clears it up"),
      );
    } catch (error) {
      await this.#release(build);
      throw error;
    }
  }

  /** Drops a build that has not started, with the uploads that no other needs. */
  async abandon(build: LiveBuild): Promise<void> {
    if (build.status === 'waiting') await this.#release(build);
  }

  async #run(build: LiveBuild, stored: Build, recipe: E2bRecipe, parent: Resolved | undefined): Promise<void> {
    const { catalog, templates } = this.#deps;
    const { actor, policy, uploads, log } = build;
    const { signal } = build.ended;
    try {
      try {
        const whole = {
          name: stored.template,
          policy,
          ...LIMITS,
          ...sizeOf(build),
          ...planRecipe(recipe, parent, uploads, signal),
        };
        await templates.buildPrivate(actor, whole, { step: log.step, output: log.output, signal });
      } catch (error) {
        throw signal.aborted ? signal.reason : error;
      } finally {
        await this.#release(build);
      }
      log.end();
      await catalog.complete(actor, stored);
    } catch (error) {
      const message = textOf(toOutkeyError(error, this.#deps.log));
      log.end(message);
      await catalog.fail(actor, stored, { message, step: stepNamedIn(message) ?? log.current });
    }
  }

  #requireRoom({ tenant }: Actor, templateId: string, { name, tags }: NewBuild): void {
    const running = this.#find(({ actor, status }) => actor.tenant === tenant && status === 'building');
    if (running.some((each) => each.templateId === templateId && each.tags.some((tag) => tags.includes(tag))))
      throw new OutkeyError('conflict', `The template "${name}" is being built with that tag.`, 'Wait for that build.');
    if (running.length < MAX_BUILDS_PER_TENANT) return;
    // Harbor waits for its turn when it reads these words.
    const message = `The tenant has reached the maximum number of concurrent builds, which is ${MAX_BUILDS_PER_TENANT}.`;
    throw new OutkeyError('over_quota', message, 'Wait for one of them.');
  }

  /** Ends the build with its token, or if it is not started in time. */
  #watch(build: LiveBuild, proof: string): void {
    const { auth, log } = this.#deps;
    const startBy = Date.now() + HOUR_MS;
    const report = (error: unknown): void =>
      log.warn({ err: error, build: build.id }, "a build's token was not checked");
    void repeat({ everyMs: RECHECK_MS, signal: build.ended.signal, report }, async () => {
      if (Date.now() > startBy) await this.abandon(build);
      await auth.accessHolder(build.id, proof).catch((error: unknown) => {
        if (!(error instanceof OutkeyError) || error.status >= 500) throw error;
        const message = `The build has ended with its key. ${error.message}`;
        return this.#cancel(build, new OutkeyError(error.code, message, 'Build the template with a valid key.'));
      });
    });
  }

  #cancel(build: LiveBuild, reason: OutkeyError): Promise<void> {
    build.ended.abort(reason);
    return this.abandon(build);
  }

  async #release(build: LiveBuild): Promise<void> {
    build.ended.abort();
    if (!this.#live.delete(build)) return;
    if (build.status === 'building') this.#endedLogs.set(build.id, build.log);
    if (this.#find(({ uploads }) => uploads === build.uploads).length === 0) await build.uploads.discard();
  }

  #find(isWanted: (build: LiveBuild) => boolean): LiveBuild[] {
    return [...this.#live].filter(isWanted);
  }
}

export function noWaitingBuild(): OutkeyError {
  const message =
    'No such build is waiting: it has started, an upload has failed, an hour has passed, or the daemon has restarted.';
  return new OutkeyError('not_found', message, 'Build the template again.');
}

function sizeOf({
  cpuCount,
  memoryMB,
  minFreeDiskMb,
}: NewBuild): Pick<PrivateRecipe, 'cpus' | 'memoryMiB' | 'diskMiB'> {
  const diskMiB = minFreeDiskMb ? Math.min(minFreeDiskMb + STEPS_DISK_MIB, SANDBOX_RANGES.diskMiB[1]) : undefined;
  return { cpus: cpuCount, memoryMiB: memoryMB, diskMiB };
}
