import { Socket } from 'node:net';
import { expect, test } from 'vitest';
import { CLOSED } from '../../broker/net/refusal.ts';
import { cancelQuery } from '../../broker/proxy/postgres/cancel.ts';

test("a guest's cancellation does not wait for a silent server once its connection is closed", async () => {
  const guest = new Socket();
  const dialPostgres = () => new Promise(() => guest.destroy());
  const sandbox = { auditLogger: {}, fencing: {}, upstream: { dialPostgres } };
  const audit = { noteCancel() {}, async start() {} };
  await expect(cancelQuery(sandbox, guest, { host: 'db.test', port: 5432 }, audit)).rejects.toBe(CLOSED);
});
