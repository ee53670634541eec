// Gives a new sandbox a repository's history and uncommitted work. The repository itself is only read.
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { invalidInput } from '../../../core/errors.ts';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import { queryOf, route, type Transport } from '../transport.ts';
import { type Git, GitFailed, nameOf } from './git.ts';
import { chooseHistory, type History } from './history.ts';
import { openRepository } from './local.ts';
import type { Sender } from './scan.ts';
import { commitWorkTree, type Start } from './work-tree.ts';

/** A detached HEAD gets this branch in the guest. */
const DEFAULT_BRANCH = 'work';

/** What is wrong with the repository is thrown before `create` starts a VM. A later failure removes that sandbox. */
export async function createWithRepository(
  daemon: Transport,
  { folder, subject, notify }: { folder: string } & Pick<Sender, 'subject' | 'notify'>,
  create: () => Promise<SandboxView>,
): Promise<SandboxView> {
  const repository = await openRepository(folder);
  return repository.git.withTemporaryFolder(async (scratch) => {
    // With an index and an object folder of its own, git can commit the work tree and leave no trace.
    const own = { GIT_INDEX_FILE: join(scratch, 'index'), GIT_OBJECT_DIRECTORY: scratch };
    const git = repository.git.with({ env: { ...own, ...repository.borrowObjects } });
    await buffer(git.program('sh', ['-c', '[ ! -e "$0" ] || cp -p "$0" "$1"', repository.index, own.GIT_INDEX_FILE]));
    const sender = { daemon, git, subject, notify };
    const { scanned, ...start } = await commitWorkTree(sender, repository.subfolder).catch(explainMissingObjects);
    const history = await chooseHistory(sender, { ...repository, base: start.base, scanned });
    const head = await git.textOrNothing(['symbolic-ref', '-q', 'HEAD']);
    const branch = head?.replace('refs/heads/', '') ?? DEFAULT_BRANCH;

    const sandbox = await create();
    const path = route`/v1/sandboxes/${sandbox.id}`;
    try {
      // A sandbox from a checkpoint inherits a subject, whose keys have not been looked for yet.
      if (sandbox.subject && sandbox.subject !== subject)
        return await createWithRepository(daemon, { folder, subject: sandbox.subject, notify }, async () => sandbox);
      const query = queryOf({ ...start, branch: nameOf(branch), subfolder: repository.subfolder });
      await daemon.call('PUT', `${path}/repository?${query}`, {
        bytes: Readable.from(bundle(git, start, history, branch)),
      });
      return await daemon.call<SandboxView>('GET', path);
    } catch (error) {
      await daemon.call('DELETE', `${path}?force=true`).catch(() => {});
      return explainMissingObjects(error);
    }
  });
}

/** `git bundle create` takes only refs, and making one would write to the repository. */
async function* bundle(
  git: Git,
  { base, start }: Omit<Start, 'scanned'>,
  { tags, ends }: History,
  branch: string,
): AsyncGenerator<Buffer> {
  const refs = [
    `${start} refs/outkey/start`,
    ...(base ? [`${base} refs/heads/${branch}`] : []),
    ...tags,
    ...ends.map((id) => `${id} refs/outkey/shallow/${id}`),
  ];
  const signature = start.length === 40 ? '# v2 git bundle' : '# v3 git bundle\n@object-format=sha256';
  yield Buffer.from(`${[signature, ...refs].join('\n')}\n\n`, 'latin1');
  const wanted = [...ends.map((id) => `--shallow ${id}`), ...refs.map((line) => line.split(' ', 1).join())];
  yield* git.stream(['pack-objects', '-q', '--revs', '--stdout', '--delta-base-offset'], `${wanted.join('\n')}\n`);
}

function explainMissingObjects(error: unknown): never {
  if (!(error instanceof GitFailed) || !/promisor|lazy fetch|not allowed|unable to read/.test(error.complaint))
    throw error;
  const message = `The repository lacks some of its files: ${error.complaint}.`;
  throw invalidInput(message, 'In a partial clone, get them with `git fetch --refetch --no-filter`.');
}
