// Named templates. A build imports an image, boots it, runs commands in a sandbox, captures that, and names it.
import { once } from 'node:events';
import { type Actor, requireHostOwner, requireUse } from '../../core/actor.ts';
import { invalidInput, messageOf, OutkeyError } from '../../core/errors.ts';
import { DEFAULT_TENANT } from '../../core/home.ts';
import { repeat } from '../../core/repeat.ts';
import { isBuiltIn } from '../../guest-image/roots.ts';
import { callerKeyOf } from '../auth/caller-key.ts';
import { ADMINS, OPERATORS, READERS, requireRole } from '../auth/roles.ts';
import { folderBytes } from '../host/disk-space.ts';
import type { Scratch } from '../host/scratch.ts';
import { MAX_ENVIRONMENT_BYTES } from '../runtime/guest/environment.ts';
import type { Resources } from '../runtime/runtime.ts';
import type { TemplateRecord } from '../store/schema.ts';
import { BuildContext } from '../templates/context.ts';
import { requireUsable } from '../templates/fit.ts';
import { spoolContext } from '../templates/spool.ts';
import { BASE_TEMPLATE, newBuildId, type Progress, type Template } from '../templates/template.ts';
import type { SandboxCommands } from './commands.ts';
import type { SandboxFiles } from './files.ts';
import type { PolicyText } from './policies.ts';
import { lockAndRemove } from './remove.ts';
import type { Sandbox } from './sandbox.ts';
import { type BuilderDeps, copyOfPolicy, setUp, startBuilder } from './template-builder.ts';
import type { Order, PrivateRecipe, Recipe } from './template-recipe.ts';

const POLICY_RECHECK_MS = 1000;

export interface TemplateInfo extends TemplateRecord, Partial<Resources> {
  /** Says why no sandbox can start from it. */
  problem: string | null;
  shared: boolean;
}

/** The folders of one build: the booted image, and the result. */
interface BuildIds {
  booted: string;
  built: string;
}

export class TemplateBuilds {
  readonly #deps: BuilderDeps;
  readonly #commands: SandboxCommands;
  readonly #files: SandboxFiles;

  constructor(deps: BuilderDeps, commands: SandboxCommands, files: SandboxFiles) {
    this.#deps = deps;
    this.#commands = commands;
    this.#files = files;
  }

  /** Gives private folders for what a front end receives ahead of a build. */
  get scratch(): Pick<Scratch, 'withFolder'> {
    return this.#deps.scratch;
  }

  /** Says whether the caller can start a sandbox from a template of this name. */
  async has(actor: Actor, name: string): Promise<boolean> {
    requireRole(actor, READERS);
    const { namedTemplates } = this.#deps;
    await namedTemplates.refresh(actor.tenant);
    return isBuiltIn(name) || namedTemplates.listFor(actor).some((record) => record.name === name);
  }

