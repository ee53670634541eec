import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Tenancy } from '../../orchestrator/sandbox/tenancy.ts';

/** Two nodes over a store whose writes take time, as a database on another machine does. */
function createNodes(quotas) {
  const store = { total: 0, isLocked: false };
  const lock = async () => {
    while (store.isLocked) await setImmediate();
    store.isLocked = true;
    return async () => void (store.isLocked = false);
  };
  const deps = {
    authority: { lock, tenants: { requireActive: async () => {}, settings: async () => ({ quotas }) } },
    usage: {
      storedBytes: async () => [],
      sandboxCounts: async () => [{ tenant: 'team', state: 'paused', total: store.total }],
    },
  };
  return { store, nodes: [new Tenancy(deps), new Tenancy(deps)] };
}

test('a sandbox that is being stored counts against the quota, on every node', async () => {
  const { store, nodes } = createNodes({ sandboxes: 3 });
  const add = (node) => node.admit('team', { added: 1, memoryMiB: 0 }, () => setImmediate().then(() => store.total++));
  await Promise.allSettled([...nodes, ...nodes, ...nodes].map(add));
  expect(store.total).toBe(3);
});
