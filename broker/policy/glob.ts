const MARKS = /[\p{M}\uff9e\uff9f]{30}/gu;

/** `*` stands for any run of characters. It takes linear time, whatever a guest sends. */
export function globMatches(glob: string, text: string): boolean {
  const [first = '', ...middle] = glob.split('*');
  const last = middle.pop();
  if (last === undefined) return text === first;
  if (!text.startsWith(first)) return false;
  let position = first.length;
  for (const part of middle) {
    const found = text.indexOf(part, position);
    if (found === -1) return false;
    position = found + part.length;
  }
  return text.length - last.length >= position && text.endsWith(last);
}

/** What a lenient server may take two names or values to have in common. */
export function foldText(text: string): string {
  // Normalising sorts each run of marks in quadratic time, so long runs are broken up (UAX #15, section 13).
  return text.replace(MARKS, '$&\u034f').normalize('NFKC').trim().toUpperCase().toLowerCase();
}
