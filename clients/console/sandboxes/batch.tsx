// One action on many sandboxes. Each has an outcome of its own, and the report keeps them apart.
import { type ReactNode, useState } from 'react';
import { type Failure, InDoubt, toFailure } from '../lib/api.ts';
import { formatCount } from '../lib/format.ts';
import { Prose, Text } from '../ui/text.tsx';
import { countSandboxes, nameOf, type SandboxRef } from './calls.ts';

/** Terminals may hold all but two of the browser's connections. */
const AT_ONCE = 2;

interface Progress {
  /** This says what was done, such as "Paused". */
  verb: string;
  total: number;
  done: number;
  failures: { sandbox: SandboxRef; failure: Failure }[];
}

export interface Batch {
  progress: Progress | undefined;
  isBusy: boolean;
  /** Does nothing while an earlier batch is under way. */
  run(verb: string, sandboxes: readonly SandboxRef[], act: (sandbox: SandboxRef) => Promise<void>): void;
}

export function useBatch(onDone: (sandbox: SandboxRef) => void, onEnd: () => void): Batch {
  const [progress, setProgress] = useState<Progress>();
  const isBusy = progress !== undefined && !isOver(progress);
  const run: Batch['run'] = (verb, sandboxes, act) => {
    if (isBusy) return;
    const now: Progress = { verb, total: sandboxes.length, done: 0, failures: [] };
    const queue = sandboxes.values();
    const work = async (): Promise<void> => {
      for (const sandbox of queue) {
        try {
          await act(sandbox);
          now.done++;
          onDone(sandbox);
        } catch (error) {
          now.failures = [...now.failures, { sandbox, failure: toFailure(error) }];
        }
        setProgress({ ...now });
      }
    };
    setProgress({ ...now });
    void Promise.all(Array.from({ length: AT_ONCE }, work)).then(onEnd);
  };
  return { progress, isBusy, run };
}

export function BatchReport({ progress }: { progress: Progress }): ReactNode {
  const { verb, total, done, failures } = progress;
  const inDoubt = failures.filter(({ failure }) => failure instanceof InDoubt).length;
  const failed = failures.length - inDoubt;
  const tone = failures.length > 0 ? 'warn' : 'good';
  return (
    <div className={`notice report ${isOver(progress) ? tone : ''}`}>
      <strong>
        {verb} {formatCount(done)} of {countSandboxes(total)}
        {isOver(progress) ? '.' : ' so far…'}
        {failed > 0 && ` ${formatCount(failed)} failed.`}
        {inDoubt > 0 && ` For ${formatCount(inDoubt)}, the outcome is unknown.`}
      </strong>
      {failures.length > 0 && (
        <ul tabIndex={0} aria-label="Not known to be done">
          {failures.map(({ sandbox, failure }) => (
            <li key={sandbox.id}>
              <Text>{nameOf(sandbox)}</Text>: <Prose>{`${failure.message} ${failure.fix}`}</Prose>
            </li>
          ))}
        </ul>
      )}
    </div>
  );
}

function isOver({ total, done, failures }: Progress): boolean {
  return done + failures.length === total;
}
