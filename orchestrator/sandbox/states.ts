import { OutkeyError } from '../../core/errors.ts';

export const STATES = ['creating', 'running', 'pausing', 'paused', 'resuming', 'crashed', 'deleting'] as const;
export type State = (typeof STATES)[number];

/**
 * The whole lifecycle. Creating, pausing, resuming and deleting are intents: they are stored before they are acted on,
 * and start-up settles any that it finds. A crashed sandbox has lost its VMM, and still has that one's disk.
 */
const TRANSITIONS = {
  start: { from: ['creating', 'resuming'], to: 'running' },
  pause: { from: ['running'], to: 'pausing' },
  rest: { from: ['pausing'], to: 'paused' },
  'undo pause': { from: ['pausing'], to: 'running' },
  resume: { from: ['paused'], to: 'resuming' },
  'undo resume': { from: ['resuming'], to: 'paused' },
  checkpoint: { from: ['running'], to: 'running' },
  rewind: { from: ['running', 'paused', 'crashed'], to: 'paused' },
  crash: { from: ['running', 'pausing'], to: 'crashed' },
  delete: { from: STATES, to: 'deleting' },
} as const satisfies Record<string, { from: readonly State[]; to: State }>;

export type Transition = keyof typeof TRANSITIONS;

export function nextState(id: string, state: State, transition: Transition): State {
  const { from, to } = TRANSITIONS[transition];
  if ((from as readonly State[]).includes(state)) return to;
  if (state === 'deleting') throw noSuchSandbox(id);
  throw new OutkeyError('conflict', `Cannot ${transition} sandbox ${id} while it is ${state}.`, 'Check `outkey ls`.');
}

/** This node no longer has it. Any node finds the one that does. */
export class Moved extends OutkeyError {
  constructor(id: string) {
    super('unavailable', `Sandbox ${id} has moved to another node meanwhile.`, 'Try again.');
  }
}

export function noSuchSandbox(id: string): OutkeyError {
  return new OutkeyError('not_found', `There is no sandbox ${id}.`, 'List them with `outkey ls`.');
}
