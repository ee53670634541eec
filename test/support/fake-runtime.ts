// A runtime whose guests are objects in this process. Its files are neither a raw disk nor raw memory, so code that
// assumed either would fail on it.
import { hash, randomInt, randomUUID } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import fs from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { OutkeyError } from '../../core/errors.ts';
import { newId } from '../../core/ids.ts';
import { MIB } from '../../core/units.ts';
import type { RuntimeSetting } from '../../orchestrator/runtime/open.ts';
import type { Instance, Resources, Runtime } from '../../orchestrator/runtime/runtime.ts';
import { BLOCK_BYTES } from '../../orchestrator/snapshots/block-map.ts';
import type { RuntimeDetails } from '../../orchestrator/snapshots/runtime-kind.ts';
import { FakeGuest } from './fake-agent.ts';

const HEADER_BYTES = 8;

/** A file holds the length of its content, the size that the guest sees, and the content, in whole blocks. */
function writeImage(path: string, content: Buffer, sizeMiB: number): number {
  const header = Buffer.alloc(HEADER_BYTES);
  header.writeUInt32BE(content.length);
  header.writeUInt32BE(sizeMiB, 4);
  const bytes = Math.ceil((HEADER_BYTES + content.length) / BLOCK_BYTES) * BLOCK_BYTES;
  fs.writeFileSync(path, Buffer.concat([header, content], bytes));
  return bytes;
}

function readImage(path: string): Buffer {
  const file = fs.readFileSync(path);
  return Buffer.concat([file.subarray(HEADER_BYTES)], file.readUInt32BE());
}

const sizeOf = (path: string): number => fs.readFileSync(path).readUInt32BE(4) * MIB;

/** Guests outlive a daemon, so a test keeps this and gives `open` to each daemon in turn. */
export class FakeHost {
  readonly guests = new Map<string, Guest>();
  version = '1';
  /** The broker takes a request's port from its listener, so each guest then gets a loopback address of its own. */
  hasTraffic = false;
  details: RuntimeDetails = {};
  /** While one of these is set, the step of that name throws it. */
  readonly failures: { launch?: Error; capture?: Error; adopt?: Error } = {};

  readonly open = async (setting: RuntimeSetting): Promise<Runtime> => new FakeRuntime(this, setting);

  /** Ends a guest as a dead VMM would, and leaves its disk. */
  crash(id: string, reason = 'its VMM ended'): void {
    const guest = this.guests.get(id);
    this.guests.delete(id);
    guest?.agent.stop();
    guest?.onEnd?.(reason);
  }

  reboot(): void {
    for (const id of this.guests.keys()) this.crash(id);
  }

  fail(step: keyof FakeHost['failures'], code: OutkeyError['code'] = 'host_failure'): void {
    this.failures[step] = new OutkeyError(code, `The fake runtime failed to ${step}.`, 'Try again.');
  }

  mend(): void {
    for (const step of Object.keys(this.failures)) delete this.failures[step];
  }
}

interface Guest {
  agent: FakeGuest;
  resources: Resources;
  isFrozen: boolean;
  cpuSeconds?: number;
  /** Whatever arrives at port 443 of this address is this guest's traffic. */
  address?: string;
  /** This belongs to the daemon that holds the guest, if one does. */
  onEnd?: (reason: string) => void;
}

class FakeRuntime implements Runtime {
  readonly name = 'fake';
  readonly cpu = 'none';
  readonly isolation = 'hardware';
  readonly stallsOnFullDisk = true;
  readonly version: string;
  readonly #host: FakeHost;
  readonly #setting: RuntimeSetting;

  constructor(host: FakeHost, setting: RuntimeSetting) {
    this.version = host.version;
    Object.assign(this, host.details);
    this.#host = host;
    this.#setting = setting;
  }

  imageIdOf(builtIn) {
    return `fake-${builtIn}`;
  }

  async ensureImage() {}
  async locate() {}
  async forgetTemplate() {}
  async requireAdoptable() {}

  async isForeign() {
    return false;
  }

  async boot({ resources }) {
    return this.#start(resources, {});
  }

  async saveTemplate({ disk, running }, _, { directory }) {
    const files = { disk, memory: running.memory, devices: running.devices };
    for (const [name, path] of Object.entries(files)) fs.copyFileSync(path, join(directory, name));
  }

  canBoot({ directory }) {
    return fs.existsSync(join(directory, 'disk'));
  }

