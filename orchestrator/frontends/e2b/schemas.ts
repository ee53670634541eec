// What E2B's REST routes take. Fields that are not named here change nothing on Outkey, and are dropped.
import { z } from 'zod';
import { SANDBOX_RANGES } from '../../../core/config.ts';
import { YEAR_SECONDS } from '../../../core/tenant.ts';
import { noNul, variables, within } from '../http/schemas.ts';
import { networkSchema } from './network.ts';

const DEFAULT_TIMEOUT_SECONDS = 300;
const MAX_METADATA_BYTES = 32 * 1024;

/** The SDKs send null for what was not given. */
export function or<Schema extends z.ZodType, Fallback extends z.output<Schema> | undefined>(
  schema: Schema,
  fallback: Fallback,
): z.ZodType<NonNullable<z.output<Schema>> | Fallback> {
  return schema.nullish().transform((value) => value ?? fallback);
}

function refused(what: string, fix: string): z.ZodType {
  const isEmpty = (value: unknown): boolean => typeof value !== 'number' && Object.keys(value ?? {}).length === 0;
  return z.unknown().refine(isEmpty, `Outkey does not support ${what}. ${fix}`).optional();
}

const seconds = z.int().min(0).max(YEAR_SECONDS);
const timeout = or(seconds, DEFAULT_TIMEOUT_SECONDS);
const metadata = z
  .record(z.string(), z.string())
  .refine(
    (all) => Buffer.byteLength(JSON.stringify(all)) <= MAX_METADATA_BYTES,
    `It holds at most ${MAX_METADATA_BYTES} bytes`,
  );

/** E2B's names have tags. This removes the default tag. */
export function withoutTag(name: string): string {
  return name.replace(/:default$/, '');
}

export const params = z.object({ id: z.string() });

/** Only a create takes these. */
const trafficOptions = {
  allowPublicTraffic: or(z.boolean(), undefined),
  maskRequestHost: or(
    z
      .string()
      .max(260)
      .regex(/^([\w.:[\]-]|\$\{PORT\})*$/, 'It must be a host with an optional port, such as localhost:${PORT}'),
    undefined,
  ),
  httpsPorts: or(z.array(within([1, 65_535])).max(128), undefined),
  exposeLocalhostPorts: z
    .literal(true, "Outkey reaches every port through the guest's loopback, so it cannot hide those. Leave that out")
    .nullish(),
};

export const newSandbox = z.object({
  templateID: or(noNul(256), 'base'),
  timeout,
  metadata: or(metadata, {} as Record<string, string>),
  envVars: or(
    variables.refine((all) => Buffer.byteLength(JSON.stringify(all)) <= 2 ** 19, 'They hold at most 512 KiB'),
    {},
  ),
  cpuCount: or(within(SANDBOX_RANGES.cpus), undefined),
  memoryMB: or(within(SANDBOX_RANGES.memoryMiB), undefined),
  network: networkSchema.extend(trafficOptions).nullish(),
  allow_internet_access: z.boolean().nullish(),
  autoPause: or(z.boolean(), false),
  autoPauseMemory: or(z.boolean(), true),
  autoResume: or(z.object({ enabled: z.boolean() }), { enabled: false }),
  volumeMounts: refused('volumes', 'Keep files in a snapshot'),
  iam: refused('workload identities', 'Give the policy a credential'),
  pausedRetentionSeconds: refused('a limit on a pause', 'Kill the sandbox when it is no longer needed'),
});
export type NewSandbox = z.output<typeof newSandbox>;

const resized = refused('a change of size', 'Create another sandbox');
const withMemory = z
  .literal(true, 'Outkey does not support a snapshot or fork without memory. Leave that out')
  .nullish();

export const timeoutBody = z.object({ timeout: seconds });
export const pauseBody = z.object({ memory: or(z.boolean(), true) });
export const connectBody = pauseBody.extend({ timeout, cpuCount: resized, memoryMB: resized });
export const forkBody = z.object({ timeout, memory: withMemory, count: or(within([1, 100]), 1) });
export const snapshotBody = z.object({
  memory: withMemory,
  name: z
    .string()
    .regex(/^\w[\w./:-]{0,99}$/, 'A name has up to 100 letters, digits and . / : - _')
    .transform(withoutTag)
    .nullish(),
});

const page = z.object({
  limit: z.coerce.number().int().min(1).max(1000).default(100),
  nextToken: z.string().max(128).optional(),
  order: z.enum(['asc', 'desc']).default('desc'),
});
export type Page = z.output<typeof page>;

export const listQuery = page.extend({
  metadata: z.string().default(''),
  state: z
    .union([z.string(), z.array(z.string())])
    .transform((given) => [given].flat().flatMap((each) => each.split(',')))
    .pipe(z.array(z.enum(['running', 'paused'])))
    .optional(),
  startedAfter: z.coerce.date().optional(),
  template: z.string().optional(),
});
export type ListQuery = z.output<typeof listQuery>;

export const snapshotsQuery = page.extend({
  sandboxID: z.string().optional(),
  name: z.string().transform(withoutTag).optional(),
});
export const metricsQuery = z.object({ start: z.coerce.number().default(0), end: z.coerce.number().default(Infinity) });
