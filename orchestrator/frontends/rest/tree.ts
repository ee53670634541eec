// Sandboxes under their ancestors, as `outkey ls --tree` and the console show them.
import { z } from 'zod';
import type { AdminService } from '../../../broker/admin/service.ts';
import { GUIDES } from '../../../core/lineage.ts';
import { READERS } from '../../auth/roles.ts';
import type { SandboxService } from '../../sandbox/service.ts';
import { STATES } from '../../store/states.ts';
import type { Api } from '../http/api.ts';
import { viewOf } from './sandboxes.ts';
import { flag, listQuery, partialListing, sandboxReference, sandboxView } from './schemas.ts';

const treeQuery = listQuery.omit({ after: true }).extend({
  search: z.string().max(256).optional(),
  family: sandboxReference.optional(),
  order: z.enum(['oldest', 'newest']).default('oldest'),
  folded: flag.default(false),
  except: z
    .string()
    .transform((ids) => ids.split(','))
    .pipe(z.array(sandboxReference).max(200))
    .default([]),
  offset: z.coerce.number().int().nonnegative().default(0),
});

const treeRowView = z.object({
  id: z.string(),
  tenant: z.string(),
  guides: z.array(z.enum(GUIDES)),
  branches: z.int(),
  folded: z.boolean(),
  matches: z.boolean(),
  sandbox: sandboxView.nullable(),
  removed: z.boolean(),
});
export type TreeRowView = z.output<typeof treeRowView>;

const treeView = partialListing.extend({
  rows: z.array(treeRowView),
  offset: z.int(),
  totalRows: z.int(),
  total: z.int(),
  counts: z.partialRecord(z.enum(STATES), z.int()),
});
export type TreeView = z.output<typeof treeView>;

export function treeRoutes(api: Api, sandboxes: SandboxService, admin: AdminService): void {
  api.get(
    '/v1/sandbox-tree',
    {
      config: { callers: READERS, summary: 'List sandboxes under their ancestors', inConsole: true },
      schema: { querystring: treeQuery, response: { 200: treeView } },
    },
    async ({ actor, query: { label: labels, ...options } }) => {
      const { rows, ...page } = await sandboxes.tree(actor, { ...options, labels });
      const others = !options.allTenants && !options.family && (await admin.otherTenants(actor, 'sandboxes'));
      const views = rows.map(({ info, isFolded, ...row }) => ({
        ...row,
        folded: isFolded,
        sandbox: info ? viewOf(info) : null,
      }));
      return { rows: views, ...page, ...others };
    },
  );
}
