// What a copy tells its user: progress while it runs on a terminal, and then whatever it did not keep.
import { invalidInput } from '../../../core/errors.ts';
import { MIB } from '../../../core/units.ts';
import { spellBytes } from '../../../orchestrator/runtime/guest/byte-names.ts';
import { count, notify } from '../output.ts';

const REDRAW_MS = 100;
const CLEAR_LINE = '\r\u001b[K';

export class CopyReport {
  readonly notices: string[] = [];
  readonly losses: string[] = [];
  #unnamedLosses = 0;
  #done = { files: 0, bytes: 0 };
  #total: { files: number; bytes: number } | undefined;
  #drawnAt: number | undefined;

  /** Records something that is withheld by design. It does not fail the copy. */
  note(text: string): void {
    this.notices.push(text);
  }

  /** Records something that did not arrive as it was. It fails the copy, once the rest has arrived. */
  lose(path: string, reason: string): void {
    this.losses.push(`${path}: ${reason}`);
  }

  loseUnnamed(total: number): void {
    this.#unnamedLosses += total;
  }

  expect(files: number, bytes: number): void {
    this.#total = { files, bytes };
  }

  advance(files: number, bytes: number): void {
    this.#done.files += files;
    this.#done.bytes += bytes;
    if (!process.stderr.isTTY || performance.now() < (this.#drawnAt ?? -Infinity) + REDRAW_MS) return;
    this.#drawnAt = performance.now();
    const [done, total] = [this.#done, this.#total];
    const mebibytes = (size: number): string => (size / MIB).toFixed(1);
    const line = total
      ? `${done.files} of ${count(total.files, 'file')}, ${mebibytes(done.bytes)} of ${mebibytes(total.bytes)} MiB`
      : `${count(done.files, 'file')}, ${mebibytes(done.bytes)} MiB`;
    // A line that wraps could not be redrawn.
    process.stderr.write(CLEAR_LINE + `Copying: ${line}`.slice(0, (process.stderr.columns || 80) - 1));
  }

  /** Waits for the copy, prints what it did not keep, and throws if anything was lost. */
  async conclude(copying: Promise<void>): Promise<void> {
    await copying.finally(() => this.#drawnAt !== undefined && process.stderr.write(CLEAR_LINE));
    for (const notice of this.notices) notify(spellBytes(`${notice}.`));
    for (const loss of this.losses) notify(spellBytes(`not kept: ${loss}.`));
    if (this.#unnamedLosses > 0) notify(`not kept: ${this.#unnamedLosses} more.`);
    const lost = this.losses.length + this.#unnamedLosses;
    if (lost === 0) return;
    throw invalidInput(
      `The copy is incomplete, with ${count(lost, 'problem')} named above. Everything else arrived.`,
      'Make unreadable files readable, or use --user root. To carry anything else, pack it with tar and copy that file.',
    );
  }
}
