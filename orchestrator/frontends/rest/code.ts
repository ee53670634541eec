import { OPERATORS } from '../../auth/roles.ts';
import { NoSuchContext } from '../../runtime/guest/cells.ts';
import type { CellEvent, SandboxCode } from '../../sandbox/code.ts';
import { type Api, callerLeft, errorBody, stream } from '../http/api.ts';
import { codeBody, contextParams, sandboxParams } from './schemas.ts';

const USER = 'user';
const inGuest = { callers: OPERATORS, onOwner: { wakes: true } };

export function codeRoutes(api: Api, code: SandboxCode): void {
  api.post(
    '/v1/sandboxes/:id/code',
    {
      config: { ...inGuest, summary: 'Run a cell of Python, and follow its output as JSON Lines' },
      schema: { params: sandboxParams, body: codeBody },
    },
    async ({ actor, params, body }, reply) => {
      const cell = { ...body, user: USER, creates: true };
      const events = (left: AbortSignal): AsyncIterable<CellEvent> => code.run(actor, params.id, cell, left);
      const failure = await stream(reply, { 'content-type': 'application/x-ndjson' }, events, encode);
      reply.raw.end(failure && `${JSON.stringify(errorBody(failure))}\n`);
    },
  );

  api.delete(
    '/v1/sandboxes/:id/code/:context',
    { config: { ...inGuest, summary: 'End a context, with its variables' }, schema: { params: contextParams } },
    async ({ actor, params: { id, context } }, reply) => {
      const named = { context, user: USER, creates: false };
      await code.change(actor, id, 'close', named, callerLeft(reply)).catch((error: unknown) => {
        // A context is made at first use, so one that was never used is as good as ended.
        if (!(error instanceof NoSuchContext)) throw error;
      });
      return reply.code(204).send();
    },
  );
}

/** Progress has no line. It only sends the reply's head, for which a client would otherwise wait as long as a silent cell. */
function encode(event: CellEvent): string {
  return event.type === 'accepted' || event.type === 'start' ? '' : `${JSON.stringify(event)}\n`;
}
