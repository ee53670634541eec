// The spellings in which an origin may send a secret back.
import { readAwsKeys } from '../../inject/aws-keys.ts';
import { injectorFor } from '../../inject/kinds.ts';
import type { Credential } from '../../policy/model.ts';
import type { CredentialLease } from '../../secrets/secrets.ts';
import { isTooShort } from '../../secrets/short-secret.ts';
import type { LeasedCredential } from '../admit/lease-credentials.ts';

/** No spelling below takes more bytes than this for each byte that was sent. */
const MAX_EXPANSION = 8;

/** One spelling of a secret, with the placeholder spelt likewise. */
export interface Spelling {
  readonly needle: Buffer;
  /** The needle as it would stand in a header, one byte a character. */
  readonly text: string;
  readonly replacement: Buffer;
}

export interface RedactionPatterns {
  /** These are sorted by `longestFirst`. */
  readonly spellings: readonly Spelling[];
  /** At least the longest needle's length, yet a function of the secret's length alone. */
  readonly maxPatternBytes: number;
}

const hex = (character: string, digits: number): string => character.charCodeAt(0).toString(16).padStart(digits, '0');
const json = (text: string): string => JSON.stringify(text).slice(1, -1);
const strictUrl = (text: string): string =>
  encodeURIComponent(text).replace(/[!'()*]/g, (character) => `%${hex(character, 2).toUpperCase()}`);

const escaped = (character: string): string => `\\u${hex(character, 4)}`;
const dotNetJson = (text: string): string =>
  text.replaceAll('\\', '\\\\').replace(/["&'+<>`]|[^ -~]/g, (character) => `\\u${hex(character, 4).toUpperCase()}`);

/** Each escaper writes &, < and > alike, and has its own way with a few more. */
function html(others: Record<string, string>): (text: string) => string {
  const entities: Record<string, string> = { '&': '&amp;', '<': '&lt;', '>': '&gt;', ...others };
  return (text) => text.replace(/\W/g, (character) => entities[character] ?? character);
}

const ENCODINGS: readonly ((text: string) => string)[] = [
  (text) => text,
  (text) => text.replace(/=+$/, ''),
  encodeURIComponent,
  strictUrl,
  (text) => strictUrl(text).replaceAll('%2F', '/'),
  (text) => strictUrl(text).replaceAll('%20', '+'),
  (text) => strictUrl(text).replace(/%../g, (escape) => escape.toLowerCase()),
  (text) => new URLSearchParams({ '': text }).toString().slice(1),
  json,
  // PHP, Go, Gson, Python and .NET each escape more than JSON asks.
  (text) => json(text).replaceAll('/', '\\/'),
  (text) =>
    json(text)
      .replaceAll('/', '\\/')
      .replace(/[^ -~]/g, escaped),
  (text) => json(text).replace(/[<>&]/g, escaped),
  (text) => json(text).replace(/[<>&=']/g, escaped),
  (text) => json(text).replace(/[^ -~]/g, escaped),
  dotNetJson,
  // Error pages quote the request: those of XML writers, Express and Rails, Python, Jinja, Go and .NET.
  html({}),
  html({ '"': '&quot;', "'": '&#39;' }),
  html({ '"': '&quot;', "'": '&#x27;' }),
  html({ '"': '&#34;', "'": '&#39;' }),
  html({ '"': '&#34;', "'": '&#39;', '+': '&#43;' }),
  html({ '"': '&quot;', "'": '&#x27;', '+': '&#x2B;' }),
];

/** Of two spellings that start at one place, the longer wins. */
export function longestFirst(a: Spelling, b: Spelling): number {
  return b.needle.length - a.needle.length;
}

/** Patterns are cached for as long as their lease is. */
const known = new WeakMap<CredentialLease, Map<Credential, RedactionPatterns>>();

export function redactionPatternsOf({ credential, secret }: LeasedCredential): RedactionPatterns {
  const byCredential = known.get(secret) ?? new Map<Credential, RedactionPatterns>();
  const patterns = byCredential.get(credential) ?? buildPatterns(credential, secret);
  known.set(secret, byCredential.set(credential, patterns));
  return patterns;
}

function buildPatterns(credential: Credential, { value, retired, placeholder }: CredentialLease): RedactionPatterns {
  const secrets = [value, ...retired].flatMap((each) => partsOf(credential, each.reveal()));
  const slots = credential.inject.map((slot) => injectorFor(slot).onWire);
  return patternsFor(secrets, placeholder, slots);
}

/** Each of `slots` spells a secret as it travels in that slot. */
export function patternsFor(
  secrets: readonly string[],
  placeholder: string,
  slots: readonly ((secret: string) => string)[] = [],
): RedactionPatterns {
  const carriers = [(text: string) => text, ...slots];
  const spellings = new Map<string, string>();
  let longest = 0;
  for (const secret of secrets.filter((each) => !isTooShort(each))) {
    for (const carry of carriers) {
      longest = Math.max(longest, carry('x'.repeat(Buffer.byteLength(secret))).length);
      for (const encode of ENCODINGS) {
        const needle = encode(carry(secret));
        if (!isTooShort(needle) && !spellings.has(needle)) spellings.set(needle, encode(carry(placeholder)));
      }
    }
  }
  return {
    spellings: [...spellings]
      .map(([spelling, replacement]) => {
        const needle = Buffer.from(spelling);
        return { needle, text: needle.toString('latin1'), replacement: Buffer.from(replacement) };
      })
      .sort(longestFirst),
    maxPatternBytes: MAX_EXPANSION * longest,
  };
}

/**
 * Returns the parts of a value that must be scrubbed. An AWS key's id is no secret, and a certificate's key is never
 * sent.
 */
function partsOf({ inject, sigv4 }: Credential, value: string): string[] {
  if (!sigv4) return inject.length > 0 ? [value] : [];
  const { secretAccessKey, sessionToken } = readAwsKeys(value) ?? {};
  return [secretAccessKey, sessionToken].filter((part) => part !== undefined);
}
