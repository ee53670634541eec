// What may be stored as a secret. No message here repeats a name or a value: people mix the two up.
import { invalidInput, OutkeyError } from '../../core/errors.ts';
import { Secret } from '../../core/secret.ts';
import { checkSubject } from '../../core/subject.ts';
import { canonicalHostPattern } from '../net/host.ts';
import { NAME, NAME_FIX } from '../../core/names.ts';
import { flattenDocument } from './document.ts';
import type { SecretId } from './secret-id.ts';
import { isTooShort, MIN_SECRET_CHARACTERS } from './short-secret.ts';

const MAX_SECRET_BYTES = 8192;
export const MAX_DOCUMENT_BYTES = 32 * 1024;
const MAX_HOSTS = 100;

export function checkSecretId({ name, subject }: Omit<SecretId, 'tenant'>): void {
  if (!NAME.test(name)) throw invalidInput('That is not a valid name for a secret.', NAME_FIX);
  if (subject !== undefined) checkSubject(subject);
}

/** The value as it is stored, which is always one line. */
export function parseSecretValue(secret: Secret): Secret {
  const given = secret.reveal();
  if (given === '') throw invalidInput('The secret is empty.', 'Pipe it in: echo "$KEY" | outkey secret set NAME');
  const bytes = Buffer.byteLength(given);
  if (bytes > MAX_DOCUMENT_BYTES) throw secretTooLarge();
  const document = flattenDocument(given);
  if (document === undefined && bytes > MAX_SECRET_BYTES) throw secretTooLarge();
  const value = document !== undefined && /[\r\n]/.test(given) ? document : given;
  // Headers cannot carry control characters, and the scrubber counts on their absence.
  if (/\p{Cc}/u.test(value)) throw notOneLine(value);
  // Servers trim a header, and an echo of the trimmed value would get past the scrubber.
  if (value !== value.trim()) throw invalidInput('The secret starts or ends with a space.', 'Remove the space.');
  return new Secret(value);
}

function notOneLine(value: string): OutkeyError {
  if (/^[ \t]*\{/m.test(value)) {
    const fix = 'Give the whole JSON object, without comments, trailing commas or text around it.';
    return invalidInput('The secret looks like JSON, but does not parse.', fix);
  }
  const fix = 'Give the key alone on one line, or a whole PEM file or JSON object.';
  return invalidInput('The secret holds a line break or another control character.', fix);
}

export function checkSecretLength(value: Secret): void {
  if (!isTooShort(value.reveal())) return;
  throw invalidInput(
    `The secret has fewer than ${MIN_SECRET_CHARACTERS} characters, so it could not be scrubbed from replies without showing it.`,
    'Have its service issue a longer one.',
  );
}

export function secretTooLarge(): OutkeyError {
  const message = `The secret is longer than ${MAX_SECRET_BYTES} bytes, or ${MAX_DOCUMENT_BYTES} for PEM and JSON.`;
  return new OutkeyError('too_large', message, 'Give the key alone.');
}

export function parseSealedHosts(hosts: readonly string[]): string[] {
  if (hosts.length > MAX_HOSTS) throw invalidInput(`There are more than ${MAX_HOSTS} hosts.`, 'Use a "*" for a label.');
  const patterns = hosts.map((host) => {
    const pattern = canonicalHostPattern(host);
    if (pattern) return pattern;
    throw invalidInput(
      `"${host}" is not a host.`,
      'Write api.example.com or *.example.com, without scheme, port or path.',
    );
  });
  return [...new Set(patterns)].sort();
}
