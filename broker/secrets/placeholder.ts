import { randomInt } from 'node:crypto';
import type { Secret } from '../../core/secret.ts';
import { isDocument } from './document.ts';

const DIGITS = '0123456789';
const HEX = `${DIGITS}abcdef`;
const ALPHANUMERIC = `${HEX}ghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ`;
const MIN_RANDOM_CHARACTERS = 12;
const DOCUMENT_LENGTH = 40;

const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/;
/** A hyphen separates only after a number, since elsewhere it may be one of a token's random characters. */
const SEPARATOR = /([:.]|-(?<=(?:^|[:.-])[\da-f]{8,64}-))/;
/** A token has a part of this length, where a passphrase has words, whose lengths must not be given away. */
const MIN_TOKEN_PART = 20;
const MAX_PARTS = 6;

/** A placeholder starts with `prefix`, and has a character from each of `alphabets`. A separator's has only itself. */
interface Shape {
  readonly prefix: string;
  readonly alphabets: readonly string[];
}

/** Only prefixes that vendors publish are kept: a guess at one could copy part of a password. Longer ones come first. */
const PUBLIC_PREFIXES = [
  /^sk-(ant-((api|oat|admin)\d\d-)?|proj-|admin-|svcacct-|or-v1-)?/,
  /^[spr]k_(live|test)_/,
  /^(gh[pousr]|github_pat|ntn|secret|npm|hf|ek|gsk|whsec|lin_api)_/,
  /^(xox[abepr]|xapp|glpat|tvly|pypi|xai|GOCSPX)-/,
  /^(AIza|AKIA|ASIA|BSA)/,
];

/** Random text in the secret's shape, so that an SDK which checks its key still starts. */
export function createPlaceholder(secret: Secret): string {
  const { prefix, alphabets } = shapeOf(secret.reveal());
  const placeholder = prefix + alphabets.map((alphabet) => alphabet[randomInt(alphabet.length)]).join('');
  // Random text can spell a vendor's prefix, and would then pass for the placeholder of another kind of key.
  return prefixOf(placeholder) === prefix ? placeholder : createPlaceholder(secret);
}

/** The kinds of the parts do not count, so that a placeholder that guests hold is kept wherever it can be. */
export function hasShapeOf(placeholder: string, secret: Secret): boolean {
  const { prefix, alphabets } = shapeOf(secret.reveal());
  const rest = placeholder.slice(prefix.length);
  return (
    prefixOf(placeholder) === prefix &&
    rest.length === alphabets.length &&
    alphabets.every((alphabet, at) => alphabet.length > 1 || rest[at] === alphabet)
  );
}

function shapeOf(value: string): Shape {
  if (isDocument(value)) return { prefix: '', alphabets: repeated(ALPHANUMERIC, DOCUMENT_LENGTH) };
  const prefix = prefixOf(value);
  const rest = value.slice(prefix.length);
  const length = Math.max(Buffer.byteLength(rest), MIN_RANDOM_CHARACTERS);
  return { prefix, alphabets: tokenAlphabets(rest) ?? repeated(ALPHANUMERIC, length) };
}

function prefixOf(value: string): string {
  return PUBLIC_PREFIXES.map((pattern) => pattern.exec(value)?.[0]).find(Boolean) ?? '';
}

/** Returns undefined for what may be a password, whose punctuation is secret. */
function tokenAlphabets(text: string): string[] | undefined {
  if (UUID.test(text)) return [...text].map((character) => (character === '-' ? character : HEX));
  // Parts and separators come in turn.
  const pieces = /^[\w:.-]+$/.test(text) ? text.split(SEPARATOR) : [];
  if (pieces.length >= 2 * MAX_PARTS || !pieces.some(({ length }) => length >= MIN_TOKEN_PART)) return undefined;
  return pieces.flatMap((piece, at) => (at % 2 === 1 ? piece : partAlphabets(piece)));
}

function partAlphabets(part: string): string[] {
  // A client may read the digits as a number, and would then drop a first zero.
  if (/^\d{5,}$/.test(part)) return [DIGITS.slice(1), ...repeated(DIGITS, part.length - 1)];
  return repeated(/^[\da-f]{16,}$/.test(part) ? HEX : ALPHANUMERIC, part.length);
}

function repeated(alphabet: string, count: number): string[] {
  return Array<string>(count).fill(alphabet);
}
