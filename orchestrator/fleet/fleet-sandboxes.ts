import type { Writable } from 'node:stream';
import type { Actor } from '../../core/actor.ts';
import { codeOf, OutkeyError } from '../../core/errors.ts';
import type { BranchOptions } from '../sandbox/branch.ts';
import type { RecoveryDeps } from '../sandbox/recovery.ts';
import type { SandboxInfo } from '../sandbox/lookup.ts';
import { DIGEST_HEADER } from '../sandbox/repeats.ts';
import type { CallContext, GuestConnection, RemoveOptions, SandboxService } from '../sandbox/service.ts';
import type { CreateOptions } from '../sandbox/settings.ts';
import type { Node } from '../store/nodes.ts';
import { BASE_TEMPLATE } from '../templates/template.ts';
import type { Fleet } from './fleet.ts';
import type { PeerCall, Peers } from './peers/peers.ts';
import { openTunnel } from './peers/tunnel.ts';
import { findCapacity, needOf, resumeAnywhere } from './placement.ts';
import { MAX_HOPS, type Routed, type RoutedCall, routeToOwner } from './routing.ts';
import { abandon, OwnerLost } from './takeover.ts';
import { OPERATORS, requireRole } from '../auth/roles.ts';
import { sizeFor } from '../templates/built-in.ts';

/**
 * Adds placement to one node's service: new sandboxes go where there is capacity, and any node can remove a sandbox or
 * connect to it. For the other calls that need a sandbox's owner, a front end passes on the whole request.
 */
export class FleetSandboxes implements SandboxService {
  readonly commands: SandboxService['commands'];
  readonly files: SandboxService['files'];
  readonly repositories: SandboxService['repositories'];
  readonly access: SandboxService['access'];
  readonly templates: SandboxService['templates'];
  readonly node: SandboxService['node'];
  readonly peers: Peers;
  readonly #local: SandboxService;
  readonly #deps: RecoveryDeps;
  readonly #fleet: Fleet;

  constructor(local: SandboxService, deps: RecoveryDeps, fleet: Fleet) {
    this.commands = local.commands;
    this.files = local.files;
    this.repositories = local.repositories;
    this.access = local.access;
    this.templates = local.templates;
    this.node = local.node;
    this.peers = fleet.peers;
    this.#local = local;
    this.#deps = deps;
    this.#fleet = fleet;
  }

  readonly change: SandboxService['change'] = (...call) => this.#local.change(...call);
  readonly changePort: SandboxService['changePort'] = (...call) => this.#local.changePort(...call);
  readonly resolve: SandboxService['resolve'] = (...call) => this.#local.resolve(...call);
  readonly explainAbsence: SandboxService['explainAbsence'] = (...call) => this.#local.explainAbsence(...call);
  readonly madeBy: SandboxService['madeBy'] = (...call) => this.#local.madeBy(...call);
  readonly get: SandboxService['get'] = (...call) => this.#local.get(...call);
  readonly list: SandboxService['list'] = (...call) => this.#local.list(...call);
  readonly tree: SandboxService['tree'] = (...call) => this.#local.tree(...call);
  readonly checkpoints: SandboxService['checkpoints'] = (...call) => this.#local.checkpoints(...call);

