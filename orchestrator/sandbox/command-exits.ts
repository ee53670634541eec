// Gets each command's exit code and duration into the audit log, whether or not a caller reads the command to its end.
import type { CommandEnd } from '../../broker/audit/record.ts';
import type { Logger } from 'pino';
import { groupBy } from '../../core/group.ts';
import type { SandboxRecord } from '../store/schema.ts';
import type { CommandEntry, SandboxAudit } from './audit.ts';
import { type HandedOver, handOver, historyOf, takeOver } from './command-handover.ts';
import type { SandboxRegistry } from './registry.ts';
import { agentOf, type Sandbox, type Timeline } from './sandbox.ts';

const MIN_POLL_MS = 250;
const MAX_POLL_MS = 10_000;
/** The wait between polls is this part of the youngest command's age, which bounds the error of a duration. */
const POLL_SHARE = 0.1;
/** Polls go on for this part of an idle timeout after a caller's last use, and so put off the pause by as much. */
const IDLE_SHARE = 0.1;
/** A guest could otherwise fill the daemon's memory with commands that never end. */
const MAX_WATCHED = 1024;

type Exit = Required<Pick<CommandEnd, 'exitCode'>> & Pick<CommandEnd, 'outOfMemory'>;

interface Command {
  readonly process: string;
  /** This is a reading of `performance.now()`. */
  readonly startedAt: number;
  /** The guest's list of processes has the command. Otherwise only a reader of its output learns of its exit. */
  readonly isListed: boolean;
  readonly entry: CommandEntry;
  /** When a poll last found the command running. */
  seenAt?: number;
  /** An earlier daemon started it, so it may have ended long before anyone could tell. */
  readonly isInherited?: boolean;
}

interface Deps {
  audit: SandboxAudit;
  log: Logger;
  registry: SandboxRegistry;
}

export class CommandExits {
  readonly #watches = new Map<string, SandboxWatch>();
  readonly #deps: Deps;
  readonly #handoverFile: string;
  #isClosed = false;

  constructor(deps: Deps, handoverFile: string) {
    this.#deps = deps;
    this.#handoverFile = handoverFile;
    deps.audit.beforeClose(() => this.#close());
  }

  /** Goes on watching what the last daemon did. Call it before `records` are registered, so that no crash is missed. */
  async inherit(records: readonly SandboxRecord[]): Promise<void> {
    const { audit, log, registry } = this.#deps;
    const commands = await takeOver(this.#handoverFile).catch((error: unknown) => {
      log.warn({ err: error }, 'commands from before the restart will have no exit code in the audit log');
      return [];
    });
    const histories = new Map(records.map((record) => [record.id, historyOf(record)]));
    const isIntact = ({ entry, history }: HandedOver): boolean => histories.get(entry.sandbox) === history;
    for (const { entry } of commands.filter((command) => !isIntact(command)))
      await audit.recordEnd(
        entry,
        unknownExit('The sandbox was moved, removed or restored while the daemon was stopped.'),
      );
    const waiting = groupBy(commands.filter(isIntact), ({ entry }) => entry.sandbox);
    registry.on('registered', (sandbox) => {
      for (const command of waiting.get(sandbox.id) ?? []) this.watch(sandbox, inherited(command));
      waiting.delete(sandbox.id);
    });
  }