  snapshotBase({ directory }) {
    return {
      digest: async () => hash('sha256', fs.readFileSync(join(directory, 'devices'))),
      createBlank: async (_, path) => fs.writeFileSync(path, ''),
      copyMemory: async (path) => fs.copyFileSync(join(directory, 'memory'), path),
    };
  }

  async launch({ directory, resources }, start) {
    if (this.#host.failures.launch) throw this.#host.failures.launch;
    if (start.from === 'snapshot')
      return this.#start(resources, { disk: start.files.disk, memory: start.files.state?.memory });
    const memory = start.from === 'template' ? join(directory, 'memory') : undefined;
    return this.#start(resources, { disk: join(directory, 'disk'), memory });
  }

  async adopt(id) {
    if (this.#host.failures.adopt) throw this.#host.failures.adopt;
    return this.#host.guests.has(id) ? this.#hold(id) : 'its VMM was found dead';
  }

  async kill(id) {
    this.#host.crash(id);
  }

  leftDisk(id) {
    const path = this.#diskOf(id);
    return { path, bytes: fs.existsSync(path) ? sizeOf(path) : undefined };
  }

  async measureDisk(path) {
    return sizeOf(path);
  }

  async discard(id) {
    this.#host.crash(id);
    fs.rmSync(this.#folderOf(id), { recursive: true, force: true });
    this.#setting.drafts.remove(id);
  }

  async close() {
    for (const guest of this.#host.guests.values()) guest.onEnd = undefined;
  }

  #start(resources: Resources, { disk, memory }: { disk?: string; memory?: string }): Instance {
    const id = newId('vm');
    this.#setting.drafts.add(id);
    fs.mkdirSync(this.#folderOf(id), { recursive: true });
    const agent = new FakeGuest({ disk: disk && readImage(disk), memory: memory && readImage(memory) });
    agent.onDiskChange = () => writeImage(this.#diskOf(id), agent.saveDisk(), resources.diskMiB);
    agent.onDiskChange();
    if (memory) agent.freeze();
    this.#host.guests.set(id, { agent, resources, isFrozen: Boolean(memory) });
    return this.#hold(id);
  }

  #hold(id: string): Instance {
    const guest = this.#host.guests.get(id);
    const { agent, resources } = guest;
    const setFrozen = async (isFrozen: boolean) => {
      guest.isFrozen = isFrozen;
      agent[isFrozen ? 'freeze' : 'thaw']();
    };
    return {
      id,
      resources,
      ended: new Promise((resolve) => (guest.onEnd = resolve)),
      dialAgent: () => agent.dial(),
      openBrokerSockets: () => openBrokerSockets(this.#host.hasTraffic ? (guest.address ??= newAddress()) : undefined),
      freeze: () => setFrozen(true),
      thaw: () => setFrozen(false),
      capture: (folder, { freeze }) => freeze().then(() => this.#capture(guest, folder)),
      dropCaptureCache: async () => {},
      packetsSent: () => 0,
      cpuSeconds: () => guest.cpuSeconds ?? 0,
      diskUsageBytes: () => agent.saveDisk().length,
      kill: () => this.kill(id),
      cleanUp: () => this.discard(id),
    };
  }

  #capture({ agent, resources, isFrozen }: Guest, folder: string) {
    if (this.#host.failures.capture) throw this.#host.failures.capture;
    if (!isFrozen) throw new Error('A guest was captured while it ran.');
    const [disk, memory, devices] = ['disk', 'memory', 'devices'].map((name) => join(folder, name));
    writeImage(disk, agent.saveDisk(), resources.diskMiB);
    fs.writeFileSync(devices, randomUUID());
    const end = writeImage(memory, agent.saveMemory(), resources.memoryMiB);
    return { disk, running: { devices, memory, changed: [{ start: 0, end }], baseMemory: undefined } };
  }

  #folderOf(id: string): string {
    return join(this.#setting.home.root, 'machines', id);
  }

  #diskOf(id: string): string {
    return join(this.#folderOf(id), 'disk');
  }
}

/** The broker serves these as it would a real guest's, but a fake guest sends nothing. */
const newAddress = (): string => `127.${randomInt(1, 255)}.${randomInt(256)}.${randomInt(1, 255)}`;

async function openBrokerSockets(address: string | undefined) {
  const tcp = createServer({ pauseOnConnect: true }).listen(address ? 443 : 0, address ?? '127.0.0.1');
  const dns = createSocket('udp4').bind(0, '127.0.0.1');
  await Promise.all([once(tcp, 'listening'), once(dns, 'listening')]);
  return { tcp, dns };
}
