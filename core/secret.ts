import { inspect } from 'node:util';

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
