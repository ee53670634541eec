// A question about one task reads only that task's entries, however large the log is.
import { expect, onTestFinished, test } from 'vitest';
import { KINDS } from '../../broker/audit/query/entry.ts';
import { whereOf } from '../../broker/audit/query/filter.ts';
import { openIndexDb, rowsOf } from '../../broker/audit/query/index-db.ts';
import { NOT_FAILED } from '../../broker/audit/query/result.ts';
import { createHome } from '../../core/home.ts';
import { createTestHome } from '../support/home.ts';

const FILTERS = [
  {},
  { kinds: KINDS },
  { kinds: ['lifecycle', 'admin'] },
  { writes: true, verdict: 'allow', results: NOT_FAILED },
  { verdict: 'deny', since: 1 },
  { findings: true },
  { host: 'model.test' },
  { secret: 'model-key' },
  { secret: 'model-key', shared: false },
];

test("with a sandbox, every filter goes by the sandbox's index", () => {
  const home = createTestHome();
  createHome(home);
  const db = openIndexDb(home.auditIndex);
  onTestFinished(() => (db.close(), home.remove()));
  for (const filter of FILTERS)
    for (const descendants of [false, true]) {
      const { sql, values } = whereOf({ tenant: 'default', sandbox: 'sb-1', descendants, ...filter });
      const [step] = rowsOf(db, `explain query plan select * from entries where ${sql} order by time`, values);
      expect({ sql, ...step }).toMatchObject({ sql, detail: expect.stringContaining('INDEX entries_sandbox') });
    }
});
