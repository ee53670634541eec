// A subject is the end user that a sandbox works for. Its id is the builder's own, and is compared exactly.
import { invalidInput } from './errors.ts';

/** A URL's path cannot carry `.` or `..`, and a database would store two lone surrogates as one character. */
export const SUBJECT = /^(?!\.\.?$|\s)[^\p{Cc}\p{Cs}]{1,256}(?<!\s)$/u;
export const SUBJECT_RULE =
  'A subject has 1 to 256 characters, with no control character and no space at either end, and is not "." or ".."';

export function checkSubject(subject: string): string {
  if (SUBJECT.test(subject)) return subject;
  throw invalidInput('That is not a valid subject.', `${SUBJECT_RULE}.`);
}

/** Spells a subject as one word of a shell command, for a fix that a person may paste. */
export function subjectFlag(subject: string | undefined): string {
  if (subject === undefined) return '';
  return ` --subject ${/^[\w@.+:][\w@.+:/-]*$/.test(subject) ? subject : `'${subject.replaceAll("'", `'\\''`)}'`}`;
}