  routeToOwner<Result>(call: RoutedCall, there: (node: Node) => Promise<Result>): Promise<Routed<Result>> {
    return routeToOwner(this.#deps, this.#fleet, call, there);
  }

  async create(actor: Actor, options: CreateOptions, call: CallContext = {}): Promise<SandboxInfo> {
    const createOn = async (node: Node): Promise<SandboxInfo> => {
      const { id } = await this.peers.call<{ id: string }>(node, relayed('/v1/sandboxes', actor, options, call));
      return this.get(actor, id);
    };
    const routed = await this.#routeToCheckpoint(actor, options, call, createOn);
    if (!routed.isHere) return routed.result;
    try {
      return await this.#local.create(actor, options, call);
    } catch (error) {
      if (call.onlyHere || codeOf(error) !== 'at_capacity') throw error;
      if (options.from === undefined) return createOn(await this.scheduleElsewhere(actor, options, call, error));
      // Variables are written into a running guest, which a sandbox that is handed over does not have yet.
      if (Object.keys(options.env ?? {}).length > 0) throw error;
      const [placed] = await this.#spread(actor, [
        await this.#local.create(actor, { ...options, paused: true }, { digest: call.digest }),
      ]);
      return placed as SandboxInfo;
    }
  }

  async *run(
    actor: Actor,
    options: CreateOptions,
    call: CallContext & { callerLeft: AbortSignal },
  ): AsyncGenerator<SandboxInfo, void> {
    const runOn = (node: Node): Promise<AsyncIterable<{ id: string }>> =>
      this.peers.lines(node, relayed('/v1/runs', actor, options, call));
    const routed = await this.#routeToCheckpoint(actor, options, call, runOn);
    let remote = routed.isHere ? undefined : routed.result;
    try {
      if (!remote) return yield* this.#local.run(actor, options, call);
    } catch (error) {
      if (options.from !== undefined) throw error;
      remote = await runOn(await this.scheduleElsewhere(actor, options, call, error));
    }
    for await (const { id } of remote) yield await this.get(actor, id);
  }

  async branch(actor: Actor, id: string, options: BranchOptions, call: CallContext = {}): Promise<SandboxInfo[]> {
    try {
      return await this.#local.branch(actor, id, options, call);
    } catch (error) {
      if (call.onlyHere || codeOf(error) !== 'at_capacity') throw error;
      return this.#spread(
        actor,
        await this.#local.branch(actor, id, { ...options, paused: true }, { digest: call.digest }),
      );
    }
  }

  async pause(actor: Actor, id: string): Promise<void> {
    const pauseOn = (node: Node): Promise<void> =>
      this.peers.call(node, { method: 'POST', path: `/v1/sandboxes/${id}/pause`, actor, body: {}, hops: 1 });
    if ((await this.routeToOwner({ actor, id }, pauseOn)).isHere) await this.#local.pause(actor, id);
  }

  async remove(actor: Actor, id: string, { hops = 0, force = false }: RemoveOptions = {}): Promise<void> {
    requireRole(actor, OPERATORS);
    const removeOn = (node: Node): Promise<void> =>
      this.peers.call(node, { method: 'DELETE', path: `/v1/sandboxes/${id}?force=${force}`, actor, hops: hops + 1 });
    try {
      if ((await this.routeToOwner({ actor, id, hops }, removeOn)).isHere)
        await this.#local.remove(actor, id, { force });
    } catch (error) {
      if (!(error instanceof OwnerLost)) throw error;
      const { record } = await this.get(actor, id);
      if (record.repository !== null && !force) {
        const message = `Sandbox ${id} may have work that was not pulled, on a node that is lost.`;
        throw new OutkeyError('conflict', message, 'Bring that node back, or add --force to discard the work.');
      }
      await abandon(this.#deps, this.#fleet, actor, record);
    }
  }

  async connect(
    actor: Actor,
    id: string,
    port: number,
    call: CallContext & { client: Writable },
  ): Promise<GuestConnection> {
    const { client: reply, hops = 0 } = call;
    const routed = await this.routeToOwner({ actor, id, hops, reply, wakes: true }, (node) =>
      openTunnel(this.peers, node, { id, port, actor, hops: hops + 1 }),
    );
    return routed.isHere ? this.#local.connect(actor, id, port, call) : routed.result;
  }

  /** Gives a node that could make the sandbox for which this one lacked capacity. Otherwise it throws `failure` again. */
  async scheduleElsewhere(
    { tenant }: Actor,
    { template = BASE_TEMPLATE, memoryMiB }: Pick<CreateOptions, 'template' | 'memoryMiB'>,
    { hops = 0 }: CallContext,
    failure: unknown,
  ): Promise<Node> {
    const { defaults, namedTemplates } = this.#deps;
    if (codeOf(failure) !== 'at_capacity' || hops >= MAX_HOPS) throw failure;
    const builtIn = namedTemplates.builtInFor(tenant, template);
    const named = namedTemplates.list(tenant).find(({ name }) => name === template);
    const need = builtIn
      ? { memoryMiB: sizeFor(builtIn, { memoryMiB }, defaults).memoryMiB }
      : named && (await needOf(this.#deps, named.id));
    if (!need) throw failure;
    const node = await findCapacity(this.#fleet, need);
    if (!node) throw failure;
    return node;
  }

  /** Only its sandbox's lock keeps a checkpoint from being removed, so a sandbox is made from one on that sandbox's node. */
  async #routeToCheckpoint<Result>(
    actor: Actor,
    { from }: CreateOptions,
    { hops }: CallContext,
    there: (node: Node) => Promise<Result>,
  ): Promise<Routed<Result>> {
    this.#fleet.lease.require();
    const checkpoint = from === undefined ? undefined : await this.#deps.store.findCheckpoint(actor.tenant, from);
    return checkpoint ? this.routeToOwner({ actor, id: checkpoint.sandbox, hops }, there) : { isHere: true };
  }

  /** All of the paused sandboxes come to run somewhere, or none is left. */
  async #spread(actor: Actor, paused: readonly SandboxInfo[]): Promise<SandboxInfo[]> {
    const ids = paused.map(({ record }) => record.id);
    try {
      for (const id of ids) await resumeAnywhere(this.#deps, this.#fleet, this.#deps.registry.get(actor, id), actor);
      return await Promise.all(ids.map((id) => this.get(actor, id)));
    } catch (failure) {
      await Promise.allSettled(ids.map((id) => this.remove(actor, id, { force: true })));
      throw failure;
    }
  }
}

function relayed(
  path: string,
  actor: Actor,
  body: CreateOptions,
  { callerLeft, digest, hops = 0 }: CallContext,
): PeerCall {
  const headers = digest === undefined ? {} : { [DIGEST_HEADER]: digest };
  return { method: 'POST', path, actor, headers, body, hops: hops + 1, signal: callerLeft };
}
