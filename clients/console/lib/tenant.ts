// The tenant that this tab works in. Only the host's owner has a choice.
import { currentSession } from './session.ts';
import { createStore } from './store.ts';

const KEY = 'outkey.tenant';

export const chosenTenant = createStore(sessionStorage.getItem(KEY) ?? '');

export function chooseTenant(name: string): void {
  sessionStorage.setItem(KEY, name);
  chosenTenant.set(name);
}

/** Gives the tenant that calls name, if any. */
export function namedTenant(): string {
  return currentSession()?.isOwner ? chosenTenant.get() : '';
}

/** Gives the tenant whose policies, secrets and approvals the pages show. */
export function shownTenant(): string {
  return namedTenant() || (currentSession()?.tenant ?? '');
}

/** Until the host's owner names a tenant, the sandboxes and the audit log are every tenant's. */
export function spansTenants(): boolean {
  return currentSession()?.isOwner === true && !chosenTenant.get();
}
