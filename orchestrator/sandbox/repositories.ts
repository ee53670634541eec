// A sandbox's copy of a git repository. Bundles pass through unread: only the guest and the client run git.
import { buffer } from 'node:stream/consumers';
import { z } from 'zod';
import type { Actor } from '../../core/actor.ts';
import { codeOf, messageOf, OutkeyError } from '../../core/errors.ts';
import { scaledTimeout } from '../../core/time-scale.ts';
import { COMMIT, DIFF, EXPORT, IMPORT } from '../runtime/guest/git-scripts.ts';
import type { SandboxCommands } from './commands.ts';
import type { Needs } from './deps.ts';
import { OutputBuffer } from './output-buffer.ts';
import { objectId, repositoryOf, type RepositoryState } from './repository-state.ts';
import type { Sandbox } from './sandbox.ts';
import { requireRunning, type Waking } from './without-waking.ts';

const MAX_REPLY_BYTES = 64 * 1024;
const MAX_PATCH_BYTES = 1024 * 1024;
const MAX_COMPLAINT_CHARACTERS = 500;
const SCRIPT_DEADLINE_MS = scaledTimeout(1_800_000);
/** A guest that hangs must not hold up its own removal for long. */
const CHECK_DEADLINE_MS = scaledTimeout(60_000);

/** The guest's word for what is in its copy now. */
export const guestWork = z.object({
  commit: objectId,
  tree: objectId,
  /** These branches, stashes and work trees have work that `commit` lacks. */
  leftOut: z.array(z.string()),
});
export type GuestWork = z.output<typeof guestWork>;

/** The guest's word for how its copy differs from what it was sent. Nothing on the host has checked it. */
export const guestDiff = guestWork.extend({ patch: z.string(), truncated: z.boolean() });
export type GuestDiff = z.output<typeof guestDiff>;

export interface Delivery extends Pick<RepositoryState, 'start' | 'tree' | 'subfolder'> {
  base?: string | undefined;
  branch: string;
}

interface Script {
  text: string;
  args: readonly string[];
  cwd?: string;
  input?: AsyncIterable<Buffer>;
  signal: AbortSignal;
  /** An error says what could not be done, and how to go on. */
  failure: [message: string, fix: string];
}

export class SandboxRepositories {
  readonly #deps: Needs<'audit' | 'registry'>;
  readonly #commands: SandboxCommands;

  constructor(deps: Needs<'audit' | 'registry'>, commands: SandboxCommands) {
    this.#deps = deps;
    this.#commands = commands;
  }