  async list(actor: Actor): Promise<TemplateInfo[]> {
    requireRole(actor, READERS);
    const { namedTemplates } = this.#deps;
    await namedTemplates.refresh(actor.tenant);
    return Promise.all(namedTemplates.listFor(actor).map((record) => this.#describe(record)));
  }

  async remove(actor: Actor, name: string): Promise<void> {
    const { audit, namedTemplates } = this.#deps;
    await namedTemplates.refresh(actor.tenant);
    const found = namedTemplates.list(actor.tenant).find((record) => record.name === name);
    if (found?.owner !== callerKeyOf(actor)) requireRole(actor, ADMINS);
    if (found?.isShared) requireSharer(actor);
    await audit.performAdmin(actor, { action: 'template.remove', target: name }, () =>
      namedTemplates.remove(actor.tenant, name),
    );
  }

  /** Lets every tenant start from one of the default tenant's templates, or stops that. */
  async share(actor: Actor, name: string, isShared: boolean): Promise<void> {
    requireSharer(actor);
    const { audit, namedTemplates } = this.#deps;
    await namedTemplates.refresh(actor.tenant);
    await audit.performAdmin(actor, { action: isShared ? 'template.share' : 'template.unshare', target: name }, () =>
      namedTemplates.share(name, isShared),
    );
  }

  /** Until a build succeeds, the name keeps what it had. Whichever way the build ends, nothing else is left. */
  async build(actor: Actor, recipe: Recipe, progress: Progress): Promise<TemplateInfo> {
    requireRole(actor, ADMINS);
    if (recipe.image !== undefined || recipe.authFile !== undefined)
      requireHostOwner(actor, 'build from an image, which reads files of the host or dials a registry');
    if (recipe.template !== undefined && (recipe.image !== undefined || recipe.planner))
      throw invalidInput('A build starts from one thing.', 'Give --template without --image or --dockerfile.');
    if (Buffer.byteLength(JSON.stringify(recipe.env)) > MAX_ENVIRONMENT_BYTES)
      throw new OutkeyError('too_large', `The variables exceed ${MAX_ENVIRONMENT_BYTES} bytes.`, 'Use files instead.');
    return this.#order(actor, { ...recipe, owner: null }, progress);
  }

  /** Builds a template that no other operator can see, under a policy that the caller may use. The name must be new. */
  async buildPrivate(
    actor: Actor,
    { parent = BASE_TEMPLATE, ...recipe }: PrivateRecipe,
    progress: Progress,
  ): Promise<TemplateInfo> {
    requireRole(actor, OPERATORS);
    requireUse(actor, { policyName: recipe.policy ?? '', policyText: null }, undefined);
    const { namedTemplates } = this.#deps;
    if (recipe.image !== undefined && !recipe.image.startsWith('docker://'))
      throw invalidInput('A private build takes an image only from a registry.', 'Write HOST/NAME:TAG.');
    if (await this.has({ ...actor, role: 'admin' }, recipe.name))
      throw new OutkeyError('conflict', `There is a template "${recipe.name}".`, 'Give another name.');
    const template = namedTemplates.builtInFor(actor.tenant, parent);
    const built = template ? undefined : namedTemplates.getFor(actor, parent);
    // The result would be the other tenant's in all but its name.
    if (built && built.tenant !== actor.tenant)
      throw invalidInput(`No build starts from the shared template "${parent}".`, 'Start from its image.');
    return namedTemplates.holding(built ? [built.id] : [], () =>
      this.#whilePolicyHolds(actor.tenant, recipe.policy, (policy, changed) => {
        const order = {
          ...recipe,
          policy,
          env: {},
          setup: [],
          template,
          parent: built,
          owner: callerKeyOf(actor),
        };
        const signal = AbortSignal.any([progress.signal, changed]);
        // The build's sandbox has a copy of the policy, which puts it out of every operator's reach, this one's too.
        return this.#order({ ...actor, policies: undefined }, order, { ...progress, signal });
      }),
    );
  }

