// What E2B's routes for templates take. There is no cache of layers, so the fields that bypass one are dropped.
import { z } from 'zod';
import { SANDBOX_RANGES } from '../../../../core/config.ts';
import { argument, noNul, within } from '../../http/schemas.ts';
import { or } from '../schemas.ts';
import { DEFAULT_TAG, MAX_TAGS, parseReference } from './reference.ts';

export const MAX_STEPS = 500;

const NAME_RULE = 'A name or a tag has up to 100 letters, digits and . - _, and a name may have slashes';
/** Fastify routes no longer part of a path than 100 characters. */
const name = z.string().regex(/^\w[\w./-]{0,99}$/, NAME_RULE);
const tag = z.string().regex(/^\w[\w.-]{0,99}$/, NAME_RULE);
const tags = z.array(tag).max(MAX_TAGS);

const reference = z
  .string()
  .transform(parseReference)
  .pipe(z.object({ name, tag: tag.optional() }));

export const newBuild = z
  .object({
    name: or(reference, undefined),
    /** Older SDKs give the name in this field. */
    alias: or(reference, undefined),
    tags: or(tags, [] as string[]),
    cpuCount: or(within(SANDBOX_RANGES.cpus), undefined),
    memoryMB: or(within(SANDBOX_RANGES.memoryMiB), undefined),
    minFreeDiskMb: or(within([0, SANDBOX_RANGES.diskMiB[1]]), undefined),
  })
  .transform(({ name, alias, tags, ...size }, context) => {
    const given = name ?? alias;
    if (!given) return (context.addIssue({ code: 'custom', message: 'A build needs a name' }), z.NEVER);
    const all = [...new Set([given.tag ?? [], tags].flat())];
    return { name: given.name, tags: all.length > 0 ? all : [DEFAULT_TAG], ...size };
  });
export type NewBuild = z.output<typeof newBuild>;

export const policyHeader = z.looseObject({ 'outkey-policy': z.string().max(128).optional() });

const filesHash = z.string().regex(/^[\da-f]{64}$/, 'A hash has 64 hexadecimal digits');
const command = or(argument, undefined);
const step = z.object({
  type: noNul(32),
  args: or(z.array(argument).max(2000), [] as string[]),
  filesHash: or(filesHash, undefined),
});
export type Step = z.output<typeof step>;

const login = z.object({
  type: z.literal('registry', "Outkey does not support logins of AWS or GCP. Give the registry's user and a token"),
  username: noNul(1024),
  password: noNul(64 * 1024),
});

export const recipeBody = z.object({
  fromImage: or(noNul(600), undefined),
  fromTemplate: or(noNul(256), undefined),
  fromImageRegistry: or(login, undefined),
  steps: or(z.array(step).max(MAX_STEPS), [] as Step[]),
  startCmd: command,
  readyCmd: command,
});
export type E2bRecipe = z.output<typeof recipeBody>;

export const buildParams = z.object({ id: z.string(), build: z.string() });
export const filesParams = z.object({ id: z.string(), hash: filesHash });
export const uploadQuery = z.object({ token: z.string().max(256).default('') });
export const statusQuery = z.object({
  logsOffset: z.coerce.number().int().min(0).default(0),
  limit: z.coerce.number().int().min(0).max(100).default(100),
});
export const assignBody = z.object({ target: reference, tags: tags.min(1) });
export const untagBody = z.object({ name, tags: tags.min(1) });
