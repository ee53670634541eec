import { Gauge, Registry } from 'prom-client';
import { z } from 'zod';
import { DAY_MS } from '../../../core/units.ts';
import { AUDITORS } from '../../auth/roles.ts';
import type { Dimension, UsageReports, UsageRow } from '../../teams/usage.ts';
import type { Api } from '../http/api.ts';
import { labelKey } from './schemas.ts';

const DEFAULT_DAYS = 30;

const GAUGES = {
  sandboxSeconds: ['sandbox_seconds', 'How long sandboxes ran in the period.'],
  cpuSeconds: ['cpu_seconds', "The host's CPU time that they had in the period."],
  storedBytes: ['stored_bytes', 'The size of snapshots and templates now.'],
  requests: ['requests', 'Brokered requests in the period.'],
} as const;

const querystring = z.strictObject({
  by: z
    .string()
    .refine(isDimension, 'Give tenant, token, policy, subject or label:KEY')
    .transform((by) => by as Dimension)
    .default('tenant'),
  since: z.iso
    .datetime({ offset: true })
    .transform(Date.parse)
    .default(() => Date.now() - DEFAULT_DAYS * DAY_MS),
});

export function usageRoutes(api: Api, usage: UsageReports): void {
  api.get(
    '/v1/usage',
    { config: { callers: AUDITORS, summary: 'Sum what was used' }, schema: { querystring } },
    ({ actor, query }) => usage.report(actor, query),
  );
  api.get(
    '/v1/usage/metrics',
    { config: { callers: AUDITORS, summary: 'Sum what was used, for Prometheus' }, schema: { querystring } },
    async ({ actor, query }, reply) => {
      const registry = metricsOf((await usage.report(actor, query)).usage, query.by);
      return reply.type(registry.contentType).send(await registry.metrics());
    },
  );
}

function isDimension(by: string): boolean {
  return /^(tenant|token|policy|subject)$/.test(by) || labelKey.safeParse(/^label:(.*)/s.exec(by)?.[1]).success;
}

function metricsOf(rows: readonly UsageRow[], by: Dimension): Registry {
  const registry = new Registry();
  const label = by.replace(/\W/g, '_');
  const labelNames = [...new Set(['tenant', label])];
  for (const [figure, [name, help]] of Object.entries(GAUGES)) {
    const gauge = new Gauge({ name: `outkey_usage_${name}`, help, labelNames, registers: [registry] });
    // No value and an empty one are the same to Prometheus, so they add up.
    for (const row of rows)
      gauge.inc({ tenant: row.tenant, [label]: row[by] ?? '' }, row[figure as keyof typeof GAUGES]);
  }
  return registry;
}
