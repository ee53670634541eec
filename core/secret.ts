import { inspect } from 'node:util';
import { OutkeyError } from './errors.ts';

const MASK = '[secret]';

/** A value that logs, templates, JSON and structured clones cannot see. Only `reveal` gives it up. */
export class Secret {
  readonly #value: string;

  constructor(value: string) {
    this.#value = value;
  }

  reveal(): string {
    return this.#value;
  }

  toString(): string {
    return MASK;
  }

  toJSON(): string {
    return MASK;
  }

  [inspect.custom](): string {
    return MASK;
  }
}

const MIN_RANDOM_CHARACTERS = 20;
const MIN_RANDOM_SWITCHES = 6;

/** Generated keys keep switching between digits, small letters and capitals. Words do so only where one begins. */
export function looksRandom(value: string): boolean {
  const switches = value.match(/\d(?=[a-zA-Z])|[a-zA-Z](?=\d)|[a-z](?=[A-Z])/g) ?? [];
  return value.length >= MIN_RANDOM_CHARACTERS && switches.length >= MIN_RANDOM_SWITCHES;
}

/** Refuses a file that was on its way into a guest. */
export function holdsSecret(file: string): OutkeyError {
  const fix = "Take it out. A policy's credential gives the guest a placeholder, and the broker adds the value.";
  return new OutkeyError('permission_denied', `${file} holds the value of a stored secret, which no guest gets.`, fix);
}
