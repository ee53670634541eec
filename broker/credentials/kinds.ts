import { type BasicInjection, basicInjector } from './basic.ts';
import { type BearerInjection, bearerInjector } from './bearer.ts';
import { type HeaderInjection, headerInjector } from './header.ts';
import type { Injector } from './injector.ts';
import { type QueryInjection, queryInjector } from './query.ts';
import { type SubprotocolInjection, subprotocolInjector } from './subprotocol.ts';

/** Where a policy says that a secret goes. */
export type Injection = BearerInjection | HeaderInjection | BasicInjection | QueryInjection | SubprotocolInjection;

export function injectorFor(injection: Injection): Injector {
  switch (injection.kind) {
    case 'bearer':
      return bearerInjector;
    case 'header':
      return headerInjector(injection);
    case 'basic':
      return basicInjector(injection);
    case 'query':
      return queryInjector(injection);
    case 'subprotocol':
      return subprotocolInjector(injection);
  }
}
