// A repository's change, on the guest's word. The daemon runs no git, so only `outkey diff` can check it.
import { type ReactNode, useMemo, useState } from 'react';
import type { SandboxView } from '../../../orchestrator/frontends/rest/schemas.ts';
import type { GuestDiff } from '../../../orchestrator/sandbox/repositories.ts';
import { runnerOf } from '../../sdk/repository/runners.ts';
import { call, InDoubt, NoReply, route } from '../lib/api.ts';
import { formatCount, formatTime, plural } from '../lib/format.ts';
import { useAction } from '../lib/hooks.ts';
import { nameOf } from '../sandboxes/calls.ts';
import { Badge } from '../ui/parts.tsx';
import { Loading, Problem } from '../ui/states.tsx';
import { Code, Lines, Prose, Text } from '../ui/text.tsx';
import { type FilePatch, filesOf } from './patch.ts';

const MAX_FILES = 500;
const MAX_LINES = 2000;
const OPEN_FILES = 5;

/** Asking runs git in the guest and may resume it, so only a click does, and no link. */
export function Diff({ sandbox }: { sandbox: SandboxView }): ReactNode {
  const { id, tenant, state, repository } = sandbox;
  const { isBusy, failure, run } = useAction();
  const [answer, setAnswer] = useState<{ diff: GuestDiff; askedAt: string }>();
  if (!repository) {
    return (
      <p className="muted">
        <Prose>It was given no repository. `outkey create --repo DIR` sends one.</Prose>
      </p>
    );
  }
  const wake = state === 'paused';
  const ask = async (): Promise<void> => {
    const askedAt = new Date().toISOString();
    const path = route`/v1/sandboxes/${id}/repository/diff?wake=${String(wake)}`;
    setAnswer({ diff: await call('POST', path, { tenant }), askedAt });
  };
  return (
    <section className="stack close" aria-label="Diff">
      <p className="notice">
        <span>
          <strong>This diff is the guest's own word,</strong> and a guest can lie.{' '}
          <Prose>{`\`outkey diff ${nameOf(sandbox)}\` computes it on your machine, from checked objects.`}</Prose>
        </span>
      </p>
      <div className="row wraps">
        <button aria-disabled={isBusy} onClick={() => run(ask)}>
          {wake ? 'Resume it and ask for its diff' : 'Ask for its diff'}
        </button>
        {answer && <small>As of {formatTime(answer.askedAt)} UTC</small>}
      </div>
      <Problem failure={failure instanceof InDoubt ? new NoReply() : failure} />
      {isBusy ? <Loading /> : answer && <Patch diff={answer.diff} />}
    </section>
  );
}

function Patch({ diff: { patch, truncated, leftOut } }: { diff: GuestDiff }): ReactNode {
  // What a developer's machine or CI would run comes first.
  const files = useMemo(() => {
    const all = filesOf(patch).map((file) => ({ ...file, runner: runnerOf(file.path) }));
    return [...all.filter(({ runner }) => runner), ...all.filter(({ runner }) => !runner)];
  }, [patch]);
  return (
    <>
      {truncated && <p className="notice warn">The diff is cut at 1 MiB. Later files are missing here.</p>}
      {files.length > MAX_FILES && <p className="notice warn">Only {MAX_FILES} of these files are shown.</p>}
      {leftOut.length > 0 && (
        <p className="notice warn">
          <Text>{`Left out, since the guest does not have them checked out: ${leftOut.join(', ')}.`}</Text>
        </p>
      )}
      <p className="muted">
        The guest reports {truncated && 'at least '}
        {plural(files.length, 'changed file')}.
      </p>
      {files.slice(0, MAX_FILES).map((file, at) => (
        <File key={at} {...file} startsOpen={at < OPEN_FILES} />
      ))}
    </>
  );
}

function File(props: FilePatch & { runner: string | undefined; startsOpen: boolean }): ReactNode {
  const { path, lines, added, removed, runner } = props;
  const [isOpen, setOpen] = useState(props.startsOpen);
  return (
    <details className="card patch" open={isOpen} onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <Code>{path}</Code> +{formatCount(added)} −{formatCount(removed)}{' '}
        {runner && <Badge tone="warn">{`may be run by: ${runner}`}</Badge>}
      </summary>
      {isOpen && (
        <pre>
          {lines.slice(0, MAX_LINES).map(({ kind, text }, at) => (
            <span key={at} className={kind}>
              <Lines>{text}</Lines>
            </span>
          ))}
        </pre>
      )}
      {isOpen && lines.length > MAX_LINES && (
        <p className="notice warn">{plural(lines.length - MAX_LINES, 'more line')} of this file are not shown.</p>
      )}
    </details>
  );
}
