// The shapes that the API takes and returns. Every input is bounded here.
import { constants } from 'node:os';
import { z } from 'zod';
import { SANDBOX_RANGES } from '../../../core/config.ts';
import { SUBJECT, SUBJECT_RULE } from '../../../core/subject.ts';
import { TENANT_NAME, TENANT_NAME_RULE, YEAR_SECONDS } from '../../../core/tenant.ts';
import { STATES } from '../../store/states.ts';
import { SANDBOX_NAME, SANDBOX_NAME_RULE } from '../../../core/sandbox-names.ts';
import { type CellOutput, CONTEXT_NAME } from '../../runtime/guest/cells.ts';
import { MAX_ENVIRONMENT_BYTES } from '../../runtime/guest/environment.ts';
import { type CellEnd, DEFAULT_CONTEXT } from '../../sandbox/code.ts';
import { repositoryState } from '../../sandbox/repository-state.ts';
import { BUILT_IN_TEMPLATES } from '../../../guest-image/roots.ts';
import { argument, noNul, variables, within } from '../http/schemas.ts';

const WEEK_SECONDS = 7 * 24 * 3600;

const id = z.string().regex(/^[a-z0-9-]{1,64}$/, 'An id has up to 64 lower-case letters, digits and hyphens');
export const flag = z.stringbool();

/** A route whose `id` has this schema takes a name or a prefix too, and its handler gets the id. */
export const sandboxReference = z.string().regex(/^[A-Za-z\d][\w.-]{0,63}$/, "Give a sandbox's id or name");

export const idParams = z.object({ id });
export const sandboxParams = z.object({ id: sandboxReference });
export const processParams = sandboxParams.extend({ process: id });

const sandboxName = z.string().regex(SANDBOX_NAME, SANDBOX_NAME_RULE);
const printableText = z.string().regex(/^\P{Cc}{0,256}$/u, 'Use up to 256 characters, and no control character');
export const labelKey = z
  .string()
  .regex(/^[A-Za-z\d][\w./-]{0,127}$/, 'A key has up to 128 letters, digits, dots, slashes, hyphens and underscores');
export const subject = z.string().regex(SUBJECT, SUBJECT_RULE);

/** In a query, each label is a `label=KEY=VALUE`. */
export const labelQuery = z
  .union([z.string(), z.array(z.string()).max(32)])
  .transform((given) => [given].flat().map((pair) => /^([^=]*)=(.*)$/s.exec(pair)?.slice(1) ?? [pair]))
  .pipe(z.array(z.tuple([labelKey, printableText], 'Write a label as KEY=VALUE')))
  .refine((pairs) => new Map(pairs).size === pairs.length, 'Give each key once')
  .transform((pairs) => Object.fromEntries(pairs));

export const policyBody = z.strictObject({ text: z.string(), file: z.string().max(4096).default('policy') });

const { cpus, memoryMiB, diskMiB, maxProcesses } = SANDBOX_RANGES;
export const seconds = z.int().min(1).max(YEAR_SECONDS);

const templateName = z
  .string()
  .regex(/^[a-z\d][a-z\d._-]{0,63}$/, 'A name has up to 64 lower-case letters, digits, dots, hyphens and underscores');

export const createBody = z
  .strictObject({
    name: sandboxName,
    labels: z.record(labelKey, printableText),
    env: variables.refine(
      (all) => Buffer.byteLength(JSON.stringify(all)) <= MAX_ENVIRONMENT_BYTES,
      `The variables exceed ${MAX_ENVIRONMENT_BYTES} bytes`,
    ),
    subject,
    policy: z.union([z.string().max(256), policyBody]),
    narrow: policyBody,
    template: templateName,
    from: id,
    fromDisk: z.boolean(),
    cpus: within(cpus),
    memoryMiB: within(memoryMiB),
    diskMiB: within(diskMiB),
    maxProcesses: within(maxProcesses),
    idleSeconds: seconds,
    lifetimeSeconds: seconds,
    checkpointSeconds: seconds,
    keepCheckpoints: within([1, 100]),
  })
  .partial();
export type CreateRequest = z.input<typeof createBody>;

export const reason = z.string().trim().min(1).max(1000);
export const grantBody = z.strictObject({
  rule: z.record(z.string(), z.unknown()),
  seconds: within([1, 30 * 86_400]),
  reason,
});
export const revokeBody = z.strictObject({ reason });
export const answerBody = z.strictObject({ note: reason.optional() });

