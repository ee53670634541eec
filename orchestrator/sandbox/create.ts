// Makes a sandbox from a template. branch.ts makes one from a checkpoint.
import type { Actor } from '../../core/actor.ts';
import { invalidInput } from '../../core/errors.ts';
import type { Machine } from '../runtime/machine.ts';
import type { Resources } from '../runtime/runtime.ts';
import { isSameSize, requireSize, requireUsable } from '../templates/fit.ts';
import { BASE_TEMPLATE, type Template } from '../templates/template.ts';
import { type BranchDeps, createFromCheckpoint } from './branch.ts';
import type { Needs } from './deps.ts';
import { bringUp, type BringUpDeps, setVariables } from './new-sandboxes.ts';
import type { Sandbox } from './sandbox.ts';
import { type CreateOptions, resourcesOf, withOptions } from './settings.ts';
import { NO_TAINTS } from './taints.ts';
import type { BuiltIn } from '../../guest-image/roots.ts';
import { sizeFor } from '../templates/built-in.ts';

const DEFAULT_KEPT_CHECKPOINTS = 3;
export const NO_NETWORK = { text: 'version: 1\nname: no-network\n', file: 'no-network' };

export type CreateDeps = BranchDeps & Needs<'defaults'>;

/** Says what a new sandbox starts from. */
interface TemplateSource {
  /** The audit log gives the template this name, unless it is the base. */
  name?: string | undefined;
  resources: Resources;
  /** A built template has those of its builder. */
  taints?: string | undefined;
  /** This runs once the policy has loaded and the host is known to have capacity. */
  template: () => Promise<Template>;
  launch: (template: Template) => Promise<Machine>;
}

export async function create(deps: CreateDeps, actor: Actor, options: CreateOptions): Promise<Sandbox> {
  const { template: name = BASE_TEMPLATE, from, fromDisk } = options;
  const { namedTemplates } = deps;
  if (name !== BASE_TEMPLATE) await namedTemplates.refresh(actor.tenant);
  const builtIn = namedTemplates.builtInFor(actor.tenant, name);
  if (fromDisk && builtIn) {
    const fix = "Name one with --template. For a checkpoint's files, use `outkey rollback --from-disk`.";
    throw invalidInput('A new sandbox boots from disk only with a built template.', fix);
  }
  if (from !== undefined) return createFromCheckpoint(deps, actor, from, options);
  return builtIn ? createFromBuiltIn(deps, actor, builtIn, options) : createFromNamed(deps, actor, name, options);
}

async function createFromBuiltIn(
  deps: CreateDeps,
  actor: Actor,
  builtIn: BuiltIn,
  options: CreateOptions,
): Promise<Sandbox> {
  const { defaults, templates, namedTemplates, vms } = deps;
  const resources = sizeFor(builtIn, options, defaults);
  // Templates of the default size are always kept.
  const held = isSameSize(resources, defaults) ? [] : [await templates.idOf(actor.tenant, resources, builtIn)];
  return namedTemplates.holding(held, () =>
    createFromTemplate(deps, actor, options, {
      name: builtIn === BASE_TEMPLATE ? undefined : builtIn,
      resources,
      template: () => templates.ensure(actor.tenant, resources, builtIn),
      launch: (template) => vms.pool.take(template),
    }),
  );
}

async function createFromNamed(deps: CreateDeps, actor: Actor, name: string, options: CreateOptions): Promise<Sandbox> {
  const { templates, namedTemplates, vms } = deps;
  const { id, taints } = namedTemplates.getFor(actor, name);
  return namedTemplates.holding([id], async () => {
    const template = await templates.get(id);
    const resources = resourcesOf(options, template.resources);
    if (options.fromDisk) requireSize(template, resources);
    else requireUsable(template, resources, vms.runtime);
    const launch = (): Promise<Machine> =>
      options.fromDisk ? vms.launch(template, { from: 'template disk' }) : vms.pool.take(template);
    return createFromTemplate(deps, actor, options, {
      name: template.name,
      taints,
      resources,
      template: async () => template,
      launch,
    });
  });
}

export async function createFromTemplate(
  deps: BringUpDeps & Needs<'defaults' | 'policies'>,
  actor: Actor,
  options: CreateOptions,
  source: TemplateSource,
): Promise<Sandbox> {
  const { defaults, policies, vms } = deps;
  const policy = await policies.choose(actor, options.policy ?? NO_NETWORK, options.subject);
  await policies.checkNarrowing(actor.tenant, options.narrow);

  const made = await bringUp(deps, actor, { count: 1, resources: source.resources }, async (insert) => {
    const template = await source.template();
    const unchosen = {
      ...policy,
      template: template.id,
      maxProcesses: defaults.maxProcesses,
      narrowing: '[]',
      idleSeconds: null,
      expiresAt: null,
      checkpointSeconds: null,
      keepCheckpoints: DEFAULT_KEPT_CHECKPOINTS,
      labels: '{}',
      subject: options.subject ?? null,
      repository: null,
      taints: source.taints ?? NO_TAINTS,
      holdsWrites: 0,
    };
    const { name, hasOwnEnd, callDigest } = options;
    const ephemeral = Number(options.ephemeral ?? 0);
    const inserted = await insert(
      { ...withOptions(unchosen, options), ephemeral, hasOwnEnd, callDigest, names: [name] },
      { action: 'sandbox.create', details: { policy: policy.policyName, template: source.name } },
    );
    await vms.start(
      inserted,
      () => source.launch(template),
      (sandbox) => setVariables(sandbox, options.env),
    );
  });
  return made[0] as Sandbox;
}
