// `outkey usage` among 1,000 tenants and among 10. Each tenant has made 1,000 requests over 30 days, with two tokens.
import { openDatabase } from '../../core/database.ts';
import { DAY_MS } from '../../core/units.ts';
import { tablesOf } from '../../orchestrator/store/schema.ts';
import { dayOf } from '../../orchestrator/store/usage.ts';
import { World } from '../support/world.ts';
import { interleave, time } from './measure.ts';

const TENANTS = { large: 1000, small: 10 };
const DAYS = 30;
const TOKENS = ['ci', 'nightly'];

export async function* usageTenants() {
  const worlds = { large: new World(), small: new World() };
  try {
    for (const [size, world] of Object.entries(worlds)) await fill(await world.open(), TENANTS[size]);
    const commands = {
      'all tenants': ['usage'],
      'one tenant by token': ['--tenant', 'team-1', 'usage', '--by', 'token'],
    };
    for (const [whose, args] of Object.entries(commands)) {
      const side = (size) => () => time(() => worlds[size].cli(args));
      const { large, small } = await interleave(15, { large: side('large'), small: side('small') });
      const measure = `usage of ${whose}, 1,000 tenants and 1,000,000 requests`;
      yield { measure, value: large, unit: 'ms', beside: '10 and 10,000', baseline: small, maxRatio: 2 };
    }
  } finally {
    for (const world of Object.values(worlds)) await world.close();
  }
}

/** These are the rows that the meter would have written. `usage` reads no audit entry that was counted before. */
async function fill({ home }, tenants) {
  const database = openDatabase(home);
  await tablesOf(database)
    .transaction()
    .execute(async (tx) => {
      for (let index = 0; index < tenants; index++) {
        const tenant = `team-${index}`;
        const days = Array.from({ length: DAYS }, (_, ago) => dayOf(Date.now() - ago * DAY_MS));
        const rows = days.flatMap((day) =>
          TOKENS.map((token) => ({
            ...{ tenant, day, digest: token, account: JSON.stringify({ owner: `token:${token}`, policy: 'agent' }) },
            ...{ sandboxSeconds: 3600, cpuSeconds: 60, requests: Math.ceil(1000 / DAYS / TOKENS.length) },
          })),
        );
        await tx.insertInto('tenants').values({ tenant, settings: '{"quotas":{},"lifetimes":{}}' }).execute();
        await tx.insertInto('dailyUsage').values(rows).execute();
      }
    });
  await database.destroy();
}
