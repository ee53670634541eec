// The tenant that this tab works in. Without one, it is the default tenant, and the audit log of all.
import { createStore } from './store.ts';

const KEY = 'outkey.tenant';

export const chosenTenant = createStore(sessionStorage.getItem(KEY) ?? '');

export function chooseTenant(name: string): void {
  sessionStorage.setItem(KEY, name);
  chosenTenant.set(name);
}
