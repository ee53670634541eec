import { z } from 'zod';
import { OutkeyError } from '../../../core/errors.ts';
import { NODE_NAME } from '../../../core/fleet-config.ts';
import type { FleetNodes } from '../../fleet/nodes.ts';
import { describeDetails } from '../../snapshots/runtime-kind.ts';
import { type Api, streamLines } from '../http/api.ts';
import type { RequestRouter } from '../http/routing.ts';

const params = z.object({ name: z.string().regex(NODE_NAME, "Give a node's name or id") });
const drainBody = z.strictObject({ waitSeconds: z.int().min(0).max(3600).default(10) });

const nodeView = z.object({
  id: z.string(),
  name: z.string(),
  address: z.string(),
  vmm: z.string(),
  isThis: z.boolean(),
  state: z.enum(['active', 'draining', 'stopped', 'lost']),
  sandboxes: z.int(),
  running: z.int(),
  freeSandboxes: z.int(),
  freeMemoryMiB: z.int(),
});
export type NodeView = z.output<typeof nodeView>;

export interface FleetRoutes {
  readonly nodes: FleetNodes;
  readonly router: RequestRouter;
}

export function nodeRoutes(api: Api, fleet: FleetRoutes | undefined): void {
  function theFleet(): FleetRoutes {
    if (fleet) return fleet;
    throw new OutkeyError('conflict', 'This machine is no part of a fleet.', 'See docs/fleet.md for how to make one.');
  }

  api.get(
    '/v1/nodes',
    {
      config: { callers: 'host', summary: "List a fleet's nodes" },
      schema: { response: { 200: z.object({ nodes: z.array(nodeView) }) } },
    },
    async () => ({
      nodes: (await theFleet().nodes.list()).map((node) => ({
        ...node,
        vmm: node.vmm + describeDetails(node),
        freeMemoryMiB: node.freeMemory,
      })),
    }),
  );

  api.post(
    '/v1/nodes/:name/drain',
    {
      config: { callers: 'host', summary: "Move a node's sandboxes to others, as JSON Lines" },
      schema: { params, body: drainBody },
    },
    async ({ actor, params: { name }, body }, reply) => {
      const { nodes, router } = theFleet();
      const node = await nodes.find(name);
      if (!node.isThis) return router.forward(node, reply, body);
      return streamLines(reply, (signal) => nodes.drain({ actor, ...body, signal }));
    },
  );

  api.delete(
    '/v1/nodes/:name/drain',
    { config: { callers: 'host', summary: 'Let a drained node take sandboxes again' }, schema: { params } },
    async ({ actor, params: { name } }, reply) => {
      const { nodes, router } = theFleet();
      const node = await nodes.find(name);
      if (!node.isThis) return router.forward(node, reply);
      await nodes.undrain(actor);
      return reply.code(204).send();
    },
  );

  api.delete(
    '/v1/nodes/:name',
    { config: { callers: 'host', summary: 'Forget a node that is gone' }, schema: { params } },
    async ({ actor, params: { name } }, reply) => {
      await theFleet().nodes.remove(actor, name);
      return reply.code(204).send();
    },
  );
}
