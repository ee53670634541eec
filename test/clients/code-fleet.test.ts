// Cells and ports through a node that does not own their sandbox. The guests are fake, and PostgreSQL and S3 are real.
import { copyFileSync } from 'node:fs';
import { connect } from 'node:net';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { toApiKey } from '../../orchestrator/frontends/e2b/api-key.ts';
import { Agent } from '../../orchestrator/runtime/guest/agent.ts';
import { freePorts } from '../support/conda.ts';
import { startOrigin } from '../support/origin.ts';
import { startPostgres } from '../support/postgres.ts';
import { S3_ENVIRONMENT, startS3 } from '../support/s3.ts';
import { Service } from '../support/service.ts';
import { ownerOf } from '../support/teams.ts';

const nodes = { owner: new Service(), other: new Service() };
const urls = {};
let postgres, s3, web;

beforeAll(async () => {
  for (const [name, value] of Object.entries(S3_ENVIRONMENT)) vi.stubEnv(name, value);
  [postgres, s3, web] = await Promise.all([startPostgres(), startS3(), startOrigin({ plain: true })]);
  vi.spyOn(Agent.prototype, 'bridge').mockImplementation(() => connect(web.port, '127.0.0.1').on('error', () => {}));
  const shared = { database: await postgres.createDatabase(), bucket: await s3.createBucket(), endpoint: s3.endpoint };
  for (const [node, service] of Object.entries(nodes)) {
    if (service === nodes.other) copyFileSync(nodes.owner.home.masterKey, service.home.masterKey);
    const [listen, e2b] = (await freePorts(2)).map((port) => `127.0.0.1:${port}`);
    urls[node] = `http://${e2b}`;
    await service.open({ fleet: { ...shared, node, listen }, e2b: { listen: e2b, publicPorts: true } });
  }
});
afterAll(async () => {
  await Promise.all(Object.values(nodes).map((service) => service.close()));
  await Promise.all([s3?.stop(), postgres?.close(), web?.close()]);
});

test("any node runs a sandbox's cells and reaches its ports", async () => {
  const { token } = await nodes.owner.api.call('POST', '/v1/tokens', { json: { name: 'sdk', role: 'admin' } });
  const post = (url, headers, json) =>
    fetch(url, {
      method: 'POST',
      headers: { ...headers, 'content-type': 'application/json' },
      body: JSON.stringify(json),
    });
  const made = await (
    await post(`${urls.owner}/sandboxes`, { 'x-api-key': toApiKey(token) }, { templateID: 'base' })
  ).json();
  const at = (port) => ({ 'e2b-sandbox-id': made.sandboxID, 'e2b-sandbox-port': port });
  const traffic = { 'e2b-traffic-access-token': made.trafficAccessToken };

  const sandbox = await ownerOf(nodes.other).get(made.sandboxID);
  expect([sandbox.info.node, (await sandbox.runCode('42')).text]).toEqual(['owner', '42']);
  await sandbox.removeContext('default');
  for (const headers of [at('80'), { ...at('80'), ...traffic }])
    expect(await (await fetch(urls.other, { headers })).text()).toBe('ok');

  const allowed = { ...at('49999'), 'x-access-token': made.envdAccessToken };
  const execute = (code) => post(`${urls.other}/execute`, allowed, { code });
  expect(await (await execute('42')).text()).toContain('"text":"42"');
  expect((await post(`${urls.other}/contexts`, { ...at('49999'), ...traffic }, {})).status).toBe(200);
  const hanging = await execute('hang');
  await Promise.all([expect(hanging.text()).rejects.toThrow('terminated'), sandbox.remove()]);
});