export const listQuery = z.strictObject({
  limit: z.coerce.number().int().min(1).max(1000).optional(),
  after: z.string().max(128).default(''),
  label: labelQuery.optional(),
  state: z.enum(STATES).optional(),
  subject: subject.optional(),
  allTenants: flag.optional(),
});

export const pageQuery = z.object({
  limit: z.coerce.number().int().min(1).max(1000).optional(),
  after: z
    .string()
    .max(1024)
    .regex(/^\P{Cc}*$/u, 'Give the `next` of the page before')
    .optional(),
});

export const extendBody = z.strictObject({ lifetimeSeconds: seconds });

export const removeQuery = z.object({ force: flag.default(false) });
export const resumeBody = z.strictObject({ fromDisk: z.boolean().optional() });
export const branchBody = z
  .strictObject({
    count: within([1, 100]).default(1),
    names: z.array(sandboxName).optional(),
    paused: z.boolean().optional(),
    holdWrites: z.boolean().optional(),
  })
  .refine(
    ({ count, names }) => !names || (names.length === count && new Set(names).size === count),
    'Give each branch a name of its own',
  );

export const sandboxView = z.object({
  id: z.string(),
  name: z.string().nullable(),
  labels: z.record(z.string(), z.string()),
  subject: z.string().nullable(),
  taints: z.array(z.string()),
  holdsWrites: z.boolean(),
  repository: repositoryState.omit({ version: true }).nullable(),
  state: z.enum(STATES),
  policy: z.string(),
  template: z.string().optional(),
  createdAt: z.string(),
  createdBy: z.string(),
  tenant: z.string(),
  owner: z.string(),
  /** A caller last ran a command, moved a file or used a port at this time. */
  lastUsedAt: z.string().nullable(),
  parent: z.string().nullable(),
  /** These ids end with the parent's, and include those of removed sandboxes. */
  ancestors: z.array(z.string()),
  /** Gives the reason, while the sandbox is cut off. */
  revoked: z.string().nullable(),
  notice: z.string().nullable(),
  machine: z.string().nullable(),
  snapshot: z.string().nullable(),
  /** Whether there is such a snapshot, and in a fleet whether the bucket has it. */
  durable: z.boolean(),
  /** This is null outside a fleet. */
  node: z.string().nullable(),
  vmm: z.string(),
  isolation: z.enum(['hardware', 'software', 'emulation']),
  cpus: z.int().optional(),
  memoryMiB: z.int().optional(),
  diskMiB: z.int().optional(),
  maxProcesses: z.int(),
  idleSeconds: z.int().nullable(),
  expiresAt: z.string().nullable(),
  checkpointSeconds: z.int().nullable(),
  keepCheckpoints: z.int(),
});
export type SandboxView = z.output<typeof sandboxView>;

const checkpointName = z
  .string()
  .regex(/^\w[\w.-]{0,63}$/, 'A name has up to 64 letters, digits, dots, hyphens and underscores');
export const checkpointParams = sandboxParams.extend({ checkpoint: checkpointName });
export const checkpointBody = z.strictObject({
  name: checkpointName.refine((name) => !name.startsWith('cp-'), 'Only ids start with cp-').optional(),
});
export const rollbackBody = resumeBody.extend({ checkpoint: checkpointName });

export const checkpointView = z.object({
  id: z.string(),
  sandbox: z.string(),
  name: z.string().nullable(),
  kind: z.enum(['manual', 'rolling', 'rescue']),
  snapshot: z.string(),
  createdAt: z.string(),
});
export type CheckpointView = z.output<typeof checkpointView>;

const user = noNul(64).default('user');
export const placeQuery = z.strictObject({ path: noNul(4096), user });
export const watchQuery = placeQuery.extend({ recursive: flag.default(false) });
export const uploadQuery = placeQuery.extend({ name: noNul(255).default('.') });

export const portParams = sandboxParams.extend({ port: z.coerce.number().int().min(1).max(65_535) });
export const portBody = z.strictObject({
  listen: z.strictObject({ host: noNul(253).min(1), port: within([0, 65_535]) }).optional(),
  protocol: z.enum(['http', 'tcp']).default('http'),
});

