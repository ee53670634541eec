// A cell's events, as the lines that E2B's code interpreter clients read.
import type { CellEvent } from '../../../sandbox/code.ts';

const TEXT_FIELDS = new Map([
  ['text/plain', 'text'],
  ['text/html', 'html'],
  ['text/markdown', 'markdown'],
  ['text/latex', 'latex'],
  ['image/svg+xml', 'svg'],
  ['application/javascript', 'javascript'],
  ['image/png', 'png'],
  ['image/jpeg', 'jpeg'],
  ['application/pdf', 'pdf'],
]);
const JSON_FIELDS = new Map([
  ['application/json', 'json'],
  ['e2b/data', 'data'],
  ['e2b/chart', 'chart'],
]);

const LAST_ASCII = 0x7f;
const ESCAPE_BYTES = '\\u0000'.length;
const [BACKSLASH, LETTER_U] = [0x5c, 0x75];
const HEX_DIGITS = '0123456789abcdef';

/** Clients skip this line. */
export const KEEPALIVE = { type: 'keepalive' };

export function toLine(event: CellEvent): object {
  switch (event.type) {
    case 'accepted':
      return KEEPALIVE;
    case 'start':
      return { type: 'number_of_executions', execution_count: event.executionCount };
    case 'stdout':
    case 'stderr':
      return { ...event, timestamp: new Date().toISOString() };
    case 'result':
      return { type: 'result', is_main_result: event.isMain, ...fieldsOf(event.data) };
    case 'error':
      return event;
    case 'end':
      return { type: 'end_of_execution' };
  }
}

/** The JavaScript client decodes each chunk by itself, and Python's also splits lines at U+2028, so lines are ASCII. */
export function encodeLine(line: object): string | Buffer {
  const json = `${JSON.stringify(line)}\n`;
  return Buffer.byteLength(json) === json.length ? json : escaped(json);
}

/** A guest can send 16 million such characters in one result, for which `replace` would take seconds and a gigabyte. */
function escaped(json: string): Buffer {
  let size = 0;
  for (let index = 0; index < json.length; index++) size += json.charCodeAt(index) > LAST_ASCII ? ESCAPE_BYTES : 1;
  const bytes = Buffer.alloc(size);
  for (let index = 0, at = 0; index < json.length; index++) {
    const unit = json.charCodeAt(index);
    if (unit <= LAST_ASCII) bytes[at++] = unit;
    else {
      bytes[at++] = BACKSLASH;
      bytes[at++] = LETTER_U;
      for (let shift = 12; shift >= 0; shift -= 4) bytes[at++] = HEX_DIGITS.charCodeAt((unit >> shift) & 0xf);
    }
  }
  return bytes;
}

function fieldsOf(data: Record<string, unknown>): object {
  const fields: Record<string, unknown> = {};
  const extra: Record<string, unknown> = {};
  for (const [type, value] of Object.entries(data)) {
    const field = (typeof value === 'string' ? TEXT_FIELDS : JSON_FIELDS).get(type);
    if (field) fields[field] = field === 'text' ? withoutQuotes(value as string) : value;
    else extra[type] = value;
  }
  return Object.keys(extra).length > 0 ? { ...fields, extra } : fields;
}

function withoutQuotes(text: string): string {
  return text.length > 1 && /^['"]/.test(text) && text.endsWith(text.charAt(0)) ? text.slice(1, -1) : text;
}
