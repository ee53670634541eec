// Measures what this node's sandboxes use, and adds that to the store.
import { EventEmitter } from 'node:events';
import { LRUCache } from 'lru-cache';
import { fileOf } from '../../broker/audit/files.ts';
import { Queue } from '../../core/queue.ts';
import { folderBytes } from '../host/disk-space.ts';
import type { Machine } from '../runtime/machine.ts';
import { accountOf } from '../sandbox/account.ts';
import type { Needs } from '../sandbox/deps.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import type { SandboxRecord } from '../store/schema.ts';
import { type ChainMark, type Charge, NOTHING_USED, type Reading } from '../store/usage.ts';
import { isSameSize } from '../templates/fit.ts';
import { isBuildId, readTemplate } from '../templates/template.ts';
import { type Tally, tallyRequests } from './request-tally.ts';

/** A sandbox's last requests are counted after it has gone. */
const MAX_DEPARTED = 10_000;

type Deps = Needs<'defaults' | 'registry' | 'snapshots' | 'store' | 'templates'> & {
  auditFolder: string;
  /** This is the data directory's id in a fleet, and otherwise null. */
  node: string | null;
};

export class Meter extends EventEmitter<{ charged: [charges: readonly Charge[]] }> {
  readonly #deps: Deps;
  readonly #flushes = new Queue();
  readonly #running = new Map<Sandbox, { machine: Machine; reading: Reading }>();
  /** These are the last readings of machines that have ended, until the store has them. */
  readonly #ended = new Set<Reading>();
  readonly #departed = new LRUCache<string, Readonly<SandboxRecord>>({ max: MAX_DEPARTED });
  readonly #storedUses = new WeakMap<Sandbox, string>();

  /** This must exist before any sandbox is registered. */
  constructor(deps: Deps) {
    super();
    this.#deps = deps;
    deps.registry.on('registered', (sandbox) => sandbox.on('machine', () => this.#follow(sandbox)));
    // A policy's text can be large, and no account needs it.
    deps.registry.on('unregistered', ({ id, record }) =>
      this.#departed.set(id, { ...record, policyText: null, narrowing: '[]' }),
    );
  }

  /** Resolves once the store has all that was used here until now. */
  flush(): Promise<void> {
    return this.#flushes.run(async () => {
      await this.#storeReadings();
      await this.#storeUses();
      await this.#measureTemplates();
      const { store, node } = this.#deps;
      for (const chain of await store.usage.chains(node)) await this.#countRequests(chain);
    });
  }

  /** Notes the sizes of the snapshots that an earlier release stored, as far as this node has their folders. */
  async measureSnapshots(): Promise<void> {
    const { snapshots, store } = this.#deps;
    for (const snapshot of await store.usage.unmeasuredSnapshots()) {
      const bytes = await snapshots.folders.bytesOf(snapshot).catch(() => undefined);
      if (bytes !== undefined) await store.usage.setSnapshotBytes(snapshot.id, bytes);
    }
  }

  /** A built-in image at the host's usual size is free. Each other size has a folder that its tenant has caused. */
  async #measureTemplates(): Promise<void> {
    const { defaults, store, templates } = this.#deps;
    for (const id of await store.usage.unmeasuredTemplates()) {
      const folder = templates.folderOf(id);
      // The folder may be on another node, or be lost.
      const found = await Promise.all([readTemplate(folder), folderBytes(folder)]).catch(() => undefined);
      if (!found) continue;
      const [template, bytes] = found;
      await store.usage.setTemplateBytes(
        template,
        !isBuildId(id) && isSameSize(template.resources, defaults) ? 0 : bytes,
      );
    }
  }

  #follow(sandbox: Sandbox): void {
    const { machine, record } = sandbox;
    const before = this.#running.get(sandbox);
    if (before?.machine === machine) return;
    if (before) this.#ended.add(readAgain(before));
    this.#running.delete(sandbox);
    if (!machine) return;
    const first = { readAt: Date.now(), cpuSeconds: machine.instance.cpuSeconds() };
    const reading = { machine: machine.id, tenant: record.tenant, account: accountOf(record), ...first, first };
    this.#running.set(sandbox, { machine, reading });
  }

  async #storeReadings(): Promise<void> {
    const ended = [...this.#ended];
    const running = [...this.#running.values()].map((each) => (each.reading = readAgain(each)));
    // A machine that was adopted again has two readings, of which the later one covers both.
    const latest = [...new Map([...ended, ...running].map((reading) => [reading.machine, reading])).values()];
    if (latest.length > 0) this.emit('charged', await this.#deps.store.usage.addReadings(latest));
    for (const reading of ended) this.#ended.delete(reading);
  }

  async #storeUses(): Promise<void> {
    const { registry, store } = this.#deps;
    const changed = registry.all().flatMap((sandbox) => {
      const { usedAt } = sandbox;
      return usedAt === undefined || usedAt === this.#storedUses.get(sandbox) ? [] : { sandbox, usedAt };
    });
    if (changed.length === 0) return;
    await store.usage.noteUses(new Map(changed.map(({ sandbox, usedAt }) => [sandbox.id, usedAt])));
    for (const { sandbox, usedAt } of changed) this.#storedUses.set(sandbox, usedAt);
  }

  async #countRequests({ id, meteredBytes }: ChainMark): Promise<void> {
    const { auditFolder, store } = this.#deps;
    for (let from = meteredBytes; ;) {
      const { tallies, end } = await tallyRequests(fileOf(auditFolder, id), from);
      if (end === from) return;
      const charges = tallies.map((tally) => this.#chargeFor(tally));
      if (!(await store.usage.addRequests({ id, meteredBytes: from }, end, charges))) return;
      this.emit('charged', charges);
      from = end;
    }
  }

  #chargeFor({ day, tenant, sandbox, requests }: Tally): Charge {
    const record = this.#deps.registry.find(sandbox)?.record ?? this.#departed.get(sandbox);
    return { ...NOTHING_USED, day, tenant, requests, account: record?.tenant === tenant ? accountOf(record) : '{}' };
  }
}

function readAgain({ machine, reading }: { machine: Machine; reading: Reading }): Reading {
  return { ...reading, readAt: Date.now(), cpuSeconds: Math.max(reading.cpuSeconds, machine.instance.cpuSeconds()) };
}
