import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import Fastify from 'fastify';
import { expect, onTestFinished, test } from 'vitest';
import { Transport } from '../../clients/sdk/transport.ts';
import { guardRoutes } from '../../orchestrator/frontends/rest/auth.ts';
import { Peers } from '../../orchestrator/fleet/peers/peers.ts';
import { createTestHome } from '../support/home.ts';

const ADMIN = { tenant: 'default', name: 'someone', role: 'admin' };
const token = { id: 'tok-1', expiresAt: '2999-01-01T00:00:00.000Z' };

test('a call that another node passes on is checked like any other, and only a stated owner is the owner', async () => {
  const key = randomBytes(32);
  const peers = new Peers(key);
  const api = Fastify({ exposeHeadRoutes: false });
  guardRoutes(api, {}, peers);
  api.get('/v1/nodes', { config: { callers: 'host' } }, () => ({}));
  api.get('/v1/secrets', { config: { callers: ['auditor'] } }, () => ({}));
  await api.ready();
  peers.serve('api', api.routing);
  await peers.listen({ host: '127.0.0.1', port: 0 });
  onTestFinished(() => peers.close());
  const node = { id: 'b', name: 'b', address: `127.0.0.1:${peers.server.address().port}` };
  const statuses = (actor: object): Promise<unknown[]> =>
    Promise.all(
      ['/v1/nodes', '/v1/secrets'].map(
        async (path) => (await new Peers(key).send(node, { method: 'GET', path, actor })).resume().statusCode,
      ),
    );

  expect(await statuses({ ...ADMIN, kind: 'owner' })).toEqual([200, 200]);
  expect(await statuses({ ...ADMIN, kind: 'system' })).toEqual([403, 200]);
  expect(await statuses({ ...ADMIN, kind: 'token', token })).toEqual([403, 200]);
  expect(await statuses({ ...ADMIN, kind: 'token', token, role: 'approver' })).toEqual([403, 403]);
  // The first release states no kind.
  expect(await statuses(ADMIN)).toEqual([403, 200]);
  expect(await statuses({ ...ADMIN, token, role: 'operator' })).toEqual([403, 403]);
});

test("the command and the daemon give the package's version, and a guest's --version is not taken for ours", async () => {
  const { version } = JSON.parse(readFileSync('package.json', 'utf8'));
  const home = createTestHome({ vmm: 'qemu', pool: { size: 0 } });
  onTestFinished(() => home.run(['down']).then(() => home.remove()));
  expect(await home.run(['--version'])).toMatchObject({ code: 0, stdout: `${version}\n` });
  expect(await home.run(['exec', 'sb-1', 'node', '--version'])).toMatchObject({ code: 125, stdout: '' });
  await home.run(['ls']);
  expect(await new Transport(home.apiSocket).call('GET', '/healthz')).toMatchObject({ version });
});
