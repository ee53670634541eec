const MAX_HELD_CHARACTERS = 4096;

/** Cuts a guest's output into lines. One that never ends is shown in parts. */
export class LineBuffer {
  readonly #show: (line: string) => void;
  #held = '';

  constructor(show: (line: string) => void) {
    this.#show = (line) => show(line.replaceAll('\t', '  '));
  }

  add(text: string): void {
    const lines = (this.#held + text).split(/\r{0,2}\n|\r/);
    this.#held = lines.pop() ?? '';
    lines.forEach(this.#show);
    if (this.#held.length > MAX_HELD_CHARACTERS) this.flush();
  }

  flush(): void {
    if (this.#held !== '') this.#show(this.#held);
    this.#held = '';
  }
}
