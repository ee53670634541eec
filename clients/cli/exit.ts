// For the commands that exit as a command in a guest did, and so need a code of their own for their own failures.
import type { Command } from 'commander';
import { reportFailure } from './output.ts';

/** Apart from any code that a command is likely to use, as in env(1) and docker(1). */
const EXIT_OWN_FAILURE = 125;

export function failingWith125(command: Command): Command {
  return command.exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : EXIT_OWN_FAILURE));
}

export async function exitWith(outcome: Promise<number>): Promise<void> {
  process.exitCode = await outcome.catch((error: unknown) => {
    reportFailure(error);
    return EXIT_OWN_FAILURE;
  });
}
