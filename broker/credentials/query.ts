import { unescape } from 'node:querystring';
import type { Injector } from './injector.ts';

export interface QueryInjection {
  readonly kind: 'query';
  readonly name: string;
}

/** Other parameters keep their bytes and their order. */
export function queryInjector({ name }: QueryInjection): Injector {
  // Some servers ignore the case of a name, and some read key[] as key.
  const isSlot = (pair: string): boolean =>
    unescape(pair.replace(/=.*/s, '').replaceAll('+', ' ')).replace(/\[.*/s, '').trim().toLowerCase() ===
    name.toLowerCase();
  return {
    slot: `the query parameter "${name}"`,
    presented({ query = '' }) {
      // Older servers also split on ";".
      const pairs = query.split(/[&;]/).filter(isSlot);
      return pairs.map((pair) => unescape(pair.replace(/^[^=]*=?/, '')));
    },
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
