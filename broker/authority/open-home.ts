import { type Config, loadConfig } from '../../core/config.ts';
import { openDatabase } from '../../core/database.ts';
import { type Home, locateHome } from '../../core/home.ts';
import { Authority } from './authority.ts';

/** Opens the home for the length of `work`. It needs neither root nor the daemon, and may run beside one. */
export async function withAuthority<Result>(
  work: (opened: { home: Home; config: Config; authority: Authority }) => Promise<Result>,
): Promise<Result> {
  const home = locateHome();
  const config = loadConfig(home);
  const database = openDatabase(home, config.fleet);
  try {
    const authority = await Authority.open({ home, config, database });
    return await work({ home, config, authority }).finally(() => authority.journal.close());
  } finally {
    await database.destroy();
  }
}
