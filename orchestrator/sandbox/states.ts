import { OutkeyError } from '../../core/errors.ts';
import { NoSuchSandbox, type State, STATES } from '../store/states.ts';

/**
 * The whole lifecycle. Creating, pausing, resuming and deleting are intents: they are stored before they are acted on,
 * and start-up reconciles any that it finds. A crashed sandbox has lost its VMM, and still has that VMM's disk.
 */
const TRANSITIONS = {
  start: { from: ['creating', 'resuming'], to: 'running' },
  pause: { from: ['running'], to: 'pausing' },
  'finish pause': { from: ['pausing'], to: 'paused' },
  'undo pause': { from: ['pausing'], to: 'running' },
  resume: { from: ['paused'], to: 'resuming' },
  'undo resume': { from: ['resuming'], to: 'paused' },
  checkpoint: { from: ['running'], to: 'running' },
  'set snapshot': { from: ['running', 'paused', 'crashed'], to: 'paused' },
  crash: { from: ['running', 'pausing'], to: 'crashed' },
  delete: { from: STATES, to: 'deleting' },
} as const satisfies Record<string, { from: readonly State[]; to: State }>;

export type Transition = keyof typeof TRANSITIONS;

export function nextState(id: string, state: State, transition: Transition): State {
  const { from, to } = TRANSITIONS[transition];
  if ((from as readonly State[]).includes(state)) return to;
  if (state === 'deleting') throw new NoSuchSandbox(id);
  throw new OutkeyError('conflict', `Cannot ${transition} sandbox ${id} while it is ${state}.`, 'Check `outkey ls`.');
}
