import { once } from 'node:events';
import type { Authority } from '../../broker/authority.ts';
import type { Actor } from '../../core/actor.ts';
import type { Config } from '../../core/config.ts';
import { messageOf, type OutkeyError } from '../../core/errors.ts';
import type { Scratch } from '../host/scratch.ts';
import type { CheckpointRecord } from '../store/schema.ts';
import { NoSuchSandbox } from '../store/states.ts';
import { SandboxAccess } from './access.ts';
import { SYSTEM } from './audit.ts';
import { untilStored } from './background.ts';
import { branch, type BranchOptions } from './branch.ts';
import { type CheckpointDeps, snapshotNow } from './checkpoint.ts';
import { SandboxCommands } from './commands.ts';
import { create, type CreateDeps } from './create.ts';
import type { Needs } from './deps.ts';
import { SandboxFiles } from './files.ts';
import { GuestSessions } from './guest-session.ts';
import { requireLifetime } from './lifetimes.ts';
import { LockedSandbox } from './locked.ts';
import { type ListOptions, type SandboxInfo, SandboxLookup } from './lookup.ts';
import type { Directory } from './ownership.ts';
import type { RecoveryDeps } from './recovery.ts';
import { lockAndRemove, remove } from './remove.ts';
import type { Sandbox } from './sandbox.ts';
import type {
  CallContext,
  GuestConnection,
  NodeSandboxes,
  PortChange,
  RemoveOptions,
  SandboxService,
  Unsaved,
} from './service.ts';
import type { CreateOptions } from './settings.ts';
import { TemplateBuilds } from './template-build.ts';
import { schedule } from './timers.ts';
import { type TreeOptions, type TreePage, treePage } from './tree.ts';
import { SandboxRepositories } from './repositories.ts';
import { OPERATORS, requireRole } from '../auth/roles.ts';

export type LifecycleDeps = CreateDeps & Needs<'exits' | 'network'>;

interface HostDeps {
  authority: Authority;
  directory: Directory;
  scratch: Scratch;
  upstream: Config['upstream'];
}

/** Acts on the sandboxes that this node owns, and answers for all from the directory. */
export class LocalSandboxes implements SandboxService {
  readonly commands: SandboxCommands;
  readonly files: SandboxFiles;
  readonly repositories: SandboxRepositories;
  readonly access: SandboxAccess;
  readonly templates: TemplateBuilds;
  readonly node: NodeSandboxes;
  readonly #deps: LifecycleDeps;
  readonly #authority: Authority;
  readonly #directory: Directory;
  readonly #lookup: SandboxLookup;
  readonly #sessions: GuestSessions;

