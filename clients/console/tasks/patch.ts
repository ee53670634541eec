// Splits a patch into files and lines. A guest wrote it, so it may be anything, and none of it is dropped unsaid.

const HEADER = 'diff --git ';
const KINDS: Readonly<Record<string, Line['kind']>> = { '+': 'added', '-': 'removed', '@': 'hunk' };

export interface Line {
  kind: 'added' | 'removed' | 'hunk' | 'plain';
  text: string;
}

export interface FilePatch {
  path: string;
  lines: Line[];
  added: number;
  removed: number;
}

export function filesOf(patch: string): FilePatch[] {
  const files: FilePatch[] = [];
  let isInHunk = false;
  // Only a line feed ends a line, so that a file's own text cannot pose as a header.
  for (const text of patch ? patch.replace(/\n$/, '').split('\n') : []) {
    const isHeader = text.startsWith(HEADER);
    if (isHeader || files.length === 0)
      files.push({ path: isHeader ? pathIn(text) : '?', lines: [], added: 0, removed: 0 });
    isInHunk = !isHeader && (isInHunk || text.startsWith('@@'));
    // These repeat what the file's heading says.
    if (isHeader || (!isInHunk && /^(index|---|\+\+\+) /.test(text))) continue;
    const file = files.at(-1) as FilePatch;
    const kind = (isInHunk && KINDS[text.charAt(0)]) || 'plain';
    file.lines.push({ kind, text });
    if (kind === 'added' || kind === 'removed') file[kind]++;
  }
  return files;
}

/** The header names the path twice, each time with `a/` or `b/`, and perhaps in quotes. */
function pathIn(header: string): string {
  const both = header.slice(HEADER.length);
  return both.slice(0, both.length >> 1).replace(/^"?a\/(.*?)"?$/s, '$1');
}
