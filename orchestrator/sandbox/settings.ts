// What a caller may choose for a new sandbox, and the record that comes of it.
import { type Actor, holderOf } from '../../core/actor.ts';
import type { Resources } from '../runtime/runtime.ts';
import type { SandboxRecord, Settings } from '../store/schema.ts';
import { type PolicyText, withNarrowing } from './policies.ts';
import { OutkeyError } from '../../core/errors.ts';

const SETTINGS = [
  'policyName',
  'policyText',
  'narrowing',
  'template',
  'maxProcesses',
  'idleSeconds',
  'expiresAt',
  'checkpointSeconds',
  'keepCheckpoints',
  'labels',
  'subject',
  'repository',
  'taints',
  'holdsWrites',
] as const;

const MAX_LABELS = 32;

export interface CreateOptions extends Partial<Resources> {
  name?: string;
  /** These are added to those of a checkpoint's sandbox. */
  labels?: Record<string, string>;
  /** Every command finds these variables. They are kept only in the guest. */
  env?: Record<string, string>;
  subject?: string;
  /** The name of an applied policy, or a policy's text. Without one, every request is refused. */
  policy?: string | PolicyText;
  /** Permanently restricts the policy. */
  narrow?: PolicyText;
  /** The name of a built template, which gives the size. Without one, or with `base`, it is the built-in image. */
  template?: string;
  /** A checkpoint's id. Its sandbox gives the size, and the settings that are not given here. */
  from?: string;
  /** Boots a built template's files, without its memory and processes. */
  fromDisk?: boolean;
  maxProcesses?: number;
  idleSeconds?: number;
  lifetimeSeconds?: number;
  checkpointSeconds?: number;
  keepCheckpoints?: number;
  /** An ephemeral sandbox is removed if its VMM or the daemon dies. */
  ephemeral?: boolean;
  /** Its maker ends it, as a build or an E2B timeout does. So only the operator's limits apply, and no default. */
  hasOwnEnd?: boolean | undefined;
  /** With `from`, leaves the new sandbox paused, so that it gets no machine. */
  paused?: boolean;
  /** The service takes this from the call's context. */
  callDigest?: string | undefined;
}

export function resourcesOf(given: Partial<Resources>, defaults: Resources): Resources {
  const { cpus = defaults.cpus, memoryMiB = defaults.memoryMiB, diskMiB = defaults.diskMiB } = given;
  return { cpus, memoryMiB, diskMiB };
}

export function settingsOf(record: SandboxRecord): Settings {
  return Object.fromEntries(SETTINGS.map((name) => [name, record[name]])) as Pick<
    SandboxRecord,
    (typeof SETTINGS)[number]
  >;
}

export function withOptions(settings: Settings, options: CreateOptions): Settings {
  const { lifetimeSeconds } = options;
  return {
    ...settings,
    labels: withLabels(settings.labels, options.labels),
    narrowing: withNarrowing(settings.narrowing, options.narrow),
    maxProcesses: options.maxProcesses ?? settings.maxProcesses,
    idleSeconds: options.idleSeconds ?? settings.idleSeconds,
    expiresAt: lifetimeSeconds ? new Date(Date.now() + lifetimeSeconds * 1000).toISOString() : settings.expiresAt,
    checkpointSeconds: options.checkpointSeconds ?? settings.checkpointSeconds,
    keepCheckpoints: options.keepCheckpoints ?? settings.keepCheckpoints,
  };
}

function withLabels(stored: string, added: CreateOptions['labels']): string {
  const labels = { ...(JSON.parse(stored) as object), ...added };
  if (Object.keys(labels).length <= MAX_LABELS) return JSON.stringify(labels);
  throw new OutkeyError('too_large', `A sandbox can have ${MAX_LABELS} labels.`, 'Give fewer.');
}

export function newRecord(
  node: string,
  actor: Actor,
  id: string,
  given: Settings & Partial<SandboxRecord>,
): SandboxRecord {
  const origin = { tenant: actor.tenant, node, createdAt: new Date().toISOString(), createdBy: actor.name };
  return {
    id,
    name: null,
    ...origin,
    owner: holderOf(actor.name),
    usedAt: null,
    state: 'creating',
    epoch: 0,
    ephemeral: 0,
    parent: null,
    ancestors: '[]',
    machine: null,
    snapshot: null,
    uploaded: null,
    notice: null,
    callDigest: null,
    ...given,
  };
}
