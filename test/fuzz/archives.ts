// Tar archives for the fuzz targets, as text with one byte a character.
import fc from 'fast-check';
import { mutated } from './fuzz.ts';

const TYPES = { file: '0', link: '1', symlink: '2', directory: '5', fifo: '6', pax: 'x', longName: 'L', sparse: 'S' };
const BLOCK = 512;

/** The headers are written by hand, since a library refuses to write a wrong one. */
export function tarOf(entries): string {
  const blocks = entries.map(
    ({ name, type = 'file', linkname = '', content = '', size = content.length, mode = 0o755 }) => {
      const octal = (number, width) =>
        number
          .toString(8)
          .padStart(width - 1, '0')
          .padEnd(width, '\0');
      const field = (text, width) => text.slice(0, width).padEnd(width, '\0');
      const start = field(name, 100) + octal(mode, 8) + octal(0, 8) + octal(0, 8) + octal(size, 12) + octal(1, 12);
      const rest = field(`${TYPES[type]}${field(linkname, 100)}ustar\u000000`, BLOCK - 156);
      const sum = Buffer.from(start + ' '.repeat(8) + rest, 'latin1').reduce((total, byte) => total + byte, 0);
      return start + octal(sum, 8) + rest + content.padEnd(BLOCK * Math.ceil(content.length / BLOCK), '\0');
    },
  );
  return blocks.join('') + '\0'.repeat(2 * BLOCK);
}

function paxRecord([key, value]): string {
  const body = ` ${key}=${value}\n`;
  return `${body.length + String(body.length + 2).length}${body}`;
}

/** A tree under `top`, after the entries `first`, with odd entries among its own and perhaps a few bytes changed. */
export function archives(top: string, first = []) {
  const part = fc.constantFrom('a', 'a', 'b', 'b', 'c', '..', '..', '.', '', 'outside', '\xff', '.git');
  const path = fc.array(part, { minLength: 1, maxLength: 3 }).map((parts) => parts.join('/'));
  const name = fc.oneof({ weight: 9, arbitrary: path.map((each) => `${top}/${each}`) }, path);
  const keys = [
    'path',
    'linkpath',
    'size',
    'mtime',
    'OUTKEY.path',
    'OUTKEY.linkpath',
    'SCHILY.xattr.user.a',
    'comment',
  ];
  const value = fc.oneof(
    name,
    name.map((each) => Buffer.from(each, 'latin1').toString('hex')),
    fc.constantFrom('-1', '1e99', '3', '1.5', 'x'),
  );
  const entry = fc.oneof(
    fc.record({ name, content: fc.constantFrom('', 'text'), mode: fc.constantFrom(0o644, 0o6777) }),
    fc.record({ name, type: fc.constant('directory') }),
    fc.record({ name, type: fc.constantFrom('symlink', 'symlink', 'link'), linkname: fc.oneof(path, name) }),
    fc.record({ name, type: fc.constantFrom(...Object.keys(TYPES)), content: name }),
    fc.record({ name, type: fc.constant('pax'), content: fc.tuple(fc.constantFrom(...keys), value).map(paxRecord) }),
  );
  const start = [...first, { name: top, type: 'directory' }, { name: `${top}/a`, type: 'directory' }];
  const whole = fc.array(entry, { maxLength: 4 }).map((entries) => tarOf([...start, ...entries]));
  return fc.oneof({ weight: 3, arbitrary: whole }, mutated(whole));
}
