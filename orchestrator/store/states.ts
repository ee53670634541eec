// The states that a sandbox's record can be in, and the errors for a record that is not there to change.
import { OutkeyError } from '../../core/errors.ts';

export const STATES = ['creating', 'running', 'pausing', 'paused', 'resuming', 'crashed', 'deleting'] as const;
export type State = (typeof STATES)[number];

/** This node no longer owns the sandbox. A call to any node finds the new owner. */
export class Moved extends OutkeyError {
  constructor(id: string) {
    super('unavailable', `Sandbox ${id} has moved to another node meanwhile.`, 'Try again.');
  }
}

/** `holder` says whether the caller can see the sandbox that has the name. The store does not know the caller. */
export function nameInUse(name: string, holder: 'visible' | 'hidden' | 'unknown' = 'unknown'): OutkeyError {
  const fix = {
    visible: `Choose another name, or remove that sandbox with \`outkey rm ${name}\`.`,
    hidden: 'Choose another name. Your whole tenant shares its names, and your token does not reach that sandbox.',
    unknown: 'Choose another name.',
  }[holder];
  return new OutkeyError('conflict', `The name ${name} is in use.`, fix);
}

export function ambiguousPrefix(prefix: string): OutkeyError {
  return new OutkeyError('conflict', `More than one sandbox has an id that starts with ${prefix}.`, 'Give more of it.');
}

/** The sandbox does not exist, or the caller may not know of it. */
export class NoSuchSandbox extends OutkeyError {
  readonly reference: string;

  constructor(reference: string) {
    super('not_found', `There is no sandbox ${reference}.`, 'List them with `outkey ls`.');
    this.reference = reference;
  }
}

export function sandboxExpired(reference: string, expiresAt: string): OutkeyError {
  const message = `Sandbox ${reference} reached the end of its lifetime at ${expiresAt}, and was removed.`;
  return new OutkeyError(
    'not_found',
    message,
    'Create another. Before a sandbox expires, `outkey extend` gives it more time.',
  );
}
