import { Socket } from 'node:net';
import { expect, test } from 'vitest';
import { CLOSED } from '../../broker/net/refusal.ts';
import { cancelQuery } from '../../broker/proxy/postgres/cancel.ts';

test("a guest's cancellation does not wait for a silent server once its connection is closed", async () => {
  const guest = new Socket();
  const dialPostgres = () => new Promise(() => guest.destroy());
  const sandbox = { auditLogger: {}, fencing: {}, upstream: { dialPostgres } };
  const audit = { facts: {}, async start() {} };
  const session = { host: 'db.test', port: 5432, facts: {} };
  await expect(cancelQuery(sandbox, guest, session, audit)).rejects.toBe(CLOSED);
});
