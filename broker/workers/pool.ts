import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { Config } from '../../core/config.ts';
import { OutkeyError } from '../../core/errors.ts';
import { groupBy } from '../../core/group.ts';
import type { Home } from '../../core/home.ts';
import type { PolicyScope } from '../access/overrides.ts';
import type { Counts } from '../audit/write/counters.ts';
import type { Authority } from '../authority.ts';
import { createConnect } from '../net/connect.ts';
import type { Policy } from '../policy/model.ts';
import { Attachment, type AttachOptions } from './attachment.ts';
import { authorityCalls } from './authority-calls.ts';
import { HOLD_MS, holdSockets, InheritedSockets } from './held-sockets.ts';
import { Jail } from './jail/jail.ts';
import { runMaintenance } from './maintenance.ts';
import { WorkerProcess } from './process.ts';
import type { Cut } from './protocol.ts';
import { Resolver } from './resolver.ts';
import { WorkerSlot } from './slot.ts';

/** How long a machine's requests may take to finish when the pool closes. */
const DRAIN_MS = 10_000;
const REATTACH_DELAY_MS = 2000;
const REFRESH_MS = 1000;

type Slot = WorkerSlot<WorkerProcess>;

export interface PoolOptions {
  readonly home: Home;
  readonly config: Config;
  readonly authority: Authority;
  readonly log: Logger;
  /** Workers send nothing until `serveUntil` says that they may. */
  readonly isLeased?: boolean;
  /** Workers do without the control groups and namespaces that the host refuses. */
  readonly isJailBestEffort?: boolean;
}

/** The jailed processes that read guests' bytes, and which sandbox each one serves. */
export class BrokerPool {
  readonly jail: Jail;
  readonly #options: PoolOptions;
  readonly #resolver: Resolver;
  readonly #slots: Slot[];
  readonly #attachments = new Map<string, Attachment>();
  readonly #inherited = new InheritedSockets();
  readonly #closing = new AbortController();
  readonly #timer: NodeJS.Timeout;
  #until: number;

  static async start(options: PoolOptions): Promise<BrokerPool> {
    const jail = await Jail.open(options.home.root, { isBestEffort: options.isJailBestEffort });
    const pool = new BrokerPool(options, jail);
    try {
      await Promise.all(pool.#slots.map((slot) => slot.current));
    } catch (error) {
      await pool.close();
      throw error;
    }
    runMaintenance(options, pool.#closing.signal);
    return pool;
  }

  private constructor(options: PoolOptions, jail: Jail) {
    this.jail = jail;
    this.#resolver = new Resolver(jail, options.log);
    this.#options = options;
    this.#until = options.isLeased ? 0 : Infinity;
    options.authority.auditService.report = (error) =>
      options.log.error({ err: error }, 'audit log not written or signed');
    const complain = (error: unknown): void =>
      options.log.error({ err: error }, 'guardrails, grants and revocations not refreshed');
    this.#timer = setInterval(() => this.refresh().catch(complain), REFRESH_MS).unref();
    this.#slots = Array.from({ length: options.config.broker.workers }, () => {
      const slot: Slot = new WorkerSlot(
        () => this.#startWorker(() => slot),
        () => this.#reattachAll(slot),
        options.log,
      );
      return slot;
    });
  }

  /**
   * Takes over the sockets that the last daemon left, for `attach` to use. Returns a function that closes those that
   * were not used. Only the process that holds the daemon's lock may call this.
   */
  inheritSockets(): () => void {
    this.#inherited.collect(this.#options.home.root, this.#options.log);
    return () => this.#inherited.close();
  }

  /** Resolves once a worker serves the sandbox's sockets. */
  async attach(options: AttachOptions): Promise<void> {
    const { sandbox, tenant, machine } = options;
    const overridesFor = await this.#options.authority.overrides.load(tenant);
    if (this.#attachments.has(sandbox)) {
      throw new OutkeyError('conflict', `The broker already serves ${sandbox}.`, 'Detach it first.');
    }
    const idlest = this.#slots.reduce((a, b) => (this.#servedBy(b).length < this.#servedBy(a).length ? b : a));
    const inherited = machine === undefined ? undefined : this.#inherited.claim(machine);
    const attachment = new Attachment(idlest, options, overridesFor, inherited);
    this.#attachments.set(sandbox, attachment);
    try {
      await attachment.handOver();
    } catch (error) {
      await this.detach(sandbox);
      throw error;
    }
  }

  /** Once this resolves, the new policy judges every request that starts, and has ended those that it refuses. */
  async setPolicy(sandbox: string, policy: Policy, scope?: PolicyScope): Promise<void> {
    const attachment = this.#attachments.get(sandbox);
    if (!attachment) throw new OutkeyError('not_found', `The broker does not serve ${sandbox}.`, 'Attach it first.');
    await attachment.update(policy, scope);
  }

