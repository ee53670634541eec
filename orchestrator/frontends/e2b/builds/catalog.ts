// E2B's names and tags. Each caller has its own, and each finished build is one of Outkey's private templates.
import { hash } from 'node:crypto';
import { type Actor, systemActor } from '../../../../core/actor.ts';
import { codeOf, OutkeyError } from '../../../../core/errors.ts';
import { Queue } from '../../../../core/queue.ts';
import { callerKeyOf } from '../../../auth/caller-key.ts';
import type { TemplateBuilds } from '../../../sandbox/template-build.ts';
import type { BuildChanges, E2bBuildStore } from '../../../store/e2b-builds.ts';
import type { E2bBuildRecord } from '../../../store/schema.ts';
import { DEFAULT_TAG, MAX_TAGS, parseReference, type Reference } from './reference.ts';

/** Outkey's names have 64 characters, of which a build's id and a dot take 37. */
const KEPT_NAME_CHARACTERS = 27;

export interface Reason {
  message: string;
  /** This is `base`, `finalize`, or a step's position from 1. */
  step?: string | undefined;
}

export const DAEMON_STOPPED = 'The daemon stopped during the build. Build the template again.';

export interface Build extends Omit<E2bBuildRecord, 'tags' | 'reason'> {
  tags: string[];
  reason: Reason | undefined;
}

/** What a sandbox or another build starts from. */
export interface Resolved {
  /** This is the name that Outkey's own API has for it. */
  template: string;
  user?: string | undefined;
}

export function templateIdOf(actor: Actor, name: string): string {
  return `tpl${hash('sha256', JSON.stringify([callerKeyOf(actor), name])).slice(0, 24)}`;
}

export function noSuchTemplate(name: string): OutkeyError {
  const fix = 'Build it. A key sees only the builds of tokens with its own name and rights.';
  return new OutkeyError('not_found', `The template "${name}" does not exist.`, fix);
}

export class Catalog {
  readonly #store: E2bBuildStore;
  readonly #templates: TemplateBuilds;
  /** A change of tags reads them first. */
  readonly #changes = new Queue();

  constructor(store: E2bBuildStore, templates: TemplateBuilds) {
    this.#store = store;
    this.#templates = templates;
  }

  /** Clears up after an earlier daemon. It must run before any build starts. */
  async recover(): Promise<void> {
    for (const build of await this.#store.unsettled()) {
      const actor = systemActor(build.tenant);
      if (build.status === 'building') await this.fail(actor, build, { message: DAEMON_STOPPED });
      else await this.#discard(actor, build);
    }
  }

  /** Gives the caller's builds of a template, the oldest first. */
  async builds(actor: Actor, nameOrId: string): Promise<Build[]> {
    const records = await this.#store.ofTemplate({ tenant: actor.tenant, owner: callerKeyOf(actor) }, nameOrId);
    return records.map(({ tags, reason, ...rest }) => ({
      ...rest,
      tags: JSON.parse(tags) as string[],
      reason: reason === null ? undefined : (JSON.parse(reason) as Reason),
    }));
  }

  /** The caller's own builds come before the tenant's templates. Nobody else can have put them there. */
  async resolve(actor: Actor, text: string): Promise<Resolved> {
    const reference = parseReference(text);
    const builds = await this.builds(actor, reference.name);
    const found = readyBuild(builds, reference);
    if (found) return { template: found.template, user: found.guestUser ?? undefined };
    if ((reference.tag ?? DEFAULT_TAG) === DEFAULT_TAG) return { template: reference.name };
    throw noSuchTag(reference);
  }

  async begin(actor: Actor, given: Pick<Build, 'id' | 'name' | 'tags' | 'guestUser'>): Promise<Build> {
    const prefix = given.name.toLowerCase().replaceAll('/', '-').replace(/^_/, 'x').slice(0, KEPT_NAME_CHARACTERS);
    const build = {
      ...given,
      tenant: actor.tenant,
      owner: callerKeyOf(actor),
      templateId: templateIdOf(actor, given.name),
      template: `${prefix}.${given.id}`,
      status: 'building' as const,
      createdAt: new Date().toISOString(),
    };
    await this.#store.add({ ...build, tags: JSON.stringify(build.tags), reason: null });
    return { ...build, reason: undefined };
  }

