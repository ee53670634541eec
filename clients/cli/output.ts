// Results go to stdout and everything else to stderr. Text that came from outside is made printable here.
import { messageOf, OutkeyError } from '../../core/errors.ts';
import { printable } from '../../core/text.ts';
import { MIB } from '../../core/units.ts';

const BATCH_CHARACTERS = 64 * 1024;

export function printLine(line: string): void {
  process.stdout.write(`${printable(line)}\n`);
}

export function printJson(value: unknown): void {
  process.stdout.write(jsonLine(value));
}

/** Formats one JSON Lines record, escaping the control characters that JSON allows raw but a terminal would obey. */
export function jsonLine(value: unknown): string {
  const escape = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return `${JSON.stringify(value).replace(/[\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g, escape)}\n`;
}

/** Streams unescaped text to stdout, with backpressure. It stops if the pipe closes. */
export async function printAll(pieces: Iterable<string>): Promise<void> {
  let batch = '';
  const flush = (): Promise<unknown> => new Promise((resolve) => process.stdout.write(batch, resolve));
  for (const piece of pieces) {
    if ((batch += piece).length < BATCH_CHARACTERS) continue;
    if (await flush()) return;
    batch = '';
  }
  if (batch !== '') await flush();
}

export function printTable(header: readonly string[], rows: readonly (readonly string[])[]): void {
  const cells = [header, ...rows].map((row) => row.map(printable));
  const widths = header.map((_, column) => cells.reduce((width, row) => Math.max(width, row[column]?.length ?? 0), 0));
  for (const row of cells) {
    const padded = row.map((cell, column) => cell.padEnd(widths[column] ?? 0));
    process.stdout.write(`${padded.join('  ').trimEnd()}\n`);
  }
}

export function shorten(text: string, width: number): string {
  return text.length > width ? `${text.slice(0, width - 1)}…` : text;
}

export function count(total: number, noun: string, plural = `${noun}s`): string {
  return `${total} ${total === 1 ? noun : plural}`;
}

export function formatBytes(bytes: number): string {
  const mebibytes = Math.ceil(bytes / MIB);
  return mebibytes < 1024 ? `${mebibytes}M` : `${Number((mebibytes / 1024).toFixed(1))}G`;
}

export function progress(text: string): void {
  process.stderr.write(`${text.split('\n').map(printable).join('\n')}\n`);
}

/** Prints one line on stderr, whatever line breaks `notice` holds. */
export function notify(notice: string): void {
  progress(`outkey: ${printable(notice)}`);
}

export function reportFailure(error: unknown): void {
  progress(`outkey: ${messageOf(error)}`);
  if (error instanceof OutkeyError) progress(`  fix: ${error.fix}`);
}
