// `outkey agent`: find or make the sandboxes, find or start the agent in each, and say what it did.
import { randomBytes } from 'node:crypto';
import { invalidInput } from '../../../core/errors.ts';
import { numberedNames, SANDBOX_NAME, SANDBOX_NAME_RULE } from '../../../core/sandbox-names.ts';
import { connectDaemon } from '../calls.ts';
import type { CreateFlags } from '../creation.ts';
import { notify } from '../output.ts';
import { isPolicyFile, looksLikePath } from '../policy-files.ts';
import { findRegistries } from '../registries.ts';
import { runAlone } from './alone.ts';
import { loadAgent } from './definition.ts';
import { defaultPolicy } from './policy.ts';
import { findProcess, type Try } from './process.ts';
import { createTries, findTries, type Found, type Job } from './sandboxes.ts';
import { runSideBySide } from './side-by-side.ts';
import { readTask, type Task } from './task.ts';

const MAX_TRIES = 16;

export interface AgentFlags extends CreateFlags {
  count: number;
  continue?: boolean;
  printPolicy?: boolean;
  json?: boolean;
}

export async function runAgent(reference: string, args: readonly string[], flags: AgentFlags): Promise<number> {
  const agent = loadAgent(reference);
  if (flags.printPolicy) {
    process.stdout.write(defaultPolicy(agent, await findRegistries()).text);
    return 0;
  }
  requireUnambiguous(flags.policy);
  const name = flags.name ?? `${agent.agent}-${randomBytes(2).toString('hex')}`;
  const names = namesOf(name, args, flags);
  const [daemon, task] = await Promise.all([connectDaemon(), readTask(args)]);
  const job = { daemon, agent, names, folder: flags.repo ?? '.', flags };
  const found = await findTries(job);
  if (!found && flags.continue)
    throw invalidInput(
      `There is no agent named ${names[0]} to continue.`,
      'Give the --name, and the -n, of an earlier run.',
    );
  const tries = found
    ? await rejoin(job, found, task, Boolean(flags.continue))
    : (await createTries(job)).map((sandbox) => ({ sandbox, earlier: undefined }));
  if (flags.name === undefined) notify(`this run is named ${name}.`);
  const [only] = tries;
  if (only && tries.length === 1 && !flags.json) return runAlone(job, only, task);
  return runSideBySide(job, tries, task, { json: Boolean(flags.json) });
}

async function rejoin(
  { daemon }: Job,
  { sandboxes, isCurrent }: Found,
  task: Task,
  isContinuing: boolean,
): Promise<Try[]> {
  const tries: Try[] = [];
  for (const sandbox of sandboxes)
    tries.push({ sandbox, earlier: await findProcess(daemon, sandbox, task, { isContinuing, mayReplay: isCurrent }) });
  const restarted = tries.filter(({ earlier }) => !earlier).map(({ sandbox }) => sandbox.name);
  if (restarted.length > 0) notify(`starting the agent again in ${restarted.join(', ')}, on the files that are there.`);
  return tries;
}

/** This runs in a repository, where a file that an earlier agent wrote must not pass for the applied policy of its name. */
function requireUnambiguous(policy: string | undefined): void {
  if (policy === undefined || looksLikePath(policy) || !isPolicyFile(policy)) return;
  const fix = `For the file, write ./${policy}. For the applied policy, run this from another folder, with --repo.`;
  throw invalidInput(`"${policy}" could be a file here, or an applied policy.`, fix);
}

function namesOf(name: string, args: readonly string[], { count, json }: AgentFlags): string[] {
  if (count < 1 || count > MAX_TRIES)
    throw invalidInput(`-n takes 1 to ${MAX_TRIES} tries.`, 'Give a number in that range.');
  if ((count > 1 || json) && args.length === 0)
    throw invalidInput(
      'With -n or --json an agent has no terminal, so it needs its task as arguments.',
      'Add them after --.',
    );
  const names = numberedNames(name, count);
  if (names.every((each) => SANDBOX_NAME.test(each))) return names;
  throw invalidInput(`"${name}" cannot name a sandbox.`, `${SANDBOX_NAME_RULE}.`);
}