  /** The build takes its tags only now, so a failure leaves them where they were. */
  complete(actor: Actor, { id, name, tags }: Build): Promise<void> {
    return this.#changes.run(async () => this.#retag(actor, await this.builds(actor, name), tags, id));
  }

  async fail(actor: Actor, build: Pick<Build, 'id' | 'template'>, reason: Reason): Promise<void> {
    await this.#removeTemplate(actor, build);
    await this.#store.update(new Map([[build.id, { status: 'error', reason: JSON.stringify(reason) }]]));
  }

  /** Gives the id of the build that now has the tags. */
  assign(actor: Actor, target: Reference, tags: readonly string[]): Promise<string> {
    return this.#changes.run(async () => {
      const builds = await this.builds(actor, target.name);
      const found = readyBuild(builds, target);
      if (!found) throw noSuchTag(target);
      if (new Set([...found.tags, ...tags]).size > MAX_TAGS)
        throw new OutkeyError('too_large', `A build can have ${MAX_TAGS} tags.`, 'Remove some.');
      await this.#retag(actor, builds, tags, found.id);
      return found.id;
    });
  }

  untag(actor: Actor, name: string, tags: readonly string[]): Promise<void> {
    return this.#changes.run(async () => {
      const builds = await this.builds(actor, name);
      if (!builds.some(({ status }) => status === 'ready')) throw noSuchTemplate(name);
      await this.#retag(actor, builds, tags);
    });
  }

  /** Says whether there was such a template. */
  remove(actor: Actor, nameOrId: string): Promise<boolean> {
    return this.#changes.run(async () => {
      const builds = await this.builds(actor, nameOrId);
      if (builds.some(({ status }) => status === 'building'))
        throw new OutkeyError('conflict', `The template "${nameOrId}" is being built.`, 'Wait for that build.');
      for (const build of builds) await this.#discard(actor, build);
      return builds.some(({ status }) => status === 'ready');
    });
  }

  /** Moves the tags to one build, or to none. A build that is left without a tag is removed. */
  async #retag(actor: Actor, builds: readonly Build[], moved: readonly string[], to?: string): Promise<void> {
    const retagged = builds
      .filter(({ id, status }) => status === 'ready' || id === to)
      .map((build) => ({
        ...build,
        tags:
          build.id === to ? [...new Set([...build.tags, ...moved])] : build.tags.filter((tag) => !moved.includes(tag)),
      }));
    const changes = retagged.map(({ id, tags }): [string, BuildChanges] => [
      id,
      { status: 'ready', tags: JSON.stringify(tags) },
    ]);
    await this.#store.update(new Map(changes));
    // The tags have moved, so a failure here must not fail the call. The next daemon tries again.
    await Promise.allSettled(
      retagged.filter(({ tags }) => tags.length === 0).map((build) => this.#discard(actor, build)),
    );
  }

  async #discard(actor: Actor, build: Pick<Build, 'id' | 'template'>): Promise<void> {
    await this.#removeTemplate(actor, build);
    await this.#store.remove(build.id);
  }

  async #removeTemplate(actor: Actor, { template }: Pick<Build, 'template'>): Promise<void> {
    if (!(await this.#templates.has(actor, template))) return;
    await this.#templates.remove(actor, template).catch((error: unknown) => {
      if (codeOf(error) !== 'not_found') throw error;
    });
  }
}

function readyBuild(builds: readonly Build[], { tag = DEFAULT_TAG }: Reference): Build | undefined {
  const ready = builds.filter(({ status }) => status === 'ready');
  return ready.find(({ id }) => id === tag) ?? ready.find(({ tags }) => tags.includes(tag));
}

/** Harbor waits for a build when it reads "does not exist". */
function noSuchTag({ name, tag = DEFAULT_TAG }: Reference): OutkeyError {
  const message = `The tag "${tag}" does not exist for the template "${name}".`;
  return new OutkeyError('not_found', message, 'Build it, or wait until its build is ready.');
}
