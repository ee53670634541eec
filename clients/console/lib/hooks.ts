import { useCallback, useEffect, useEffectEvent, useState } from 'react';
import { call, type Failure, NoReply, toFailure } from './api.ts';
import { rest, untilVisible } from './waiting.ts';

/** A slow route is polled less often, so that an open tab cannot keep the daemon busy. */
const REST_FACTOR = 4;
/** What is shown counts as stale once a newer answer has taken this long. */
const LATE_MS = 10_000;

export interface Query<Data> {
  /** The last good answer. It stays when a later try fails. */
  data?: Data | undefined;
  /** `data` was asked for at this time. */
  askedAt?: string | undefined;
  failure?: Failure | undefined;
  reload(): void;
}

interface QueryOptions {
  /** Ask again this long after each answer, while the tab is visible. */
  everyMs?: number | undefined;
  /** Go on asking in a hidden tab, this long after each answer. */
  hiddenMs?: number;
  /** Returns the path to fetch now, for a query that depends on the current time. */
  resolve?: () => string;
  /** A tenant to name instead of the chosen one. */
  tenant?: string | undefined;
  /** Paths with one key are parts of one list, so an answer stays until the next part has come. */
  key?: string;
}

/** Fetches a GET route, and never returns the result of an earlier path, unless it has the same `key`. */
export function useQuery<Data>(path: string | undefined, options: QueryOptions = {}): Query<Data> {
  const { everyMs, hiddenMs, resolve, tenant, key = path } = options;
  const [answer, setAnswer] = useState<Omit<Query<Data>, 'reload'> & { key?: string | undefined }>({});
  const [round, setRound] = useState(0);
  const resolved = useEffectEvent(() => resolve?.());

  useEffect(() => {
    if (path === undefined) return undefined;
    const over = new AbortController();
    const { signal } = over;
    const fail = (failure: Failure): void => {
      if (!signal.aborted) setAnswer((last) => ({ ...(last.key === key && last), key, failure }));
    };
    const ask = async (): Promise<void> => {
      const askedAt = new Date().toISOString();
      const late = setTimeout(
        () => fail(new NoReply('The daemon is slow to answer.', 'The page keeps waiting.')),
        LATE_MS,
      );
      try {
        const data = await call<Data>('GET', resolved() ?? path, { signal, tenant });
        if (!signal.aborted) setAnswer({ key, data, askedAt });
      } catch (error) {
        fail(toFailure(error));
      } finally {
        clearTimeout(late);
      }
    };
    const poll = async (): Promise<void> => {
      for (; !signal.aborted; await (hiddenMs ?? untilVisible(signal))) {
        const startMs = performance.now();
        await ask();
        if (!everyMs) return;
        await rest(
          Math.max((document.hidden && hiddenMs) || everyMs, REST_FACTOR * (performance.now() - startMs)),
          signal,
        );
      }
    };
    void poll();
    return () => over.abort();
  }, [path, key, everyMs, hiddenMs, tenant, round]);

  const reload = useCallback(() => setRound((last) => last + 1), []);
  return { ...(answer.key === key && answer), reload };
}

export interface Action {
  isBusy: boolean;
  /** This is an `InDoubt` if the reply was lost. */
  failure: Failure | undefined;
  /** Does nothing while earlier work is under way. */
  run(work: () => Promise<unknown>): void;
}

/** Tracks the progress and failure of an action that the user starts. */
export function useAction(): Action {
  const [isBusy, setBusy] = useState(false);
  const [failure, setFailure] = useState<Failure>();
  const run: Action['run'] = (work) => {
    if (isBusy) return;
    setBusy(true);
    setFailure(undefined);
    work()
      .catch((error: unknown) => setFailure(toFailure(error)))
      .finally(() => setBusy(false));
  };
  return { isBusy, failure, run };
}