  constructor(deps: LifecycleDeps, { authority, directory, scratch, upstream }: HostDeps) {
    this.#deps = deps;
    this.#directory = directory;
    this.#lookup = new SandboxLookup({ ...deps, directory, overrides: authority.overrides });
    this.#sessions = new GuestSessions(deps);
    this.commands = new SandboxCommands(deps, this.#sessions);
    this.files = new SandboxFiles({ ...deps, authority }, this.#sessions);
    this.repositories = new SandboxRepositories(deps, this.commands);
    const { approvals, overrides, subjects, requireUpgraded } = authority;
    this.access = new SandboxAccess(
      { ...deps, directory, approvals, overrides, subjects, requireUpgraded },
      this.#lookup,
    );
    this.templates = new TemplateBuilds({ ...deps, scratch, upstream }, this.commands, this.files);
    this.node = nodeSandboxes(deps, this.#sessions);
    this.#authority = authority;
    deps.registry.on('unregistered', ({ id, record: { tenant }, isRemoved }) => {
      const report = (error: unknown): void => deps.log.warn({ err: error, sandbox: id }, 'its questions stay listed');
      if (isRemoved) approvals.withdraw({ tenant, sandbox: id }, 'Its sandbox was removed.').catch(report);
    });
  }

  async create(actor: Actor, options: CreateOptions, call: CallContext = {}): Promise<SandboxInfo> {
    const [info] = await this.#deliver(
      actor,
      [await this.#create(actor, { ...options, callDigest: call.digest })],
      call,
    );
    return info as SandboxInfo;
  }

  async *run(
    actor: Actor,
    options: CreateOptions,
    { callerLeft }: { callerLeft: AbortSignal },
  ): AsyncGenerator<SandboxInfo, void> {
    const sandbox = await this.#create(actor, { ...options, ephemeral: true });
    try {
      yield await this.#lookup.describe(sandbox);
      if (!callerLeft.aborted) await once(callerLeft, 'abort');
    } finally {
      await untilStored(this.#deps, sandbox, () => remove(this.#deps, sandbox, actor));
    }
  }

  async branch(actor: Actor, id: string, options: BranchOptions, call: CallContext = {}): Promise<SandboxInfo[]> {
    const parent = this.#deps.registry.use(actor, id);
    await this.#lookup.requireFreeNames(actor, options.names);
    // An older node would send the writes.
    if (options.holdWrites) await this.#authority.requireUpgraded('held writes');
    return this.#deliver(actor, await branch(this.#deps, actor, parent, { ...options, callDigest: call.digest }), call);
  }

  async madeBy(actor: Actor, digest: string | undefined): Promise<SandboxInfo[]> {
    return digest === undefined ? [] : this.#lookup.describeAll(await this.#lookup.madeBy(actor, digest));
  }

  async remove(actor: Actor, id: string, { force }: RemoveOptions = {}): Promise<void> {
    if (!force) await this.repositories.requirePulled(actor, id);
    await lockAndRemove(this.#deps, this.#deps.registry.use(actor, id), actor);
  }

  async change<Result>(actor: Actor, id: string, work: (sandbox: LockedSandbox) => Promise<Result>): Promise<Result> {
    const sandbox = this.#deps.registry.use(actor, id);
    return sandbox.withLock(() => work(new LockedSandbox(this.#deps, sandbox, actor)));
  }

  pause(actor: Actor, id: string): Promise<void> {
    return this.change(actor, id, (sandbox) => sandbox.pause());
  }

  explainAbsence(actor: Actor, reference: string): Promise<OutkeyError | undefined> {
    return this.#lookup.explainAbsence(actor, reference);
  }

  resolve(actor: Actor, reference: string): Promise<string> {
    return this.#lookup.resolve(actor, reference);
  }

  async get(actor: Actor, id: string): Promise<SandboxInfo> {
    return this.#lookup.describe(await this.#lookup.find(actor, id));
  }

  async list(actor: Actor, options?: ListOptions): Promise<SandboxInfo[]> {
    return this.#lookup.describeAll(await this.#lookup.search(actor, options));
  }

  tree(actor: Actor, options: TreeOptions): Promise<TreePage> {
    return treePage(this.#lookup, actor, options);
  }

  async checkpoints(actor: Actor, id: string): Promise<CheckpointRecord[]> {
    await this.#lookup.find(actor, id);
    return this.#deps.store.checkpoints(id);
  }

  async changePort<Result>(
    actor: Actor,
    id: string,
    { action, port }: PortChange,
    work: () => Promise<Result>,
  ): Promise<Result> {
    const sandbox = await this.#lookup.find(actor, id, OPERATORS);
    if (sandbox.record.state === 'deleting') throw new NoSuchSandbox(id);
    const result = await work();
    await this.#directory.broadcastChange();
    await this.#deps.audit.record(sandbox, actor, action, { port });
    return result;
  }

  async connect(actor: Actor, id: string, port: number): Promise<GuestConnection> {
    const session = await this.#sessions.begin(this.#deps.registry.use(actor, id));
    try {
      const guest = session.agent.bridge(port);
      return { guest, end: () => (session.end(), guest.destroy()) };
    } catch (error) {
      session.end();
      throw error;
    }
  }

  async #create(actor: Actor, options: CreateOptions): Promise<Sandbox> {
    requireRole(actor, OPERATORS);
    const { tenancy } = this.#deps;
    await tenancy.requireActive(actor.tenant);
    if (options.lifetimeSeconds) requireLifetime(options.lifetimeSeconds, await tenancy.lifetimes(actor.tenant));
    await this.#lookup.requireFreeNames(actor, [options.name]);
    return create(this.#deps, actor, options);
  }

  /** Removes new sandboxes again if their caller has left, since nobody would ever learn their ids. */
  async #deliver(actor: Actor, made: readonly Sandbox[], { callerLeft }: CallContext): Promise<SandboxInfo[]> {
    if (callerLeft?.aborted) await Promise.all(made.map((sandbox) => lockAndRemove(this.#deps, sandbox, actor)));
    return this.#lookup.describeAll(made);
  }
}

function nodeSandboxes(deps: RecoveryDeps, sessions: GuestSessions): NodeSandboxes {
  const { registry } = deps;
  return {
    records: () => registry.all().map(({ record }) => record),
    record: (id) => registry.find(id)?.record,
    on: (event, listener) => void registry.on(event, ({ record }) => listener(record)),
    wakeOnlyIf: (condition) => sessions.wakeOnlyIf(condition),
    schedule: (due) => schedule(deps, ({ record }) => due(record)),
    inBackground(id, task) {
      const sandbox = registry.find(id);
      if (sandbox) void untilStored(deps, sandbox, () => task(new LockedSandbox(deps, sandbox, SYSTEM)));
    },
    saveAll: () => saveAll(deps),
  };
}

async function saveAll(deps: CheckpointDeps & Needs<'registry'>): Promise<Unsaved[]> {
  const unsaved: Unsaved[] = [];
  // They are saved one at a time, since each stops its guest and takes scratch space.
  for (const sandbox of deps.registry.all()) {
    if (sandbox.record.ephemeral || sandbox.record.state === 'paused') continue;
    await sandbox
      .withLock(() => snapshotNow(deps, sandbox).then(() => deps.snapshots.collect()))
      .catch((error: unknown) => {
        if (sandbox.record.state !== 'deleting') unsaved.push({ sandbox: sandbox.id, problem: messageOf(error) });
      });
  }
  return unsaved;
}
