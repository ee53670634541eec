// The sandbox in which a build runs: what it starts from, and the order in which it is set up.
import type { Actor } from '../../core/actor.ts';
import type { Config } from '../../core/config.ts';
import type { Scratch } from '../host/scratch.ts';
import { sizeFor } from '../templates/built-in.ts';
import type { BuildContext } from '../templates/context.ts';
import { isSameSize, requireUsable } from '../templates/fit.ts';
import { type ImageOrder, importImage, type RootImage } from '../templates/oci/import.ts';
import { parseSource } from '../templates/oci/source.ts';
import { locate, type Plan } from '../templates/plan.ts';
import { provisionUser } from '../templates/provision.ts';
import { BASE_TEMPLATE, type Progress, type Template } from '../templates/template.ts';
import { type CreateDeps, createFromTemplate, NO_NETWORK } from './create.ts';
import type { PolicyText } from './policies.ts';
import type { Sandbox } from './sandbox.ts';
import { resourcesOf } from './settings.ts';
import { inheritedSettings, runPlan } from './template-plan.ts';
import { policyInForce, checkPull } from './template-pull.ts';
import type { Order } from './template-recipe.ts';
import { type Builder, runSteps } from './template-steps.ts';

export type BuilderDeps = CreateDeps & { scratch: Scratch; upstream: Config['upstream'] };

/** The sandbox in which a build is about to run, and what is known by then. */
interface Started {
  sandbox: Sandbox;
  imageDigest: string | null;
  /** A build on top of another template has none yet, since that template's variables are in the guest. */
  plan: Plan | undefined;
}

export async function startBuilder(
  deps: BuilderDeps,
  actor: Actor,
  order: Order,
  context: BuildContext,
  bootedId: string,
  progress: Progress,
): Promise<Started> {
  const { audit, defaults, policies, scratch, templates, upstream, vms } = deps;
  const source = order.image === undefined ? undefined : parseSource(order.image);
  const { planner, template: builtIn = BASE_TEMPLATE } = order;
  const parent = await parentOf(deps, order, progress);
  const resources = parent?.resources ?? sizeFor(builtIn, order, defaults);
  const { policy } = order;
  const copy = typeof policy === 'string' ? await copyOfPolicy(deps, actor.tenant, policy) : policy;
  let imageDigest: string | null = null;
  let plan: Plan | undefined;

  /** A token chose the image, so the pull is held to the build's policy, and is recorded even if the build fails. */
  function pull(image: ImageOrder): Promise<RootImage> {
    return audit.performAdmin(actor, { action: 'template.pull', target: image.source.reference }, async () => {
      const checkHost = checkPull(await policyInForce(policies, actor.tenant, copy ?? NO_NETWORK), image.source);
      return importImage({ ...image, checkHost }, progress);
    });
  }

  async function boot(): Promise<Template> {
    if (parent) return parent;
    if (!source) {
      if (builtIn === BASE_TEMPLATE) plan = planner?.plan({ environment: {} }, context);
      progress.step(`Starting the ${builtIn} image`);
      return templates.ensure(actor.tenant, resources, builtIn);
    }
    return scratch.withFolder(async (folder) => {
      const isPrivate = order.owner !== null;
      const withDockerSettings = planner !== undefined && !isPrivate;
      const isGuarded = isPrivate || planner?.imageOrigin !== undefined;
      const image = { ...order, withDockerSettings, isGuarded, isPrivate, source, folder, upstream };
      const importing = isPrivate ? pull(image) : importImage(image, progress);
      const root = await importing.catch((error) => Promise.reject(locate(planner?.imageOrigin, error)));
      plan = planner?.plan(root, context);
      imageDigest = root.digest;
      progress.step('Booting the image');
      return templates.boot(bootedId, actor.tenant, resources, root);
    });
  }

  const sandbox = await createFromTemplate(
    deps,
    actor,
    { policy: copy, ephemeral: true, hasOwnEnd: true },
    {
      name: order.name,
      taints: order.parent?.taints,
      resources,
      template: boot,
      launch: (template) => vms.launch(template, { from: 'template' }),
    },
  );
  return { sandbox, imageDigest, plan };
}

export async function setUp(
  builder: Builder,
  order: Order,
  context: BuildContext,
  planned: Plan | undefined,
  progress: Progress,
): Promise<void> {
  const { commands, files, actor, id } = builder;
  const { planner, image } = order;
  const inherited = planner && !planned ? await inheritedSettings(builder) : undefined;
  const plan = (inherited ? planner?.plan(inherited, context) : planned) ?? { steps: [] };
  const addUser = (): Promise<void> =>
    files.change(actor, id, '/etc/passwd', (agent) => provisionUser(agent, plan.user));
  await commands.addEnvironment(actor, id, '01-template', order.env);
  if (image !== undefined && planner?.needsUser) await addUser();
  await runPlan(builder, plan, progress, inherited);
  if (image !== undefined && !planner?.needsUser) await addUser();
  await runSteps(builder, order, plan, progress);
}

/** An operator can drive any sandbox that follows one of its policies, and could so plant something in the template. */
export async function copyOfPolicy({ policies }: BuilderDeps, tenant: string, name: string): Promise<PolicyText> {
  return { text: (await policies.applied(tenant, name)).text, file: name };
}

async function parentOf(
  { templates, vms }: BuilderDeps,
  order: Order,
  progress: Progress,
): Promise<Template | undefined> {
  if (!order.parent) return undefined;
  const parent = await templates.get(order.parent.id);
  const { name, resources } = parent;
  requireUsable(parent, resources, vms.runtime);
  // Some of E2B's SDKs always send a size, so another size is no error.
  if (!isSameSize(resourcesOf(order, resources), resources))
    progress.step(`Keeping the size of "${name}": ${resources.cpus} CPU, ${resources.memoryMiB} MiB of memory`);
  return parent;
}
