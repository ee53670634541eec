import type { Listing, OtherTenants } from '../../broker/store/tenants.ts';
import { someOf } from '../../core/text.ts';
import { progress } from './output.ts';

const MAX_NAMED = 10;

/** Names the tenants that a listing omits, so that the owner does not mistake it for the whole host's. */
export function mentionOtherTenants(listing: Listing, others: OtherTenants = {}): void {
  const counts = Object.entries(others).map(([tenant, total]) => `${tenant} (${total})`);
  if (counts.length === 0) return;
  const how = listing === 'sandboxes' ? 'add --all-tenants' : 'start the command with `outkey --tenant NAME`';
  const named = someOf(counts, MAX_NAMED);
  progress(`outkey: note: this leaves out the ${listing} of these tenants: ${named}. To see them, ${how}.`);
}
