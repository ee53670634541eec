// Whether the daemon answers. One check serves every view, also those that never ask again by themselves.
import { useEffect, useState } from 'react';
import { SESSION_PATH } from '../../../orchestrator/frontends/console/protocol.ts';
import { call, NoReply } from './api.ts';
import { rest, untilVisible } from './waiting.ts';

const EVERY_MS = 2000;
const AFTER_MISS_MS = 500;
const DEADLINE_MS = 10_000;
/** One lost call is no outage. */
const MAX_MISSES = 1;

/** The check also finds out that the session has ended, and then signs the tab out. */
export function useIsConnected(): boolean {
  const [isConnected, setConnected] = useState(true);
  useEffect(() => {
    const over = new AbortController();
    void watch(setConnected, over.signal);
    return () => over.abort();
  }, []);
  return isConnected;
}

async function watch(report: (isConnected: boolean) => void, signal: AbortSignal): Promise<void> {
  for (let misses = 0; !signal.aborted; await untilVisible(signal)) {
    const error = await call('GET', SESSION_PATH, { signal: AbortSignal.timeout(DEADLINE_MS) }).catch((each) => each);
    misses = error instanceof NoReply ? misses + 1 : 0;
    report(misses <= MAX_MISSES);
    await rest(misses === MAX_MISSES ? AFTER_MISS_MS : EVERY_MS, signal);
  }
}
