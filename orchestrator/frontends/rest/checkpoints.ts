import { z } from 'zod';
import { describeEntry } from '../../../broker/audit/query/entry.ts';
import type { AuditReader } from '../../../broker/audit/query/reader.ts';
import { NOT_FAILED } from '../../../broker/audit/query/result.ts';
import type { AuditService } from '../../../broker/audit/service.ts';
import type { SandboxService } from '../../sandbox/service.ts';
import type { CheckpointRecord } from '../../store/schema.ts';
import type { Api } from '../http/api.ts';
import { OPERATORS, READERS } from '../../auth/roles.ts';
import { digestOfCall } from './idempotency.ts';
import { viewOf } from './sandboxes.ts';
import {
  checkpointBody,
  checkpointParams,
  checkpointView,
  rollbackBody,
  sandboxParams,
  sandboxView,
} from './schemas.ts';

const CHECKPOINTS = '/v1/sandboxes/:id/checkpoints';

const unsavedView = z.object({ sandbox: z.string(), problem: z.string() });
export type Unsaved = z.output<typeof unsavedView>;

const MAX_LISTED_WRITES = 100;

const writeView = z.object({
  time: z.string(),
  requestId: z.string(),
  /** This is the guest's text. */
  request: z.string(),
  status: z.int().nullable(),
  error: z.string().nullable(),
});
const rollbackView = sandboxView.extend({
  /** The first writes since the checkpoint, which no rollback can undo. It is null if the audit log cannot be read. */
  writes: z.array(writeView).nullable(),
  hasMoreWrites: z.boolean(),
});
export type RollbackView = z.output<typeof rollbackView>;

interface AuditDeps {
  auditReader: AuditReader;
  auditService: AuditService;
}

export function checkpointRoutes(api: Api, sandboxes: SandboxService, audit: AuditDeps): void {
  api.post(
    '/v1/snapshots',
    {
      config: { callers: 'host', summary: 'Save every running sandbox of this node, for a backup' },
      schema: { response: { 200: z.object({ unsaved: z.array(unsavedView) }) } },
    },
    async () => ({ unsaved: await sandboxes.node.saveAll() }),
  );

  api.post(
    CHECKPOINTS,
    {
      config: {
        callers: OPERATORS,
        summary: 'Take a checkpoint',
        inConsole: true,
        onOwner: {},
        idempotent: 'one node',
      },
      schema: { params: sandboxParams, body: checkpointBody, response: { 201: checkpointView } },
    },
    async (request, reply) => {
      const { actor, params, body } = request;
      const options = { name: body.name, callDigest: digestOfCall(request) };
      return reply
        .code(201)
        .send(await sandboxes.change(actor, params.id, (sandbox) => sandbox.checkpoint('manual', options)));
    },
  );

  api.get(
    CHECKPOINTS,
    {
      config: { callers: READERS, summary: 'List checkpoints', inConsole: true },
      schema: { params: sandboxParams, response: { 200: z.object({ checkpoints: z.array(checkpointView) }) } },
    },
    async ({ actor, params }) => ({ checkpoints: await sandboxes.checkpoints(actor, params.id) }),
  );

  api.delete(
    `${CHECKPOINTS}/:checkpoint`,
    {
      config: { callers: OPERATORS, summary: 'Remove a checkpoint', onOwner: {} },
      schema: { params: checkpointParams },
    },
    async ({ actor, params }, reply) => {
      await sandboxes.change(actor, params.id, (sandbox) => sandbox.removeCheckpoint(params.checkpoint));
      return reply.code(204).send();
    },
  );

  api.post(
    '/v1/sandboxes/:id/rollback',
    {
      config: {
        callers: OPERATORS,
        summary: 'Go back to a checkpoint',
        inConsole: true,
        onOwner: {},
        idempotent: 'one node',
      },
      schema: { params: sandboxParams, body: rollbackBody, response: { 200: rollbackView } },
    },
    async ({ actor, params: { id }, body }) => {
      const [checkpoint, info] = await sandboxes.change(
        actor,
        id,
        async (sandbox) => [await sandbox.rollBack(body.checkpoint, body), await sandboxes.get(actor, id)] as const,
      );
      // The rollback is done, so it must not be reported as failed.
      const listed = await writesSince(audit, checkpoint).catch(() => ({ writes: null, hasMoreWrites: false }));
      return { ...viewOf(info), ...listed };
    },
  );
}

async function writesSince(
  { auditReader, auditService }: AuditDeps,
  { tenant, sandbox, createdAt }: CheckpointRecord,
): Promise<Pick<RollbackView, 'writes' | 'hasMoreWrites'>> {
  await auditService.chains.gather();
  const since = Date.parse(createdAt);
  const filter = { tenant, sandbox, writes: true, verdict: 'allow', results: NOT_FAILED, since } as const;
  const { entries, next } = await auditReader.ask('page', {
    filter,
    order: 'oldest',
    limit: MAX_LISTED_WRITES,
    before: undefined,
  });
  const writes = entries.map((entry) => {
    const { time, requestId, status = null, error = null } = entry;
    return { time, requestId, request: describeEntry(entry), status, error };
  });
  return { writes, hasMoreWrites: next !== null };
}
