import { OutkeyError } from '../../core/errors.ts';

export const STATES = ['creating', 'running', 'deleting'] as const;
export type State = (typeof STATES)[number];

/** The whole lifecycle. A state that ends in "ing" is an intent: it is stored first, and start-up settles it. */
const TRANSITIONS = {
  start: { from: ['creating'], to: 'running' },
  delete: { from: STATES, to: 'deleting' },
} as const satisfies Record<string, { from: readonly State[]; to: State }>;

export type Transition = keyof typeof TRANSITIONS;

export function nextState(id: string, state: State, transition: Transition): State {
  const { from, to } = TRANSITIONS[transition];
  if ((from as readonly State[]).includes(state)) return to;
  throw new OutkeyError('conflict', `Cannot ${transition} sandbox ${id} while it is ${state}.`, 'Check `outkey ls`.');
}
