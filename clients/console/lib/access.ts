// What to offer the session. The daemon judges every call all the same.
import { type Page, PAGES } from '../../../orchestrator/frontends/console/protocol.ts';
import { currentSession } from './session.ts';

const PAGE_ROUTES: Record<Page, string> = {
  sandboxes: 'GET /v1/sandboxes',
  audit: 'GET /v1/audit',
  approvals: 'GET /v1/approvals',
  policies: 'GET /v1/policies',
  secrets: 'GET /v1/secrets',
};

/** `route` is a line such as `POST /v1/sandboxes/:id/pause`. */
export function mayCall(route: string): boolean {
  return currentSession()?.routes.includes(route) ?? false;
}

export function mayOpen(page: Page): boolean {
  return mayCall(PAGE_ROUTES[page]);
}

export function openPages(): Page[] {
  return PAGES.filter(mayOpen);
}
