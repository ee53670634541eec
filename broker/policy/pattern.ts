// Reads `[METHOD,…] URL`. The URL class is not used: it would resolve the spellings that must be judged as written.
import { METHODS } from 'node:http';
import { invalidInput } from '../../core/errors.ts';
import { suggest } from '../../core/yaml-issues.ts';
import { DEFAULT_PORTS, type Scheme } from '../http/message.ts';
import { fold, pathVariantsOf, segmentsOf } from '../http/path-variants.ts';
import { canonicalHostPattern, parseAuthority } from '../net/host.ts';
import { lowerAscii, WILDCARD } from './match.ts';
import type { PathPattern, Pattern, Request } from './model.ts';
import { canonicalDatabasePath } from './postgres.ts';

const COMMON_METHODS = ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS'];

interface Parts {
  readonly methods: string[] | undefined;
  readonly scheme: Scheme;
  readonly host: string;
  readonly port: number;
  /** The path and what follows it. */
  readonly rest: string;
}

export function parsePattern(text: string): Pattern {
  const { rest, ...parts } = split(text);
  if (/[?#]/.test(rest)) throw invalidInput('A rule cannot match on a fragment.', 'End the URL before the "#".');
  if (rest === '')
    throw invalidInput('The URL has no path.', 'End it with /** for every path, or with / for the root alone.');
  const subtree = rest.endsWith('/**');
  const segments = segmentsOf(subtree ? rest.slice(0, -'/**'.length) : rest);
  if (segments.some((segment) => segment.includes('**')))
    throw invalidInput('A path can have "**" only at its very end.', 'Use * for all or part of one segment.');
  const marked = segments.map((segment) => `/${segment.replaceAll('*', WILDCARD)}`).join('');
  const pathVariants = pathVariantsOf(marked)?.map(segmentsOf);
  if (!pathVariants || pathVariants.flat().some((segment) => segment === '.' || segment === '..')) {
    throw invalidInput(
      'Servers would not agree on what this path means.',
      'Write it without dot segments or nested escapes.',
    );
  }
  const toPattern = (variant: string[]): PathPattern => ({ segments: variant, subtree });
  return {
    ...parts,
    path: toPattern(segmentsOf(marked)),
    pathVariants: pathVariants.map(toPattern),
    folded: pathVariants.map(fold).map(toPattern),
  };
}

export function ignoringCase(pattern: Pattern): Pattern {
  const lowered = (path: PathPattern): PathPattern => ({
    ...path,
    segments: path.segments.map(lowerAscii),
    ignoresCase: true,
  });
  return { ...pattern, path: lowered(pattern.path), pathVariants: pattern.pathVariants.map(lowered) };
}

/** Reads an example request: one for each method named. */
export function parseTargets(text: string): Request[] {
  const { methods, rest, ...origin } = split(text);
  const isSession = origin.scheme === 'postgres';
  if (isSession && rest.includes('*')) throw invalidInput('A session cannot have "*" as its database.', 'Name one.');
  if (!methods && !isSession) throw invalidInput('The request has no method.', 'Put one before the URL, such as GET.');
  if (origin.host.includes('*')) throw invalidInput('A request cannot have "*" in its host.', 'Name one host.');
  const [, path, query] = /^([^?#]*)(?:\?([^#]*))?/.exec(rest) ?? [];
  return (methods ?? ['']).map((method) => ({ method, ...origin, path: path || '/', query, headers: [] }));
}

export function targetOf(method: string, url: string): Request {
  const [target, ...more] = parseTargets(`${method} ${url}`);
  if (!target || more.length > 0) throw invalidInput('A request has one method.', 'Name only one.');
  return target;
}

function split(text: string): Parts {
  const words = text.trim().split(/\s+/);
  const [, schemeText, authority = '', rest = ''] =
    /^(https?|postgres(?:ql)?):\/\/([^/?#]*)(.*)$/i.exec(words.pop() ?? '') ?? [];
  if (schemeText === undefined) {
    throw invalidInput(
      'Expected optional methods, then one URL that starts with https:// or http://.',
      'Write it like "GET,POST https://api.example.com/v1/**", with %20 for a space, or "postgres://HOST/DATABASE".',
    );
  }
  const scheme = schemeText.toLowerCase().replace('postgresql', 'postgres') as Scheme;
  const named = parseAuthority(authority, canonicalHostPattern);
  if (!named) {
    throw invalidInput(
      'The host or port of the URL is not valid.',
      'Write a name such as api.example.com, *.example.com or **.example.com, with no user, and a port from 1 to 65535 if needed.',
    );
  }
  const port = named.port ?? DEFAULT_PORTS[scheme];
  const origin = { scheme, host: named.host, port };
  if (scheme !== 'postgres') return { methods: parseMethods(words), ...origin, rest: escapeNonAscii(rest) };
  if (words.length > 0)
    throw invalidInput('A postgres:// URL has no methods, and is not for HTTP.', 'Write it alone. SQL is not judged.');
  return { methods: undefined, ...origin, rest: canonicalDatabasePath(rest) };
}

function parseMethods(words: readonly string[]): string[] | undefined {
  const text = words.join(',').toUpperCase();
  if (text === '' || text === '*') return undefined;
  const methods = text.split(/,+/);
  for (const method of methods) {
    if (method === 'CONNECT' || !METHODS.includes(method)) {
      throw invalidInput(
        `"${method.slice(0, 20)}" is not a method that the broker forwards.`,
        suggest(method, COMMON_METHODS),
      );
    }
  }
  return methods;
}

/** Clients send other characters as escaped UTF-8. */
function escapeNonAscii(text: string): string {
  return text.replace(/[^!-~]+/g, (run) => Buffer.from(run).toString('hex').toUpperCase().replace(/../g, '%$&'));
}
