import { constants } from 'node:os';

/** The signals that ask a program to end. */
export const ENDING_SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

/** As a shell reports a death by signal. */
export function exitCodeOf(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal];
}

/** Resolves on the first request to end. A second one ends the process at once. */
export function nextSignal(): Promise<NodeJS.Signals> {
  return new Promise((resolve) => {
    const receive = (signal: NodeJS.Signals): void => {
      for (const name of ENDING_SIGNALS) process.off(name, receive);
      resolve(signal);
    };
    for (const name of ENDING_SIGNALS) process.on(name, receive);
  });
}
