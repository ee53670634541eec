// A tenant's first page of the audit log, among 1,000 tenants and among 10. Each tenant has 1,000 entries.
import { AuditLog } from '../../broker/audit/query/log.ts';
import { appendRequest, writeChain } from '../support/audit-records.ts';
import { createTestHome } from '../support/home.ts';
import { interleave, time } from './measure.ts';

const TENANTS = { large: 1000, small: 10 };
const TENANT_ENTRIES = 1000;
const CHAIN_ENTRIES = 50_000;
/** This is the API's default. */
const PAGE_ENTRIES = 100;

export async function* auditTenants() {
  const homes = { large: createTestHome(), small: createTestHome() };
  try {
    for (const [size, home] of Object.entries(homes)) await fill(home, TENANTS[size]);
    let round = 0;
    const firstPage = (size) => async () => {
      const tenant = `team-${round++ % TENANTS[size]}`;
      return 1000 * (await time(() => readFirstPage(homes[size], tenant)));
    };
    const { large, small } = await interleave(101, { large: firstPage('large'), small: firstPage('small') });
    yield {
      measure: "a tenant's first page, 1,000 tenants and 1,000,000 entries",
      value: large,
      unit: 'µs',
      beside: '10 and 10,000',
      baseline: small,
      maxRatio: 2,
    };
  } finally {
    for (const home of Object.values(homes)) home.remove();
  }
}

/** The tenants take turns, so each one's entries are spread over the whole log. */
async function fill(home, tenants) {
  const count = tenants * TENANT_ENTRIES;
  for (let done = 0; done < count; done += CHAIN_ENTRIES) {
    await writeChain(home, (writer) => {
      for (let index = done; index < Math.min(count, done + CHAIN_ENTRIES); index++) {
        const subject = { tenant: `team-${index % tenants}`, sandbox: `sb-${index % tenants}`, vmm: 'fake' };
        const creation = { kind: 'lifecycle', action: 'sandbox.create', actor: 'token:job:1', owner: 'token:job' };
        if (index < tenants) writer.append(subject, { type: 'act', requestId: `creation-${index}`, ...creation });
        else appendRequest(writer, subject, `/v1/things/${index}`);
      }
    });
  }
  new AuditLog(home).close();
}

/** The log is opened for each query, as the daemon's reader opens it. */
function readFirstPage(home, tenant) {
  const log = new AuditLog(home);
  const { entries } = log.page({ tenant, hidesQuiet: true }, 'newest', PAGE_ENTRIES);
  log.close();
  if (entries.length !== PAGE_ENTRIES || !entries[0].owner) throw new Error(`The page of ${tenant} is incomplete.`);
}
