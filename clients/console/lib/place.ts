// The address bar holds the page, its filters and its selection, so that any view can be linked to.
import { useMemo } from 'react';
import { PAGES, type Page } from '../../../orchestrator/frontends/console/protocol.ts';
import { createStore, useStore } from './store.ts';

export type Params = Readonly<Record<string, string | undefined>>;

export const here = (): string => location.pathname + location.search;
const address = createStore(here());
addEventListener('popstate', () => address.set(here()));

export function navigate(href: string): void {
  if (href !== here()) history.pushState(null, '', href);
  address.set(here());
}

/** Leaves the present address out of the history. */
export function replacePlace(href: string): void {
  history.replaceState(null, '', href);
  address.set(here());
}

export function usePlace(): { page: Page | undefined; params: Params } {
  const href = useStore(address);
  return useMemo(() => {
    const { pathname, searchParams } = new URL(href, location.origin);
    return {
      page: PAGES.find((page) => pathname === `/${page}`),
      params: Object.fromEntries(searchParams),
    };
  }, [href]);
}

/** Empty values are left out. */
export function withParams(path: string, params: Params): string {
  const query = new URLSearchParams(Object.entries(params).filter((pair): pair is [string, string] => !!pair[1]));
  return query.size > 0 ? `${path}?${query}` : path;
}
