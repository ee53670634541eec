import assert from 'node:assert/strict';
import { afterAll, afterEach, beforeAll } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { Cluster } from './cluster.ts';

/** Two nodes, `a` and `b`. After each test both run, in touch with everything, and have no sandboxes. */
export function useCluster(configs = {}) {
  const fleet = { cluster: new Cluster() };
  beforeAll(async () => {
    const cluster = await fleet.cluster.open();
    fleet.a = await (await cluster.add('a', configs.a)).start();
    await cluster.furnish(fleet.a);
    fleet.b = await (await cluster.add('b', configs.b)).start();
  });
  afterEach(async ({ task }) => {
    const { cluster, a, b } = fleet;
    if (task.result?.state === 'fail') process.stderr.write(cluster.nomad.logs().join('\n---\n').slice(-20_000));
    cluster.origin.handler = (_, response) => response.end('ok');
    for (const node of [a, b]) {
      node.mend();
      if (!node.isScheduled) await node.start();
      await eventually(() => node.api.call('DELETE', `/v1/nodes/${node.name}/drain`));
    }
    for (const { id } of await a.list()) await a.api.call('DELETE', `/v1/sandboxes/${id}`).catch(() => {});
    await eventually(async () => assert.deepEqual(await a.list(), []));
    cluster.origin.requests.length = 0;
  });
  afterAll(() => fleet.cluster.close());
  return fleet;
}

/** Starts a process that calls the origin for good, on one connection while that lasts, counting from 0. */
export async function keepCalling(node, id, path = `/open/${id}`) {
  const script = `import http.client, itertools, time
link = http.client.HTTPSConnection('api.example.test', timeout=10)
for count in itertools.count():
    try:
        link.request('GET', f'${path}/{count}')
        link.getresponse().read()
    except Exception:
        link.close()
    time.sleep(0.1)`;
  await node.post(id, 'processes', { command: ['python3', '-c', script] });
}

/** The names of the nodes that the origin heard a sandbox's calls from, without repeats in a row. */
export function brokersOf({ cluster }, id) {
  const calls = cluster.origin.requests.filter(({ url }) => url.includes(id));
  const names = calls.map(({ from }) => cluster.nodes.find(({ host }) => host.address === from).name);
  return names.filter((name, at) => name !== names[at - 1]);
}
