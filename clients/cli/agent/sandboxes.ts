// Finds the sandboxes of an earlier `outkey agent` with the same name, or makes them.
import { hash } from 'node:crypto';
import { freemem } from 'node:os';
import type { Registries } from '../../../broker/policy-tools/starter.ts';
import { codeOf, invalidInput, OutkeyError } from '../../../core/errors.ts';
import { MIB } from '../../../core/units.ts';
import type { CreateRequest, SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { openRepository } from '../../sdk/repository/local.ts';
import { createWithRepository } from '../../sdk/repository/send.ts';
import { route, type Transport } from '../../sdk/transport.ts';
import { announce, type CreateFlags, createRequest } from '../creation.ts';
import { notify } from '../output.ts';
import { findRegistries } from '../registries.ts';
import { remoteDaemon } from '../remote.ts';
import { buildTemplate } from '../template-build.ts';
import type { AgentDefinition } from './definition.ts';
import { buildPolicy, defaultPolicy, registryVariables, requireSecrets } from './policy.ts';
import { isBuilt, recipeOf } from './template.ts';
import { BUILT_IN_TEMPLATES } from '../../../guest-image/roots.ts';

/** These labels say which agent a sandbox is for, and hold digests of the repository's path and of the flags. */
const LABELS = { agent: 'outkey.agent', source: 'outkey.source', settings: 'outkey.settings' };

export interface Job {
  readonly daemon: Transport;
  readonly agent: AgentDefinition;
  /** There is one name for each try. */
  readonly names: readonly string[];
  readonly folder: string;
  readonly flags: CreateFlags;
}

export interface Found {
  readonly sandboxes: SandboxView[];
  /** Whether the repository is still at the commit that they started from. */
  readonly isCurrent: boolean;
}

/** Gives undefined if none of the names is in use. A command that asks for anything else than they have is refused. */
export async function findTries(job: Job): Promise<Found | undefined> {
  const { daemon, agent, names, folder, flags } = job;
  const sandboxes = (await Promise.all(names.map((name) => findByName(daemon, name)))).filter(
    (each) => each !== undefined,
  );
  const [first] = sandboxes;
  if (!first) return undefined;
  // Reattaching needs no repository, and no flag again.
  const local = await openRepository(folder).catch(() => undefined);
  const settings = settingsOf(flags);
  for (const { name, labels, repository } of sandboxes) {
    if (labels[LABELS.agent] !== agent.agent || !repository || sandboxes.length < names.length) throw inUse(name, '');
    if (local && labels[LABELS.source] !== digestOf(local.top)) throw inUse(name, ', for another repository');
    if (settings !== settingsOf({}) && settings !== labels[LABELS.settings]) throw inUse(name, ', with other flags');
  }
  const head = await local?.git.textOrNothing(['rev-parse', '-q', '--verify', 'HEAD']);
  return { sandboxes, isCurrent: !local || (head ?? null) === first.repository?.base };
}

/** Prepares one sandbox, and branches it for the other tries. What can be known to fail does so before a VM starts. */
export async function createTries(job: Job): Promise<SandboxView[]> {
  const { daemon, folder } = job;
  const [name, ...others] = job.names;
  requireMemory(job);
  const registries = findRegistries();
  const first = await createWithRepository(daemon, { folder, subject: job.flags.subject, notify }, async () => {
    const json = { ...(await prepareRequest(job, await registries)), name };
    return announce(daemon.call('POST', '/v1/sandboxes', { json })).catch((error: unknown) =>
      explainPolicy(job, error),
    );
  });
  if (others.length === 0) return [first];
  const path = route`/v1/sandboxes/${first.id}`;
  try {
    const json = { count: others.length, names: others };
    return [first, ...(await daemon.call<{ sandboxes: SandboxView[] }>('POST', `${path}/branch`, { json })).sandboxes];
  } catch (error) {
    await daemon.call('DELETE', `${path}?force=true`).catch(() => {});
    throw error;
  }
}

async function prepareRequest({ daemon, agent, folder, flags }: Job, registries: Registries): Promise<CreateRequest> {
  const { cpus = agent.cpus, memoryMiB = agent.memoryMiB, diskMiB = agent.diskMiB, ...given } = createRequest(flags);
  const policy = given.policy ?? defaultPolicy(agent, registries);
  const template = BUILT_IN_TEMPLATES.find((name) => name === flags.template) ?? agent.template;
  const recipe = recipeOf({ ...agent, template, cpus, memoryMiB, diskMiB }, registryVariables(registries));
  const [built, { top }] = await Promise.all([isBuilt(daemon, recipe.name), openRepository(folder)]);
  if (!built) {
    await requireSecrets(daemon, policy).catch(explainRole);
    notify(`installing ${agent.about ?? agent.agent} into the template ${recipe.name}. Later runs start from it.`);
    await buildTemplate(daemon, { ...recipe, policy: buildPolicy(agent, registries) }).catch(explainRole);
  }
  const labels = { [LABELS.agent]: agent.agent, [LABELS.source]: digestOf(top), [LABELS.settings]: settingsOf(flags) };
  return { ...given, policy, template: recipe.name, labels: { ...given.labels, ...labels } };
}

/** Only the names of variables count, since labels are logged and a digest could confirm a guessed value. */
function settingsOf(flags: CreateFlags): string {
  const { name: _name, env, ...request } = createRequest(flags);
  return digestOf(JSON.stringify({ ...request, env: env && Object.keys(env) }));
}

function digestOf(text: string): string {
  return hash('sha256', text).slice(0, 12);
}

function inUse(name: string | null, how: string): OutkeyError {
  const fix = `Choose another --name, or remove that sandbox with \`outkey rm ${name}\`.`;
  return new OutkeyError('conflict', `The name ${name} is in use${how}.`, fix);
}

async function findByName(daemon: Transport, name: string): Promise<SandboxView | undefined> {
  const found = await daemon.call<SandboxView>('GET', route`/v1/sandboxes/${name}`).catch((error: unknown) => {
    if (codeOf(error) !== 'not_found') throw error;
  });
  // A name such as "beef" may also be the start of some other sandbox's id.
  return found?.name === name ? found : undefined;
}

function requireMemory({ agent, names, flags }: Job): void {
  const least = agent.minMemoryMiB;
  if ((flags.memory ?? agent.memoryMiB) < least)
    throw invalidInput(`${agent.agent} needs at least ${least} MiB of memory.`, `Give --memory ${least}M or more.`);
  const [needed, free] = [least * names.length, Math.floor(freemem() / MIB)];
  if (remoteDaemon() || free >= needed) return;
  const fix = `Pause or remove sandboxes${names.length > 1 ? ', or lower -n' : ''}.`;
  throw new OutkeyError('at_capacity', `This needs ${needed} MiB of memory, and the host has ${free} MiB free.`, fix);
}

/** The default policy is sent as text, which an operator may not do. */
function explainPolicy({ flags }: Job, error: unknown): never {
  if (flags.policy !== undefined || !(error instanceof OutkeyError) || error.code !== 'permission_denied') throw error;
  const fix = `Name an applied policy with --policy. An admin can apply what --print-policy prints. ${error.fix}`;
  throw new OutkeyError(error.code, error.message, fix);
}

function explainRole(error: unknown): never {
  if (codeOf(error) !== 'permission_denied') throw error;
  const fix = 'Have an admin run the same command once, with the same npm and pip registries as this machine.';
  throw new OutkeyError(
    'permission_denied',
    "The agent's template is not built yet, and only an admin may build one.",
    fix,
  );
}
