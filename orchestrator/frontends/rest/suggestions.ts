// From a refusal in the audit log to the rule that would allow it.
import { z } from 'zod';
import type { AdminService } from '../../../broker/admin/service.ts';
import { EVERY_TENANT } from '../../../broker/audit/query/filter.ts';
import type { AuditReader } from '../../../broker/audit/query/reader.ts';
import type { AuditService } from '../../../broker/audit/service.ts';
import { spansTenants } from '../../../core/actor.ts';
import { AUDITORS } from '../../auth/roles.ts';
import type { Api } from '../http/api.ts';

interface Deps {
  admin: AdminService;
  auditReader: AuditReader;
  auditService: AuditService;
}

export function suggestionRoutes(api: Api, { admin, auditReader, auditService }: Deps): void {
  api.get(
    '/v1/audit/entries/:id/suggestion',
    {
      config: { callers: AUDITORS, summary: 'Suggest the narrowest rule for a refused request', inConsole: true },
      schema: { params: z.object({ id: z.string().min(1).max(256) }) },
    },
    async ({ actor, params: { id } }) => {
      await auditService.chains.gather();
      const tenant = spansTenants(actor) ? EVERY_TENANT : actor.tenant;
      return admin.suggestRule(actor, await auditReader.ask('find', { tenant, id }));
    },
  );
}
