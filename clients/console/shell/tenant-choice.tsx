import type { ReactNode } from 'react';
import type { TenantInfo } from '../../../orchestrator/teams/tenants.ts';
import { useQuery } from '../lib/hooks.ts';
import { useStore } from '../lib/store.ts';
import { chooseTenant, chosenTenant } from '../lib/tenant.ts';

/** A host with one tenant has nothing to choose. */
export function TenantChoice(): ReactNode {
  const chosen = useStore(chosenTenant);
  const { tenants = [] } = useQuery<{ tenants: TenantInfo[] }>('/v1/tenants', { everyMs: 10_000 }).data ?? {};
  const others = tenants.filter(({ name }) => name !== 'default');
  if (others.length === 0 && !chosen) return null;
  return (
    <select aria-label="Tenant" value={chosen} onChange={({ target }) => chooseTenant(target.value)}>
      <option value="">default</option>
      {others.map(({ name, suspended, holds }) => (
        <option key={name} value={name}>
          {name} ({suspended === null ? `${holds.running} running` : 'suspended'})
        </option>
      ))}
      {chosen && !others.some(({ name }) => name === chosen) && <option>{chosen}</option>}
    </select>
  );
}
