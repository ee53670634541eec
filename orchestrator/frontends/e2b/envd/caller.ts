// Which sandbox a call to envd is meant for, and who makes it.
import type { FastifyReply, FastifyRequest } from 'fastify';
import type { Actor } from '../../../../core/actor.ts';
import { codeOf } from '../../../../core/errors.ts';
import type { SandboxService } from '../../../sandbox/service.ts';
import { Moved } from '../../../store/states.ts';
import { callerLeft } from '../../http/api.ts';
import type { SignedUrl } from '../auth.ts';
import { answersCalls, type Entries, type Entry } from '../entries.ts';
import { NotRunning } from '../errors.ts';
import type { E2bDeps } from '../routes.ts';

const DEFAULT_USER = 'user';

export interface Caller {
  sandboxes: SandboxService;
  actor: Actor;
  /** This is the sandbox's id. */
  id: string;
  /** This is the account in the guest. */
  user: string;
  left: AbortSignal;
}

export async function identify(
  { entries, auth }: E2bDeps,
  { headers }: FastifyRequest,
  reply: FastifyReply,
  signed?: SignedUrl,
): Promise<Caller> {
  const named = String(headers['e2b-sandbox-id']);
  const { actor, id } = signed
    ? await auth.signerOf(entries, signed)
    : { actor: await auth.accessHolder(named, String(headers['x-access-token'])), id: named };
  const { user: usual = DEFAULT_USER } = await requireAwake(entries, actor, id);
  auth.endWithToken(reply.raw, actor);
  // A signature covers its user, and no header may name another.
  const [, basic = ''] = /^Basic (\S{1,128})$/i.exec((!signed && headers.authorization) || '') ?? [];
  const [user] = Buffer.from(basic, 'base64').toString().split(':', 1);
  return { sandboxes: entries.sandboxes, actor, id, user: user || usual, left: callerLeft(reply) };
}

/** Says whether a call failed because its sandbox has been removed. */
export function isGone({ node }: SandboxService, id: string, failure: unknown): boolean {
  return (node.record(id)?.state ?? 'deleting') === 'deleting' && !(failure instanceof Moved);
}

export async function requireAwake(entries: Entries, actor: Actor, id: string): Promise<Entry> {
  try {
    const { record, entry } = await entries.get(actor, id);
    if (answersCalls(record, entry)) return entry;
  } catch (error) {
    if (codeOf(error) !== 'not_found') throw error;
  }
  throw new NotRunning(id);
}