  /** An operator could otherwise go on using a copy of a policy that an admin has since changed. */
  async #whilePolicyHolds<T>(
    tenant: string,
    name: string | undefined,
    use: (policy: PolicyText | undefined, changed: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const over = new AbortController();
    const { signal } = over;
    if (name === undefined) return use(undefined, signal);
    const policy = await copyOfPolicy(this.#deps, tenant, name);
    const report = (error: unknown): void => over.abort(error);
    void repeat({ everyMs: POLICY_RECHECK_MS, signal, report }, async () => {
      if ((await copyOfPolicy(this.#deps, tenant, name)).text === policy.text) return;
      throw new OutkeyError(
        'conflict',
        `The policy "${name}" was changed during the build.`,
        'Build the template again.',
      );
    });
    return use(policy, signal)
      .catch((error: unknown) => Promise.reject(signal.aborted ? signal.reason : error))
      .finally(() => over.abort());
  }

  async #order(actor: Actor, recipe: Order, progress: Progress): Promise<TemplateInfo> {
    const { namedTemplates } = this.#deps;
    await this.#deps.tenancy.requireActive(actor.tenant);
    await namedTemplates.refresh(actor.tenant);
    if (this.#replacesShared(actor, recipe.name)) requireSharer(actor);
    const ids = { booted: newBuildId(actor.tenant), built: newBuildId(actor.tenant) };
    const late = new AbortController();
    const timer = setTimeout(() => late.abort(), recipe.timeoutSeconds * 1000);
    const signal = AbortSignal.any([progress.signal, late.signal]);
    try {
      const claim = { tenant: actor.tenant, name: recipe.name, owner: recipe.owner };
      const record = await namedTemplates.building(claim, () =>
        namedTemplates.holding(Object.values(ids), () =>
          this.#withContext(recipe, signal, (context) =>
            this.#build(actor, recipe, context, ids, { ...progress, signal }),
          ),
        ),
      );
      return await this.#describe(record);
    } catch (cause) {
      if (!late.signal.aborted) throw cause;
      const fix = `See which step it was at. If that is only slow, ${recipe.owner ? 'move it into an image' : 'raise --timeout'}.`;
      throw invalidInput(`The build took more than ${recipe.timeoutSeconds} s.`, fix, { cause });
    } finally {
      clearTimeout(timer);
    }
  }

  /** Other tenants would run what such a build makes, so it is only for the host's owner. */
  #replacesShared({ tenant }: Actor, name: string): boolean {
    const earlier = this.#deps.namedTemplates.list(tenant).find((record) => record.name === name);
    return earlier?.isShared === 1 && earlier.tenant === tenant;
  }

  #withContext<T>({ context }: Recipe, signal: AbortSignal, use: (context: BuildContext) => Promise<T>): Promise<T> {
    if (!context) return use(new BuildContext());
    return this.#deps.scratch.withFolder(async (folder) => {
      signal.throwIfAborted();
      // A caller that stops sending must not keep the build's name past its time.
      const aborted = once(signal, 'abort').then(() => Promise.reject(signal.reason));
      return use(await Promise.race([spoolContext(context, folder), aborted]));
    });
  }

  async #build(
    actor: Actor,
    recipe: Order,
    context: BuildContext,
    ids: BuildIds,
    progress: Progress,
  ): Promise<TemplateRecord> {
    const { audit, namedTemplates, vms } = this.#deps;
    const { name, image = null, owner } = recipe;
    const { sandbox, imageDigest, plan } = await startBuilder(this.#deps, actor, recipe, context, ids.booted, progress);
    let template: Template;
    try {
      progress.step(`Building in sandbox ${sandbox.id}`);
      const builder = { commands: this.#commands, files: this.#files, actor, id: sandbox.id };
      await setUp(builder, recipe, context, plan, progress);
      progress.step('Saving the template');
      template = await sandbox.withLock(() => this.#capture(sandbox, ids.built, name));
    } finally {
      await lockAndRemove(this.#deps, sandbox, actor);
    }

    progress.signal.throwIfAborted();
    const made = { createdAt: new Date().toISOString(), createdBy: actor.name };
    // The name may have come to be shared during the build.
    await namedTemplates.refresh(actor.tenant);
    const isShared = Number(this.#replacesShared(actor, name));
    if (isShared) requireSharer(actor);
    await this.#deps.store.usage.setTemplateBytes(template, await folderBytes(template.directory));
    const { taints } = sandbox.record;
    const record = {
      tenant: actor.tenant,
      name,
      id: template.id,
      image,
      imageDigest,
      ...made,
      isShared,
      owner,
      taints,
    };
    const details = { sandbox: sandbox.id, image: image ?? undefined, imageDigest: imageDigest ?? undefined };
    await audit.performAdmin(actor, { action: 'template.build', target: name, details }, () =>
      namedTemplates.put(record),
    );
    vms.pool.stock(template);
    return record;
  }

  async #capture({ machine, record }: Sandbox, id: string, name: string): Promise<Template> {
    const { templates } = this.#deps;
    if (machine) return templates.capture(id, name, await templates.get(record.template), machine);
    throw new OutkeyError('conflict', `Sandbox ${record.id} stopped during the build.`, 'Build the template again.');
  }

  async #describe(stored: TemplateRecord): Promise<TemplateInfo> {
    const record = { ...stored, shared: stored.isShared === 1 };
    try {
      const template = await this.#deps.templates.describe(record.id);
      requireUsable(template, template.resources, this.#deps.vms.runtime);
      return { ...record, ...template.resources, problem: null };
    } catch (error) {
      return { ...record, problem: messageOf(error) };
    }
  }
}

function requireSharer(actor: Actor): void {
  requireHostOwner(actor, 'share a template, or change a shared one');
  if (actor.tenant !== DEFAULT_TENANT)
    throw invalidInput(`Shared templates belong to the tenant ${DEFAULT_TENANT}.`, 'Leave out --tenant.');
}
