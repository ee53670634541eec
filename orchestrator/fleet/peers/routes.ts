// What nodes ask of each other, beside the calls that they pass on.
import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import type { RecoveryDeps } from '../../sandbox/recovery.ts';
import type { Fleet } from '../fleet.ts';
import { releaseUnused } from '../placement.ts';
import { claim } from '../takeover.ts';

/** `enforceChanges` puts in force what other nodes have stored. */
export function serveNodes(deps: RecoveryDeps, fleet: Fleet, enforceChanges: () => Promise<unknown>): void {
  const { registry, store, vms, log } = deps;
  const routes: Record<string, (response: ServerResponse, ...parts: string[]) => Promise<unknown>> = {
    async room(response, memoryMiB, id) {
      fleet.lease.require();
      const name = id || 'asked about';
      vms.capacity.reserve([name], { memoryMiB: Number(memoryMiB) });
      if (!id) return vms.capacity.release(name);
      response.flushHeaders();
      await once(response, 'close');
      const sandbox = registry.find(id);
      return sandbox ? releaseUnused(deps, sandbox) : vms.capacity.release(id);
    },
    refresh: enforceChanges,
    async accept(_, id = '') {
      const record = await store.sandbox(id);
      if (record?.node === fleet.id) await claim(deps, fleet, record);
    },
  };
  fleet.peers.serve('node', ({ url = '' }, response) => {
    const [, name = '', ...parts] = url.split('/');
    const unknown = new OutkeyError('not_found', `This node does not know "${name}".`, 'Upgrade it.');
    (routes[name]?.(response, ...parts) ?? Promise.reject(unknown)).then(
      () => response.end(),
      (error: unknown) => {
        if (!(error instanceof OutkeyError)) log.error({ err: error }, "another node's call failed");
        const { status, code, message, fix } =
          error instanceof OutkeyError ? error : new OutkeyError('internal', messageOf(error), "See that node's log.");
        if (response.headersSent) response.destroy();
        else response.writeHead(status).end(JSON.stringify({ error: code, message, fix }));
      },
    );
  });
}
