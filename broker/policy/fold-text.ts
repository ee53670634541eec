const MARKS = /[\p{M}\uff9e\uff9f]{30}/gu;

/** What a lenient server may take two names or values to have in common. */
export function foldText(text: string): string {
  // Normalising sorts each run of marks in quadratic time, so long runs are broken up (UAX #15, section 13).
  return text.replace(MARKS, '$&\u034f').normalize('NFKC').trim().toUpperCase().toLowerCase();
}