export const terminalSize = z.strictObject({ rows: within([1, 10_000]), columns: within([1, 10_000]) });

const command = {
  command: z.array(argument).min(1).max(10_000),
  user,
  cwd: noNul(4096).optional(),
  env: variables.default({}),
};

export const execBody = z.strictObject({
  ...command,
  stdin: z.string().optional(),
  timeoutSeconds: z.number().positive().max(WEEK_SECONDS).default(3600),
});
export const execResult = z.object({
  exitCode: z.int(),
  outOfMemory: z.literal(true).optional(),
  stdout: z.string(),
  stderr: z.string(),
  truncated: z.boolean(),
});

const contextName = z
  .string()
  .regex(CONTEXT_NAME, 'A name has up to 64 letters, digits, dots, hyphens and underscores');
export const contextParams = sandboxParams.extend({ context: contextName });
export const codeBody = z.strictObject({
  code: z.string(),
  context: contextName.default(DEFAULT_CONTEXT),
  env: variables.default({}),
  timeoutSeconds: execBody.shape.timeoutSeconds,
});
export type CodeLine = CellOutput | CellEnd;

export const startBody = z.strictObject({
  ...command,
  stdin: z.boolean().default(false),
  background: z.boolean().default(false),
  pty: terminalSize.optional(),
});
export type StartRequest = z.input<typeof startBody>;

const step = z.strictObject(command);
export const templateParams = z.object({ name: templateName });
export const buildBody = createBody.pick({ policy: true, cpus: true, memoryMiB: true, diskMiB: true }).extend({
  name: templateName,
  template: z.enum(BUILT_IN_TEMPLATES).optional(),
  image: noNul(4096).min(1).optional(),
  authFile: noNul(4096).startsWith('/').optional(),
  unpackMiB: within([16, 262_144]).default(16_384),
  env: command.env,
  setup: z.array(step).max(100).default([]),
  start: step.optional(),
  ready: step.optional(),
  timeoutSeconds: within([1, 86_400]).default(3600),
});
export type BuildRequest = z.input<typeof buildBody>;

export const dockerfileRecipe = buildBody.extend({
  dockerfile: z.strictObject({
    // The reader of Dockerfiles has the limit of their size.
    text: z.string(),
    file: noNul(4096).default('Dockerfile'),
    buildArgs: variables.refine((all) => Object.keys(all).length <= 1000, 'Give at most 1000').default({}),
    target: noNul(256).optional(),
  }),
});
export type DockerfileRequest = z.input<typeof dockerfileRecipe>;

export const templateView = z.object({
  name: z.string(),
  image: z.string().nullable(),
  imageDigest: z.string().nullable(),
  createdAt: z.string(),
  createdBy: z.string(),
  cpus: z.int().optional(),
  memoryMiB: z.int().optional(),
  diskMiB: z.int().optional(),
  shared: z.boolean(),
  /** This says why no sandbox can start from the template. */
  problem: z.string().nullable(),
});
export type TemplateView = z.output<typeof templateView>;

/** A line of a build's stream. */
export type BuildLine = { type: 'step' | 'output'; text: string } | { type: 'built'; template: TemplateView };

export const startResult = z.object({ id: z.string(), pid: z.int(), notice: z.string().optional() });
export type StartResult = z.output<typeof startResult>;

export const outputQuery = z.strictObject({ offset: z.coerce.number().int().nonnegative().default(0) });
export const inputQuery = z.strictObject({ close: flag.default(true) });
export const signalBody = z.strictObject({ signal: z.enum(Object.keys(constants.signals) as NodeJS.Signals[]) });

export const errorSchema = z.object({ error: z.string(), message: z.string(), fix: z.string() });
export type ErrorBody = z.output<typeof errorSchema>;

/** A line of a process's output stream. `data` is base64. */
export type OutputLine =
  | { type: 'stdout' | 'stderr'; offset: number; data: string }
  | { type: 'gap'; offset: number; bytes: number }
  | { type: 'exit'; exitCode: number; outOfMemory?: true };

export const tenantName = z.string().regex(TENANT_NAME, TENANT_NAME_RULE);
export const tenantQuery = z.strictObject({ tenant: tenantName.optional() });

/** This part of a listing's reply says what the listing leaves out. */
export const partialListing = z.object({ otherTenants: z.record(z.string(), z.int()).optional() });
