// Servers disagree on what a path means. The broker sends it unchanged, so it judges every meaning.

const MAX_VARIANTS = 64;
const MAY_HAVE_VARIANTS = /[%\\;]|\/\/|\/\./;

/** Real servers and frameworks apply each of these rewrites before they route, in no agreed order. */
const REWRITES: readonly ((path: string) => string)[] = [
  (path) => path.replace(/%(?:u00)?([\da-f]{2})/gi, decodeByte),
  // A router that splits first and decodes each segment keeps an escaped slash inside its segment.
  (path) => path.replace(/%(?:u00)?(?!2f)([\da-f]{2})/gi, decodeByte),
  (path) => path.replaceAll('\\', '/'),
  (path) => path.replace(/;[^/]*/g, ''),
  (path) => path.replace(/\/{2,}/g, '/'),
  // A decoded path that is parsed again, or handed to C, ends early.
  // oxlint-disable-next-line no-control-regex
  (path) => path.replace(/[\0?#].*/s, ''),
  // A URL parser drops tabs, line breaks and padding at the end, which can leave a dot segment.
  // oxlint-disable-next-line no-control-regex
  (path) => path.replace(/[\t\n\r]/g, '').replace(/(?<![\0- ])[\0- ]+$/, ''),
  resolveDotSegments,
];

/** The path and all that the rewrites can make of it, or undefined when that is too much to judge. */
export function pathVariantsOf(path: string): string[] | undefined {
  if (!MAY_HAVE_VARIANTS.test(path)) return [path];
  const pathVariants = new Set([path]);
  for (const variant of pathVariants) {
    for (const rewrite of REWRITES) pathVariants.add(rewrite(variant));
    if (pathVariants.size > MAX_VARIANTS) return undefined;
  }
  return [...pathVariants];
}

export function segmentsOf(path: string): string[] {
  return path.split('/').slice(1);
}

/** Removes what lenient servers ignore: case, Unicode form, padding, final dots and empty segments. */
export function fold(segments: readonly string[]): string[] {
  return segments.map(foldSegment).filter((segment) => segment !== '');
}

function foldSegment(segment: string): string {
  // A pattern's wildcard is no byte, and is left as it is.
  const text = /[\x80-\xff]/.test(segment) ? segment.replace(/[^\u0100-\uffff]+/g, normalised) : segment;
  let end = text.length;
  while (end > 0 && /[.\s]/.test(text.charAt(end - 1))) end--;
  return text.slice(0, end).trimStart().toUpperCase().toLowerCase();
}

function normalised(bytes: string): string {
  return Buffer.from(bytes, 'latin1').toString().normalize('NFKC');
}

function decodeByte(_escape: string, hex: string): string {
  return String.fromCharCode(parseInt(hex, 16));
}

/** RFC 3986, section 5.2.4. */
function resolveDotSegments(path: string): string {
  const segments = segmentsOf(path);
  const kept: string[] = [];
  for (const [index, segment] of segments.entries()) {
    if (segment === '..') kept.pop();
    if (segment !== '.' && segment !== '..') kept.push(segment);
    else if (index === segments.length - 1) kept.push('');
  }
  return `/${kept.join('/')}`;
}
