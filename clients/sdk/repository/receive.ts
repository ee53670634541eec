// Brings a guest's work back, as a patch or as a branch. The host computes both, from objects that it has checked.
import { invalidInput } from '../../../core/errors.ts';
import { someOf } from '../../../core/text.ts';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import type { GuestWork } from '../../../orchestrator/sandbox/repositories.ts';
import { route, type Transport } from '../transport.ts';
import { moveBranch } from './branch.ts';
import { cautionsFor } from './cautions.ts';
import { Git, nameOf } from './git.ts';
import { changesBetween, type LocalRepository, MODES, openRepository, type TreeChange } from './local.ts';
import { type Quarantine, withQuarantine } from './quarantine.ts';

export interface ChangedFile {
  path: string;
  status: 'added' | 'modified' | 'deleted';
  /** Says why the file deserves a close look, such as `CI`, `editor`, `hook` or `link`. */
  caution?: string | undefined;
}

export interface Change {
  files: ChangedFile[];
  /** Each of these tells a person of something in the change, or missing from it. */
  notices: string[];
}

export interface Pulled extends Change {
  branch: string;
  commit: string;
}

/** Streams the change as a patch. Without `binary`, it only names the binary files that differ. */
export type Patch = (options: { binary: boolean }) => AsyncIterable<Buffer>;

/** This works anywhere. In the repository that was sent, only what changed has to travel. */
export async function withChange<Result>(
  daemon: Transport,
  sandbox: SandboxView,
  folder: string,
  use: (change: Change, patch: Patch) => Promise<Result>,
): Promise<Result> {
  const [work, local] = await Promise.all([
    commitWork(daemon, sandbox),
    openSource(sandbox, folder).catch(() => undefined),
  ]);
  return receive(daemon, sandbox, work, local, (change, { git, tree }) => {
    const plainly = ['--no-renames', '--no-ext-diff', '--no-textconv', sandbox.repository?.tree ?? '', tree];
    return use(change, ({ binary }) =>
      git.stream(['diff-tree', '-r', '-p', ...(binary ? ['--binary'] : []), ...plainly]),
    );
  });
}

/** Writes the branch outkey/NAME and nothing else. The work tree and the index stay as they are. */
export async function pull(daemon: Transport, sandbox: SandboxView, folder: string): Promise<Pulled> {
  const local = await openSource(sandbox, folder);
  const work = await commitWork(daemon, sandbox);
  const branch = `outkey/${sandbox.name ?? sandbox.id}`;
  const pulled = await receive(daemon, sandbox, work, local, async (change, { pack }) => {
    if (pack) await local.git.text(['index-pack', '--stdin'], pack());
    const dropped = await moveBranch(local.git, branch, work.commit, `outkey pull ${sandbox.id}`);
    const isUnrelated =
      !sandbox.repository?.base && (await local.git.textOrNothing(['rev-parse', '-q', '--verify', 'HEAD']));
    const notices = [
      ...change.notices,
      dropped &&
        `${branch} had commits that the guest's branch no longer has. To keep them: git branch NAME ${dropped}`,
      isUnrelated && `the sandbox started without commits, so ${branch} shares no history with this repository.`,
    ];
    return {
      files: change.files,
      notices: notices.filter((notice) => typeof notice === 'string'),
      branch,
      commit: work.commit,
    };
  });
  await daemon.call('PUT', route`/v1/sandboxes/${sandbox.id}/repository/pulled`, { json: { commit: work.commit } });
  return pulled;
}

function commitWork(daemon: Transport, { id }: SandboxView): Promise<GuestWork> {
  return daemon.call('POST', route`/v1/sandboxes/${id}/repository/commit`, { json: {} });
}

async function openSource({ id, name, repository }: SandboxView, folder: string): Promise<LocalRepository> {
  const local = await openRepository(folder);
  const base = repository?.base;
  if (!base || (await local.git.textOrNothing(['cat-file', '-e', `${base}^{commit}`])) !== undefined) return local;
  const message = `This repository lacks ${base.slice(0, 12)}, the commit that sandbox ${name ?? id} started from.`;
  throw invalidInput(message, 'Run it in the repository that was sent, or fetch that commit.');
}

async function receive<Result>(
  daemon: Transport,
  sandbox: SandboxView,
  work: GuestWork,
  local: LocalRepository | undefined,
  use: (change: Change, quarantine: Quarantine) => Promise<Result>,
): Promise<Result> {
  const kind = local ? 'commit' : 'tree';
  const shipment = {
    bundle: () => daemon.chunks('GET', route`/v1/sandboxes/${sandbox.id}/repository/bundle?${kind}=${work[kind]}`),
    work: work[kind],
    borrowObjects: local?.borrowObjects,
  };
  return withQuarantine(local?.git ?? (await Git.in('/')), shipment, async (quarantine) => {
    const changes = await changesBetween(quarantine.git, sandbox.repository?.tree ?? '', quarantine.tree);
    const cautions = await cautionsFor(changes, local);
    const files = changes.map((change, at) => ({
      path: nameOf(change.path),
      status: statusOf(change),
      caution: cautions[at],
    }));
    return use({ files, notices: noticesOf(files, work, sandbox) }, quarantine);
  });
}

function statusOf({ before, after }: TreeChange): ChangedFile['status'] {
  if (after.mode === MODES.absent) return 'deleted';
  return before.mode === MODES.absent ? 'added' : 'modified';
}

function noticesOf(files: readonly ChangedFile[], { leftOut }: GuestWork, { repository }: SandboxView): string[] {
  const risky = files.flatMap(({ path, caution }) => (caution ? `${path} (${caution})` : []));
  const subfolder = repository?.subfolder;
  const isOutside = Boolean(subfolder) && files.some(({ path }) => !path.startsWith(`${subfolder}/`));
  return [
    risky.length > 0 && `read these first, since your machine or CI may act on them: ${someOf(risky, 50)}.`,
    leftOut.length > 0 && `left out, since the guest does not have them checked out: ${someOf(leftOut)}.`,
    isOutside && `the change reaches outside ${subfolder}/, so apply a patch at the top of the repository.`,
  ].filter((notice) => typeof notice === 'string');
}
