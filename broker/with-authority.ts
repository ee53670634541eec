import { type Config, loadConfig } from '../core/config.ts';
import type { Database } from '../core/database.ts';
import { type Home, locateHome } from '../core/home.ts';
import { closeStore, openStoreOf } from '../core/store-identity.ts';
import { Authority } from './authority.ts';

/** Opens the data directory for the length of `work`. It needs neither root nor the daemon, and may run beside one. */
export async function withAuthority<Result>(
  work: (opened: { home: Home; config: Config; database: Database; authority: Authority }) => Promise<Result>,
): Promise<Result> {
  const home = locateHome();
  const config = loadConfig(home);
  const database = await openStoreOf(home, config.fleet);
  try {
    const authority = await Authority.open({ home, config, database });
    return await work({ home, config, database, authority }).finally(() => authority.auditService.close());
  } finally {
    await closeStore(home, database);
  }
}