  /** Unpacks a bundle as the sandbox's one repository. From then on, commands start in the copy. */
  async send(
    actor: Actor,
    id: string,
    delivery: Delivery,
    input: AsyncIterable<Buffer>,
    signal: AbortSignal,
  ): Promise<void> {
    const { base = null, start, tree, branch, subfolder } = delivery;
    const sandbox = this.#deps.registry.use(actor, id);
    if (repositoryOf(sandbox))
      throw new OutkeyError('conflict', `Sandbox ${id} has a repository already.`, 'Create another sandbox.');
    await this.#deps.audit.record(sandbox, actor, 'repository.send', { base: base ?? undefined, start });
    const [path = ''] = await this.#lines(actor, id, {
      text: IMPORT,
      args: [base ?? '', start, branch, subfolder, start.length === 40 ? 'sha1' : 'sha256'],
      input,
      signal,
      failure: ['The guest could not unpack the repository', 'It needs git 2.29 or later, and enough --disk.'],
    });
    // Messages suggest commands that hold this path.
    if (!/^\/[\w./-]{1,1024}$/.test(path))
      throw new OutkeyError('guest_failure', "The guest's user has no plain home folder.", 'Use another template.');
    const sentAt = new Date().toISOString().replace(/\.\d+/, '');
    await remember(sandbox, { version: 1, path, subfolder, base, start, tree, sentAt, pulled: null });
  }

  /** Has the guest make one commit of all that is in its copy. */
  async commit(actor: Actor, id: string, signal: AbortSignal): Promise<GuestWork> {
    const { path, base, start, sentAt } = requireRepository(this.#deps.registry.use(actor, id));
    const failure = unreadable(id, path);
    const script = { text: COMMIT, args: [path, base ?? '', start, sentAt], cwd: '/', signal, failure };
    const [commit, tree, ...leftOut] = await this.#lines(actor, id, script);
    const work = guestWork.safeParse({ commit, tree, leftOut }).data;
    if (work) return work;
    throw new OutkeyError('guest_failure', `${failure[0]}: its git named no commit.`, failure[1]);
  }

  /** Has the guest describe its own change, for a caller that has no git. */
  async diff(actor: Actor, id: string, { wake = true, signal }: Waking & { signal: AbortSignal }): Promise<GuestDiff> {
    const sandbox = this.#deps.registry.use(actor, id);
    const { path, tree } = requireRepository(sandbox);
    if (!wake) requireRunning(sandbox);
    const work = await this.commit(actor, id, signal);
    await this.#deps.audit.record(sandbox, actor, 'repository.read', { tree: work.tree });
    const script = { text: DIFF, args: [path, tree, work.tree], cwd: '/', signal, failure: unreadable(id, path) };
    const patch = new OutputBuffer(MAX_PATCH_BYTES);
    for await (const chunk of this.#run(actor, id, script)) {
      patch.add(chunk);
      if (patch.truncated) break;
    }
    return { ...work, patch: patch.text(), truncated: patch.truncated };
  }

  /**
   * Gives a bundle of a commit's history since the base. Given a tree instead, it gives that tree and the one that the
   * sandbox started from, for a caller that does not have the base.
   */
  async *bundle(
    actor: Actor,
    id: string,
    wanted: { commit: string } | { tree: string },
    signal: AbortSignal,
  ): AsyncGenerator<Buffer> {
    const sandbox = this.#deps.registry.use(actor, id);
    const { path, base, start, tree } = requireRepository(sandbox);
    await this.#deps.audit.record(sandbox, actor, 'repository.read', wanted);
    const args = 'commit' in wanted ? [path, wanted.commit, start, base ?? ''] : [path, wanted.tree, tree, ''];
    yield* this.#run(actor, id, { text: EXPORT, args, cwd: '/', signal, failure: unreadable(id, path) });
  }

  /** Notes that a commit is safe in the caller's own repository. */
  async markPulled(actor: Actor, id: string, commit: string): Promise<void> {
    const sandbox = this.#deps.registry.use(actor, id);
    await remember(sandbox, { ...requireRepository(sandbox), pulled: commit });
    await this.#deps.audit.record(sandbox, actor, 'repository.pull', { commit });
  }

  /** Throws if removing the sandbox would lose work, or if the guest cannot say. */
  async requirePulled(actor: Actor, id: string): Promise<void> {
    const sandbox = this.#deps.registry.use(actor, id);
    const [state, { ephemeral, name, state: phase }] = [repositoryOf(sandbox), sandbox.record];
    if (!state || ephemeral || phase === 'deleting') return;
    const [called, discard] = [name ?? id, `discard it with \`outkey rm --force ${name ?? id}\``];
    const work = await this.commit(actor, id, AbortSignal.timeout(CHECK_DEADLINE_MS)).catch((cause: unknown) => {
      if (codeOf(cause) === 'not_found') throw cause;
      const message = `Sandbox ${called} may have work that was not pulled. ${messageOf(cause)}`;
      throw new OutkeyError('conflict', message, `Try again, or ${discard}.`, { cause });
    });
    if (work.commit !== state.start && work.commit !== state.pulled) {
      const message = `Sandbox ${called} has work that was not pulled.`;
      throw new OutkeyError('conflict', message, `Keep it with \`outkey pull ${called}\`, or ${discard}.`);
    }
    if (work.leftOut.length === 0) return;
    const message = `Sandbox ${called} has work that is not checked out: ${work.leftOut.slice(0, 5).join(', ')}.`;
    throw new OutkeyError(
      'conflict',
      message,
      `Merge it into the guest's current branch and pull again, or ${discard}.`,
    );
  }

  async #lines(actor: Actor, id: string, script: Script): Promise<string[]> {
    const output = await buffer(bounded(this.#run(actor, id, script), script));
    return output.toString().split('\n').slice(0, -1);
  }

  async *#run(
    actor: Actor,
    id: string,
    { text, args, cwd, input, failure, ...script }: Script,
  ): AsyncGenerator<Buffer> {
    const commands = this.#commands;
    const spec = { command: ['sh', '-ec', text, 'outkey', ...args], user: 'user', env: {}, cwd, unlisted: true };
    const { id: process } = await commands.start(actor, id, { ...spec, stdin: Boolean(input) }, { isRecorded: true });
    const over = new AbortController();
    const signal = AbortSignal.any([script.signal, over.signal, AbortSignal.timeout(SCRIPT_DEADLINE_MS)]);
    if (input) commands.input(actor, id, { process, close: true, signal }, input).catch((error) => over.abort(error));
    let complaint = '';
    let exitCode: number | undefined;
    try {
      for await (const event of commands.output(actor, id, { process, offset: 0, signal })) {
        if (event.type === 'stdout') yield event.data;
        else if (event.type === 'stderr')
          complaint = (complaint + event.data.toString()).slice(-MAX_COMPLAINT_CHARACTERS);
        else if (event.type === 'exit') exitCode = event.exitCode;
        else throw failed(failure, 'part of its output was dropped');
      }
    } catch (error) {
      throw signal.aborted ? failed(failure, 'it took too long, or its caller left') : error;
    } finally {
      over.abort();
      if (exitCode === undefined) commands.kill(actor, id, process).catch(() => {});
    }
    if (exitCode !== 0) throw failed(failure, complaint.trim().replaceAll('\n', ' ') || `it exited with ${exitCode}`);
  }
}

async function* bounded(chunks: AsyncIterable<Buffer>, { failure }: Script): AsyncGenerator<Buffer> {
  let bytes = 0;
  for await (const chunk of chunks) {
    if ((bytes += chunk.length) > MAX_REPLY_BYTES) throw failed(failure, 'its git printed too much');
    yield chunk;
  }
}

function requireRepository(sandbox: Sandbox): RepositoryState {
  const state = repositoryOf(sandbox);
  if (state) return state;
  const message = `Sandbox ${sandbox.record.name ?? sandbox.id} was not given a repository.`;
  throw new OutkeyError('conflict', message, 'Create one with --repo, or copy files out with `outkey cp`.');
}

function remember(sandbox: Sandbox, state: RepositoryState): Promise<void> {
  return sandbox.withLock(() => sandbox.amend({ repository: JSON.stringify(state) }));
}

function unreadable(id: string, path: string): Script['failure'] {
  const fix = `Repair it in \`outkey shell ${id}\`, or copy its files out with \`outkey cp ${id}:${path} FOLDER\`.`;
  return ["The guest's repository cannot be read", fix];
}

function failed([message, fix]: Script['failure'], cause: string): OutkeyError {
  return new OutkeyError('guest_failure', `${message}: ${cause.replace(/\.$/, '')}.`, fix);
}
