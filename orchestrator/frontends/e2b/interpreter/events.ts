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
export function encodeLine(line: object): string {
  const json = JSON.stringify(line);
  if (Buffer.byteLength(json) === json.length) return `${json}\n`;
  return `${json.replace(/[\u0080-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)}\n`;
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
