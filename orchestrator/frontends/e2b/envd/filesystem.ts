// envd's Filesystem service. watch.ts has its calls that watch a folder.
import { z } from 'zod';
import { type Agent, done } from '../../../runtime/guest/agent.ts';
import { noNul } from '../../http/schemas.ts';
import type { Caller } from './caller.ts';
import { AlreadyExists, type Rpc } from './rpc.ts';
import { fromHome, listEntries, guestPathOf, statEntry } from './entry.ts';

export const path = noNul(4096).default('');
const atPath = z.object({ path });

export function filesystemService(rpc: Rpc): void {
  rpc.unary('Stat', atPath, async (caller, message) => ({
    entry: await inspect(caller, (agent) => statEntry(agent, guestPathOf(caller.user, message.path))),
  }));

  rpc.unary('ListDir', atPath.extend({ depth: z.int().min(0).max(4096).default(1) }), async (caller, message) => ({
    entries: await inspect(caller, (agent) =>
      listEntries(agent, guestPathOf(caller.user, message.path), message.depth),
    ),
  }));

  rpc.unary('MakeDir', atPath, (caller, message) =>
    change(caller, message.path, async (agent) => {
      const place = guestPathOf(caller.user, message.path);
      const { made } = await agent.ask({ op: 'mkdir', ...place }, z.object({ made: z.boolean() }));
      if (!made) throw new AlreadyExists(`The folder ${message.path} already exists.`);
      return { entry: await statEntry(agent, place) };
    }),
  );

  rpc.unary('Move', z.object({ source: path, destination: path }), (caller, { source, destination }) =>
    change(caller, destination, async (agent) => {
      await agent.ask({ op: 'move', ...guestPathOf(caller.user, source), destination: fromHome(destination) }, done);
      return { entry: await statEntry(agent, guestPathOf(caller.user, destination)) };
    }),
  );

  // An empty path would mean the user's home folder.
  rpc.unary('Remove', z.object({ path: noNul(4096).min(1) }), (caller, message) =>
    change(caller, message.path, (agent) =>
      agent.ask({ op: 'remove', ...guestPathOf(caller.user, message.path) }, done),
    ),
  );
}

export function inspect<T>({ sandboxes, actor, id }: Caller, question: (agent: Agent) => Promise<T>): Promise<T> {
  return sandboxes.files.inspect(actor, id, question);
}

function change<T>({ sandboxes, actor, id }: Caller, where: string, work: (agent: Agent) => Promise<T>): Promise<T> {
  return sandboxes.files.change(actor, id, where, work);
}
