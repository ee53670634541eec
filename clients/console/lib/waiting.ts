/** Resolves after `ms`, or sooner if the signal aborts or the person comes back to this window. */
export function rest(ms: number, signal: AbortSignal): Promise<void> {
  const elapsed = new AbortController();
  const timer = setTimeout(() => elapsed.abort(), ms);
  return first(window, 'focus', AbortSignal.any([signal, elapsed.signal])).finally(() => clearTimeout(timer));
}

export async function untilVisible(signal: AbortSignal): Promise<void> {
  if (document.hidden) await first(document, 'visibilitychange', signal);
}

function first(target: EventTarget, event: string, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const over = new AbortController();
    const done = (): void => (over.abort(), resolve());
    if (signal.aborted) done();
    target.addEventListener(event, done, { signal: over.signal });
    signal.addEventListener('abort', done, { signal: over.signal });
  });
}
