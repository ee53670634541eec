// CSV as in RFC 4180, in which text stays text.
import { printable } from './text.ts';

export function csvLine(values: readonly unknown[]): string {
  return `${values.map(cellOf).join()}\r\n`;
}

function cellOf(value: unknown): string {
  if (value === undefined || value === null) return '';
  if (typeof value === 'number') return String(value);
  const flat = Array.isArray(value) ? value.join(' | ') : value;
  const text = printable(typeof flat === 'string' ? flat : JSON.stringify(flat));
  // A spreadsheet runs a cell that starts with one of these signs. In some locales a semicolon starts a cell, even in
  // quotes.
  return `"${text.replace(/(^|;)(?=[\s"]*[=+\-@＝＋－＠])/g, "$1'").replaceAll('"', '""')}"`;
}
