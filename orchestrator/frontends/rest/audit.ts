import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { exportTenant } from '../../../broker/audit/export/tenant-export.ts';
import { KINDS } from '../../../broker/audit/query/entry.ts';
import { type AuditFilter, CURSOR, EVERY_TENANT } from '../../../broker/audit/query/filter.ts';
import type { AuditReader } from '../../../broker/audit/query/reader.ts';
import { RESULTS } from '../../../broker/audit/query/result.ts';
import type { AuditService } from '../../../broker/audit/service.ts';
import { pemOf } from '../../../broker/audit/sign/signed-head.ts';
import { type Actor, spansTenants } from '../../../core/actor.ts';
import { OutkeyError } from '../../../core/errors.ts';
import { type Api, callerLeft, streamBytes } from '../http/api.ts';
import { AUDITORS } from '../../auth/roles.ts';
import { labelQuery, subject } from './schemas.ts';

/** Each export has a process that reads the whole log. */
const MAX_EXPORTS = 4;
/** A caller that stops reading must not keep its place for ever. */
const EXPORT_DEADLINE_MS = 3_600_000;

const text = z.string().min(1).max(256);
const list = text.transform((items) => items.split(','));
const time = z.iso.datetime({ offset: true }).transform(Date.parse);

const filterQuery = z
  .strictObject({
    sandbox: text,
    descendants: z.stringbool(),
    label: labelQuery,
    subject,
    owner: text,
    secret: text,
    shared: z.stringbool(),
    host: text,
    verdict: z.enum(['allow', 'deny']),
    results: list.pipe(z.array(z.enum(RESULTS))),
    writes: z.stringbool(),
    findings: z.stringbool(),
    unseen: z.stringbool(),
    quiet: z.stringbool(),
    since: time,
    until: time,
    kinds: list.pipe(z.array(z.enum(KINDS))),
  })
  .partial();

const periodQuery = filterQuery.pick({ since: true, until: true });

const pageQuery = filterQuery.extend({
  order: z.enum(['newest', 'oldest']).default('newest'),
  limit: z.coerce.number().int().min(1).max(1000).default(100),
  before: z.string().regex(CURSOR, 'Give the "next" of an earlier page').optional(),
});

export function auditRoutes(api: Api, audit: AuditReader, { chains }: AuditService): void {
  const reading = { callers: AUDITORS, inConsole: true };
  const ask: typeof audit.ask = (...question) => chains.gather().then(() => audit.ask(...question));
  const exporting = new Set<string>();

  api.get(
    '/v1/audit',
    { config: { ...reading, summary: 'List audit entries, newest first' }, schema: { querystring: pageQuery } },
    ({ actor, query: { order, limit, before, ...filter } }) =>
      ask('page', { filter: filterOf(actor, filter), order, limit, before }),
  );
  api.get(
    '/v1/audit/entries/:id',
    { config: { ...reading, summary: 'Show an audit entry' }, schema: { params: z.object({ id: text }) } },
    ({ actor, params }) => ask('find', { tenant: visibleTo(actor), id: params.id }),
  );
  api.get(
    '/v1/audit/summary',
    { config: { ...reading, summary: 'Count audit entries' }, schema: { querystring: filterQuery } },
    ({ actor, query }) => ask('summary', filterOf(actor, query)),
  );
  api.get(
    '/v1/audit/export',
    {
      config: { callers: AUDITORS, summary: "Export a tenant's audit entries, signed" },
      schema: { querystring: periodQuery },
    },
    ({ actor: { tenant }, query }, reply) => {
      admitExport(exporting, tenant, reply);
      return streamBytes(reply, async function* (signal) {
        for await (const part of exportTenant(chains, tenant, query, signal)) yield Buffer.from(part);
      });
    },
  );
  api.get(
    '/v1/audit/key',
    {
      config: { callers: AUDITORS, summary: 'Show the public key that verifies audit exports' },
      schema: { response: { 200: z.object({ publicKey: z.string() }) } },
    },
    async () => ({ publicKey: pemOf((await chains.keys()).publicKey) }),
  );
  const verifying = {
    callers: 'host',
    summary: "Verify the whole log, which is every tenant's",
    inConsole: true,
  } as const;
  api.get('/v1/audit/verify', { config: verifying }, async () => {
    const publicKey = pemOf((await chains.keys()).publicKey);
    return audit.ask('verify', { ...(await chains.list()), publicKey });
  });
}

/** Keeps the tenant in `exporting` until the reply is over. */
function admitExport(exporting: Set<string>, tenant: string, reply: FastifyReply): void {
  const fix = 'Try again when one has finished.';
  if (exporting.has(tenant))
    throw new OutkeyError('conflict', 'A tenant may have one export under way, and this one has.', fix);
  if (exporting.size >= MAX_EXPORTS)
    throw new OutkeyError('at_capacity', `The daemon makes ${MAX_EXPORTS} exports at a time, and is doing so.`, fix);
  const over = callerLeft(reply);
  if (over.aborted) return;
  exporting.add(tenant);
  const deadline = setTimeout(() => reply.raw.destroy(), EXPORT_DEADLINE_MS).unref();
  over.addEventListener('abort', () => {
    clearTimeout(deadline);
    exporting.delete(tenant);
  });
}

function filterOf(actor: Actor, { label, quiet, ...filter }: z.output<typeof filterQuery>): AuditFilter {
  return { ...filter, labels: label, hidesQuiet: !quiet, tenant: visibleTo(actor) };
}

function visibleTo(actor: Actor): AuditFilter['tenant'] {
  return spansTenants(actor) ? EVERY_TENANT : actor.tenant;
}
