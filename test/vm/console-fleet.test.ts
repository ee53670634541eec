// A person's call through the console, for a sandbox of another node. It needs no VM, but real PostgreSQL and S3 servers.
import { copyFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { freePorts } from '../support/conda.ts';
import { CLIENT_SECRET, startSite } from '../support/console-site.ts';
import { startPostgres } from '../support/postgres.ts';
import { S3_ENVIRONMENT, startS3 } from '../support/s3.ts';
import { Service } from '../support/service.ts';
import { addTeam } from '../support/teams.ts';

const [a, b] = [new Service(), new Service()];
let postgres, s3, site, id;

beforeAll(async () => {
  for (const [name, value] of Object.entries(S3_ENVIRONMENT)) vi.stubEnv(name, value);
  [postgres, s3, site] = await Promise.all([startPostgres(), startS3(), startSite()]);
  const shared = { database: await postgres.createDatabase(), bucket: await s3.createBucket(), endpoint: s3.endpoint };
  const fleetOf = async (node) => ({ ...shared, node, listen: `127.0.0.1:${(await freePorts(1))[0]}` });
  await a.open({ vmm: 'qemu', fleet: await fleetOf('a') });
  id = await a.create();
  copyFileSync(a.home.masterKey, b.home.masterKey);
  await b.open({ ...(await site.install(b.home)), fleet: await fleetOf('b') });
  await a.api.call('PUT', '/v1/secrets/console-client', { json: { value: CLIENT_SECRET } });
  await addTeam(a, 'data');
});
afterAll(async () => {
  await Promise.all([a.close(), b.close()]);
  await Promise.all([s3?.stop(), postgres?.close(), site?.close()]);
});

test("a call that is passed on keeps the person's name, role and tenant", async () => {
  const pause = async (account) => site.call(`POST /v1/sandboxes/${id}/pause`, (await site.signIn(account)).token);
  expect([(await pause('dana.data')).status, (await pause('alan.auditor')).status]).toEqual([404, 403]);
  expect(await pause('olga.operator')).toMatchObject({ status: 200, node: 'a', state: 'paused' });
  const { entries } = await a.api.call('GET', `/v1/audit?sandbox=${id}&kinds=lifecycle`);
  expect(entries.find(({ action }) => action === 'sandbox.pause').actor).toBe('oidc:olga@example.test');
});