  watch(sandbox: Sandbox, command: Command): void {
    if (this.#isClosed) return;
    const watch =
      this.#watches.get(sandbox.id) ??
      new SandboxWatch(this.#deps.audit, sandbox, () => this.#watches.delete(sandbox.id));
    this.#watches.set(sandbox.id, watch);
    watch.add(command);
  }

  /** Records an exit that a reader of the output saw, unless it is in the log already. */
  async exited(sandbox: string, process: string, exit: Exit): Promise<void> {
    await this.#watches.get(sandbox)?.exited(process, exit);
  }

  /** Call it after a signal or another use, which is a likely and harmless time to find an exit. */
  pollSoon(sandbox: string): void {
    this.#watches.get(sandbox)?.pollIn(MIN_POLL_MS);
  }

  async #close(): Promise<void> {
    const { audit, log } = this.#deps;
    this.#isClosed = true;
    const commands = [...this.#watches.values()].flatMap((watch) => watch.release());
    try {
      await handOver(this.#handoverFile, commands);
    } catch (error) {
      log.warn({ err: error }, 'running commands were not passed to the next daemon');
      for (const { entry } of commands) await audit.recordEnd(entry, unknownExit('The daemon stopped first.'));
    }
  }
}

/**
 * Polls one guest's list of processes while it has commands without an end. A second reader of their output would learn
 * of an exit sooner, but would make the agent drop output that a slow caller has yet to read.
 */
class SandboxWatch {
  readonly #audit: SandboxAudit;
  readonly #sandbox: Sandbox;
  readonly #timeline: Timeline;
  readonly #commands = new Set<Command>();
  readonly #onEmpty: () => void;
  #timer: NodeJS.Timeout | undefined;
  #dueAt = Infinity;
  #isPolling = false;

  constructor(audit: SandboxAudit, sandbox: Sandbox, onEmpty: () => void) {
    const check = (): void => this.#checkSandbox();
    const events = ['change', 'moved', 'removed'] as const;
    for (const event of events) sandbox.on(event, check);
    this.#audit = audit;
    this.#sandbox = sandbox;
    this.#timeline = sandbox.timeline;
    this.#onEmpty = () => {
      for (const event of events) sandbox.off(event, check);
      clearTimeout(this.#timer);
      onEmpty();
    };
  }

  add(command: Command): void {
    const [oldest] = this.#commands.add(command);
    if (oldest && this.#commands.size > MAX_WATCHED)
      void this.#end(oldest, unknownExit(`The sandbox has ${MAX_WATCHED} later commands that have not ended.`));
    this.#checkSandbox();
  }

  async exited(process: string, exit: Exit): Promise<void> {
    const matching = [...this.#commands].filter((command) => command.process === process);
    await Promise.all(
      matching.map((command) => this.#end(command, (command.isInherited ? lateExitOf : exitOf)(command, exit))),
    );
  }

  /** Stops watching, and gives the commands that have no end yet. */
  release(): HandedOver[] {
    const history = historyOf(this.#sandbox.record);
    const commands = [...this.#commands].map((command) => handedOver(command, history));
    this.#commands.clear();
    this.#onEmpty();
    return commands;
  }

  async #abandon(reason: string): Promise<void> {
    await Promise.all([...this.#commands].map((command) => this.#end(command, unknownExit(reason))));
  }

  /** A poll that is due sooner stands. */
  pollIn(delayMs: number): void {
    const dueAt = performance.now() + delayMs;
    if (dueAt >= this.#dueAt || this.#commands.size === 0) return;
    clearTimeout(this.#timer);
    this.#dueAt = dueAt;
    this.#timer = setTimeout(() => void this.#poll(), delayMs).unref();
  }

  #checkSandbox(): void {
    if (this.#sandbox.hasMoved) void this.#abandon('The sandbox moved to another node first.');
    else if (this.#timeline.endedBy || this.#sandbox.isRemoved)
      void this.#abandon('The sandbox was removed, was rolled back or crashed first.');
    else this.pollIn(MIN_POLL_MS);
  }

  async #poll(): Promise<void> {
    this.#dueAt = Infinity;
    if (this.#isPolling) return;
    this.#isPolling = true;
    const began = performance.now();
    await this.#readList();
    this.#isPolling = false;
    const now = performance.now();
    const age = now - Math.max(...[...this.#commands].map(({ startedAt }) => startedAt));
    // A guest whose list is slow to read is asked less often.
    this.pollIn(Math.min(MAX_POLL_MS, Math.max(MIN_POLL_MS, POLL_SHARE * age, (now - began) / POLL_SHARE)));
  }

  /** It opens no session, so it does not wake the sandbox. */
  async #readList(): Promise<void> {
    const asked = [...this.#commands].filter(({ isListed }) => isListed);
    const agent = asked.length > 0 && mayPoll(this.#sandbox) ? agentOf(this.#sandbox) : undefined;
    const askedAt = performance.now();
    // After a failure, such as a pause, the next poll asks again.
    const list = await agent?.processes().catch(() => undefined);
    if (!list) return;
    const exitCodes = new Map(list.map(({ id, exitCode }) => [id, exitCode]));
    for (const command of asked) {
      const exitCode = exitCodes.get(command.process);
      if (exitCode === undefined) await this.#end(command, unknownExit("The guest's agent no longer lists it."));
      else if (exitCode === null) command.seenAt = askedAt;
      else await this.#end(command, lateExitOf(command, { exitCode }));
    }
  }

  async #end(command: Command, end: CommandEnd): Promise<void> {
    if (!this.#commands.delete(command)) return;
    if (this.#commands.size === 0) this.#onEmpty();
    await this.#audit.recordEnd(command.entry, end);
  }
}

/** The agent's replies cross the guest's link, where any packet counts as activity. Endless polls would prevent a pause. */
function mayPoll({ record: { idleSeconds }, idleSince }: Sandbox): boolean {
  return idleSeconds === null || Date.now() - idleSince <= Math.max(2 * MIN_POLL_MS, IDLE_SHARE * 1000 * idleSeconds);
}

function exitOf({ startedAt }: Command, { exitCode, outOfMemory }: Exit): CommandEnd {
  return { exitCode, outOfMemory, durationMs: Math.round(performance.now() - startedAt) };
}

/** The exit came at some time after the command was last seen running. */
function lateExitOf(command: Command, exit: Exit): CommandEnd {
  const { startedAt, seenAt = startedAt } = command;
  return { ...exitOf(command, exit), minDurationMs: Math.round(seenAt - startedAt) };
}

function handedOver({ entry, process, isListed, startedAt, seenAt = startedAt }: Command, history: string): HandedOver {
  const origin = Date.now() - performance.now();
  return { entry, process, isListed, history, startedAt: origin + startedAt, seenAt: origin + seenAt };
}

function inherited({ entry, process, isListed, startedAt, seenAt }: HandedOver): Command {
  const origin = Date.now() - performance.now();
  return { entry, process, isListed, isInherited: true, startedAt: startedAt - origin, seenAt: seenAt - origin };
}

function unknownExit(reason: string): CommandEnd {
  return { error: 'exit_unknown', reason };
}
