// What E2B runs inside a sandbox as envd. Here it is answered on the host, through the guest agent.
import type { Api } from '../../http/api.ts';
import { isPaused } from '../entries.ts';
import { NotRunning } from '../errors.ts';
import type { E2bDeps } from '../routes.ts';
import { identify } from './caller.ts';
import { Rpc } from './rpc.ts';
import { FILESYSTEM_SERVICE, PROCESS_SERVICE } from './descriptors.ts';
import { filesystemService } from './filesystem.ts';
import { processService } from './processes.ts';
import { transferRoutes } from './transfer.ts';
import { RecentUploads } from './uploads.ts';
import { watchService } from './watch.ts';
import { codeOf } from '../../../../core/errors.ts';
import { sandboxParams } from '../../rest/schemas.ts';

export function envdRoutes(api: Api, deps: E2bDeps): void {
  // Each route reads its own body, once it knows who is calling.
  api.removeAllContentTypeParsers();
  api.addContentTypeParser('*', (_request, _payload, done) => done(null));
  // What is left of a body after a refusal is of no use.
  api.addHook('onSend', async ({ raw }, reply) => void (raw.complete || reply.header('connection', 'close')));

  const { entries, auth, router } = deps;
  api.addHook('onRequest', async ({ headers }, reply) => {
    const id = sandboxParams.safeParse({ id: headers['e2b-sandbox-id'] }).data?.id;
    const token = headers['x-access-token'];
    if (!router || !id || typeof token !== 'string') return;
    // Each route has its own way to refuse a bad token or a missing sandbox.
    const actor = await auth.accessHolder(id, token).catch(() => undefined);
    if (!actor) return;
    await router.toOwner(reply, { actor, id, wakes: true, isFollowUp: true }).catch((error: unknown) => {
      if (codeOf(error) !== 'not_found') throw error;
    });
  });

  api.get('/health', async (request, reply) => {
    const { actor, id } = await identify(deps, request, reply);
    if (isPaused((await entries.get(actor, id)).record)) throw new NotRunning(id);
    return reply.code(204).send();
  });
  const uploads = new RecentUploads();
  transferRoutes(api, deps, uploads);
  processService(new Rpc(api, deps, PROCESS_SERVICE));
  const filesystem = new Rpc(api, deps, FILESYSTEM_SERVICE);
  filesystemService(filesystem);
  watchService(filesystem, entries.sandboxes.node, uploads);
}
