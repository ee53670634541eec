// Carries out a build's plan in its sandbox.
import { z } from 'zod';
import { parseJson } from '../../core/text.ts';
import { done } from '../runtime/guest/agent.ts';
import { MAX_ENVIRONMENT_BYTES } from '../runtime/guest/environment.ts';
import { killAllProcesses, SYSRQ } from '../runtime/guest/kill-all.ts';
import { readSystemFile } from '../runtime/guest/system-files.ts';
import { type Action, type ImageSettings, locate, type Plan, WORKDIR_VARIABLE } from '../templates/plan.ts';
import type { Progress } from '../templates/template.ts';
import { copyIntoGuest } from './template-copy.ts';
import { asAccount, type Builder, failed, run } from './template-steps.ts';

/** This layer of variables lies above the image's, and below those of --env. */
const LAYER = '00-plan';

/** A build's variables lie in these layers, the lowest first. */
const BUILD_LAYERS = ['00-image', LAYER, '01-template'];
const variablesSchema = z.record(z.string(), z.string()).catch({});

/** Reads what the build of the sandbox's template has left in it. */
export async function inheritedSettings({ files, actor, id }: Builder): Promise<ImageSettings> {
  const environment: Record<string, string> = {};
  for (const layer of BUILD_LAYERS) {
    const path = `/etc/outkey/env/${layer}.json`;
    const text = await files.inspect(actor, id, (agent) => readSystemFile(agent, path, 2 * MAX_ENVIRONMENT_BYTES));
    Object.assign(environment, variablesSchema.parse(parseJson(Buffer.from(text ?? '', 'latin1').toString())));
  }
  return { environment, workdir: environment[WORKDIR_VARIABLE] };
}

/** With `inherited`, the sandbox is from another template, whose variables and processes are kept. */
export async function runPlan(
  builder: Builder,
  { steps }: Plan,
  progress: Progress,
  inherited?: ImageSettings,
): Promise<void> {
  if (inherited) await perform(builder, { kind: 'environment', variables: {} }, progress, inherited);
  for (const { origin, title, actions } of steps) {
    if (title !== undefined) progress.step(`${origin}: ${title}`);
    try {
      for (const action of actions) await perform(builder, action, progress, inherited);
    } catch (error) {
      throw locate(origin, error);
    }
  }
}

async function perform(builder: Builder, action: Action, progress: Progress, inherited?: ImageSettings): Promise<void> {
  const { commands, files, actor, id } = builder;
  progress.signal.throwIfAborted();
  switch (action.kind) {
    case 'environment':
      return commands.addEnvironment(actor, id, LAYER, { ...inherited?.environment, ...action.variables });
    case 'copy':
      return asAccount(builder, action.owner, (owner) => copyIntoGuest(builder, action, owner, progress));
    case 'mkdir':
      return asAccount(builder, action.owner, async ({ name: user }) => {
        const request = { op: 'mkdir', path: action.path, user, privileged: true };
        await files.change(actor, id, action.path, (agent) => agent.ask(request, done));
      });
    case 'remove': {
      const request = { op: 'remove', path: action.path, user: 'root' };
      return void (await files.change(actor, id, action.path, (agent) => agent.ask(request, done)));
    }
    case 'run':
      return asAccount(builder, action.user, async ({ name: user, env }) => {
        const { command, cwd } = action;
        const exitCode = await run(builder, { command, cwd, user, env: { ...env, ...action.env } }, progress);
        if (exitCode !== 0) throw failed('The command', exitCode);
        if (inherited) return;
        // In a container, a step's processes end with it.
        await files.change(actor, id, SYSRQ, killAllProcesses);
      });
  }
}
