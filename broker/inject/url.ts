// The slots in a request's URL: a query parameter and a path segment.
import { unescape } from 'node:querystring';
import type { RequestHead } from '../http/message.ts';
import { pathVariantsOf } from '../http/path-variants.ts';
import type { Injector } from './injector.ts';

export interface QueryInjection {
  readonly kind: 'query';
  readonly name: string;
}

/** Other parameters keep their bytes and their order. */
export function queryInjector({ name }: QueryInjection): Injector {
  const isSlot = (pair: string): boolean => {
    const written = unescape(pair.replace(/=.*/s, '').replaceAll('+', ' '));
    // Some servers read key[] as key.
    return [written, written.replace(/\[.*/s, '')].some((variant) => foldName(variant) === foldName(name));
  };
  return {
    slot: `the query parameter "${name}"`,
    presented({ query = '' }) {
      // Older servers also split on ";". To the others it is part of the value.
      const pairs = [...query.split('&'), ...query.split(/[&;]/)].filter(isSlot);
      return pairs.map((pair) => unescape(pair.replace(/^[^=]*=?/, '')));
    },
    isUsed: ({ query = '' }) => query.split('&').some(isSlot),
    fill(head, value) {
      const pairs = head.query ? head.query.split('&') : [];
      const first = pairs.findIndex(isSlot);
      const others = pairs.filter((pair) => !isSlot(pair));
      const filled = others.toSpliced(first === -1 ? others.length : first, 0, `${name}=${encodeURIComponent(value)}`);
      return { ...head, query: filled.join('&') };
    },
    onWire: encodeURIComponent,
  };
}

/** Some servers ignore the case of a name. PHP reads api.key, "api key" and api[key as api_key. */
function foldName(name: string): string {
  return name.trim().replace(/[. []/g, '_').toLowerCase();
}

const SECRET_MARK = '{secret}';

/** Webhooks and some bots' APIs take their key in the path. */
export interface PathInjection {
  readonly kind: 'path';
  /** The start of a path, with * for a segment, up to the mark that ends a segment. */
  readonly template: string;
}

export function pathInjector({ template }: PathInjection): Injector {
  const before = template.slice(0, -SECRET_MARK.length).replaceAll('.', '\\.').replaceAll('*', '[^/]+');
  const pattern = new RegExp(`^(${before})([^/]*)`, 'i');
  // Telegram's keys hold a colon, which a segment may have as it is.
  const onWire = (value: string): string => encodeURIComponent(value).replaceAll('%3A', ':');
  // Every variant must match, or ".." in place of a * could move the secret to where a server stores or shows it.
  const isUsed = ({ path }: RequestHead): boolean =>
    pathVariantsOf(path)?.every((variant) => pattern.test(variant)) ?? false;
  return {
    slot: `the path, at ${template},`,
    // Every variant is searched, or another spelling of the path's start would let a foreign key through.
    presented: ({ path }) =>
      (pathVariantsOf(path) ?? [path]).flatMap((variant) => pattern.exec(variant)?.[2]?.replace(/%3a/gi, ':') ?? []),
    isUsed,
    fill: (head, value) =>
      !isUsed(head) ? head : { ...head, path: head.path.replace(pattern, (_, start: string) => start + onWire(value)) },
    onWire,
  };
}