  /**
   * Puts the stored guardrails, grants and revocations in force, as `setPolicy` does a policy. It also runs every
   * second. One tenant's failure holds up no other, and is thrown at the end. `only` restricts it to one tenant.
   */
  async refresh(only?: string): Promise<void> {
    const chosen = [...this.#attachments.values()].filter(({ tenant }) => only === undefined || tenant === only);
    const results = await Promise.allSettled(
      [...groupBy(chosen, ({ tenant }) => tenant)].map(async ([tenant, attachments]) => {
        await this.#options.authority.overrides.load(tenant);
        await Promise.all(attachments.map((attachment) => attachment.update()));
      }),
    );
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  /** Whether one of the sandbox's requests is in flight, or waits for approval. */
  async isBusy(sandbox: string): Promise<boolean> {
    return (await this.#attachments.get(sandbox)?.isBusy()) ?? false;
  }

  /** Closes the sandbox's sockets and connections, and waits for their last records. It may be called again. */
  async detach(sandbox: string): Promise<void> {
    const attachment = this.#attachments.get(sandbox);
    await attachment?.detach();
    if (this.#attachments.get(sandbox) === attachment) this.#attachments.delete(sandbox);
  }

  /** Lets the workers send until a `hostTime`. A worker that misses this call stops at its earlier deadline. */
  serveUntil(time: number): Promise<unknown> {
    this.#until = time;
    return Promise.allSettled(this.#slots.map(async (slot) => (await slot.current).call('serveUntil', this.#until)));
  }

  /** Collects and resets the counters of each worker that answers. */
  async takeCounters(): Promise<Counts[]> {
    const answers = await Promise.allSettled(
      this.#slots.map(async (slot) => (await slot.current).call('takeCounters', null)),
    );
    return answers.flatMap((answer) => (answer.status === 'fulfilled' ? answer.value : []));
  }

  /** Machines' requests get `DRAIN_MS` to finish, and their new connections wait for the next pool. Others are cut. */
  async close(): Promise<void> {
    this.#inherited.close();
    const cut = await this.#drain();
    this.#closing.abort();
    clearInterval(this.#timer);
    // The sandboxes stay attached meanwhile, since a worker dials for them to cancel their PostgreSQL queries.
    await Promise.all(this.#slots.map((slot) => slot.close()));
    const attachments = [...this.#attachments.values()];
    this.#attachments.clear();
    const waitMs = await this.#hold(attachments);
    await Promise.all([this.#resolver.close(), ...attachments.map((attachment) => attachment.detach())]);
    await this.#options.authority.tokens.settled();
    this.#options.log.info({ ...cut, waitMs }, 'the broker has stopped');
  }

  /** Returns what was cut at the deadline. */
  async #drain(): Promise<{ requestsCut: number; connectionsCut: number }> {
    let timer: NodeJS.Timeout | undefined;
    const deadline = new Promise<void>((resolve) => (timer = setTimeout(resolve, DRAIN_MS)));
    const machines = [...this.#attachments.values()].filter(({ machineSockets }) => machineSockets);
    const cuts = await Promise.all(machines.map((attachment) => attachment.drain(deadline)));
    clearTimeout(timer);
    const total = (key: keyof Cut): number => cuts.reduce((sum, cut) => sum + (cut?.[key] ?? 0), 0);
    return { requestsCut: total('requests'), connectionsCut: total('connections') };
  }

  /** Returns how long new connections will wait. */
  async #hold(attachments: readonly Attachment[]): Promise<number> {
    const { home, log } = this.#options;
    const sockets = attachments.flatMap(({ machineSockets }) => machineSockets ?? []);
    if (sockets.length === 0) return 0;
    try {
      await holdSockets(home.root, sockets);
      return HOLD_MS;
    } catch (error) {
      log.warn({ err: error }, 'new connections cannot wait, and are refused until the daemon is started again');
      return 0;
    }
  }

  #startWorker(slot: () => Slot): Promise<WorkerProcess> {
    const { config, authority, log } = this.#options;
    const ifServed = (each: Attachment | undefined): Attachment | undefined =>
      each?.slot === slot() ? each : undefined;
    const calls = authorityCalls(
      this.#options,
      createConnect(config.upstream, this.#resolver.lookup),
      (sandbox) => ifServed(this.#attachments.get(sandbox)),
      () => [...this.#attachments.values()].filter(ifServed),
    );
    const settings = { upstream: config.upstream, limits: config.broker.limits };
    const parts = { auditService: authority.auditService, jail: this.jail, log };
    return WorkerProcess.start(() => ({ ...settings, serveUntil: this.#until }), calls, parts);
  }

  #reattachAll(slot: Slot): void {
    for (const [sandbox, attachment] of this.#servedBy(slot)) void this.#reattach(sandbox, attachment);
  }

  async #reattach(sandbox: string, attachment: Attachment): Promise<void> {
    while (!this.#closing.signal.aborted && this.#attachments.get(sandbox) === attachment) {
      try {
        await attachment.handOver();
        return;
      } catch (error) {
        this.#options.log.error({ err: error, sandbox }, 'sandbox has no network; trying again');
        await sleep(REATTACH_DELAY_MS, undefined, { ref: false });
      }
    }
  }

  #servedBy(slot: Slot): [sandbox: string, attachment: Attachment][] {
    return [...this.#attachments].filter(([, attachment]) => attachment.slot === slot);
  }
}
