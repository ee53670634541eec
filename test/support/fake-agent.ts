// A guest without a VM. It speaks the wire protocol of guest-image/agent, so the real `Agent` class drives it.
// test/support/agent-contract.ts holds it to the real agent. It has no network, and cannot watch files.
import { posix } from 'node:path';
import type { Duplex } from 'node:stream';
import { deserialize, serialize } from 'node:v8';
import { fromBytes } from '../../orchestrator/runtime/guest/byte-names.ts';
import { pack, unpack } from './fake-guest/archive.ts';
import { Connection, Failure } from './fake-guest/connection.ts';
import { Files, findAccount } from './fake-guest/files.ts';
import { Processes } from './fake-guest/processes.ts';

const CAPABILITIES = ['whole-files', 'output-limit', 'exact-trees'];
const DISK_BYTES = 4 * 2 ** 30;

export class FakeGuest {
  /** Called after each change to the disk. Every write reaches the disk at once, except under /run and /dev. */
  onDiskChange: (() => void) | undefined;
  readonly #files: Files;
  readonly #processes: Processes;
  readonly #sockets = new Set<Duplex>();
  #running = Promise.resolve();
  #resume: (() => void) | undefined;
  #isStopped = false;

  /** Without `memory` the guest boots afresh, and without `disk` its disk is new. An empty buffer counts as none. */
  constructor({ memory, disk }: { memory?: Buffer; disk?: Buffer } = {}) {
    const saved = memory?.length ? deserialize(memory) : { files: [], processes: [] };
    this.#files = new Files([...(disk?.length ? deserialize(disk) : []), ...saved.files], () => this.onDiskChange?.());
    this.#processes = new Processes(saved.processes, this.#files);
    this.#processes.thaw();
  }

  dial(): Duplex {
    const connection = new Connection(() => this.#running);
    const { socket } = connection;
    if (this.#isStopped) return socket.destroy(new Error('connect ECONNREFUSED'));
    this.#sockets.add(socket.once('close', () => this.#sockets.delete(socket)));
    void this.#serve(connection);
    return socket;
  }

  /** The processes with their output, and the files under /run and /dev. */
  saveMemory(): Buffer {
    return serialize({ files: this.#files.save('memory'), processes: this.#processes.save() });
  }

  saveDisk(): Buffer {
    return serialize(this.#files.save('disk'));
  }

  /** Connections stay open but get no answer, and `sleep` stands still. */
  freeze(): void {
    if (!this.#resume) this.#running = new Promise((resolve) => (this.#resume = resolve));
    this.#processes.freeze();
  }

  thaw(): void {
    if (this.#isStopped) return;
    this.#resume?.();
    this.#resume = undefined;
    this.#processes.thaw();
  }

  /** Ends the guest for good, and breaks its connections. Its state can still be saved. */
  stop(): void {
    this.freeze();
    this.#isStopped = true;
    for (const socket of this.#sockets) socket.destroy();
  }

  async #serve(connection: Connection): Promise<void> {
    try {
      await this.#answer(connection, JSON.parse((await connection.receive()).toString()));
    } catch (error) {
      const code = error instanceof Failure ? error.code : 'guest_failure';
      await connection.reply({ code, message: error.message }, 'F');
    }
    connection.socket.push(null);
  }

  async #answer(connection: Connection, request): Promise<void> {
    const processes = this.#processes;
    switch (request.op) {
      case 'sync':
        for (;;) {
          await connection.reply({ capabilities: CAPABILITIES });
          await connection.receive();
        }
      case 'flush':
        return connection.reply();
      case 'space':
        return connection.reply({ totalBytes: DISK_BYTES, freeBytes: DISK_BYTES - this.saveDisk().length });
      // Nothing listens in this guest, and the agent then hangs up.
      case 'bridge':
        return;
      case 'start':
        return connection.reply({ pid: processes.start(request).pid });
      case 'processes':
        return connection.sendList(processes.list());
      case 'output':
        return processes.follow(connection, request.id, request.offset);
      case 'input':
        for (const process = processes.find(request.id); ;) {
          const frame = await connection.receive();
          await connection.reply({
            closed: processes.feed(process, request.writer, frame.readUInt32BE(), frame.subarray(4)),
          });
        }
      case 'signal':
        processes.signal(request.id, request.signal);
        return connection.reply();
      case 'resize':
        processes.find(request.id).spec.pty = request.pty;
        return connection.reply();
      default:
        return this.#answerFileCall(connection, request);
    }
  }

  async #answerFileCall(connection: Connection, request): Promise<void> {
    const files = this.#files;
    const account = { ...findAccount(request.user ?? 'root'), privileged: request.privileged };
    const exact = (field: string): string =>
      request.pathBytes ? fromBytes(Buffer.from(request[`${field}Bytes`], 'base64')) : (request[field] ?? '');
    const path = posix.resolve(account.home, exact('path'));
    switch (request.op) {
      case 'stat':
        return connection.reply(files.describe(path, request.detailed));
      case 'list':
        return connection.sendList(
          files.list(path, request.depth).map((each) => files.describe(each, request.detailed)),
        );
      case 'read':
        return connection.sendStream(files.read(path));
      case 'pack':
        return connection.sendStream(await pack(files, files.follow(path)));
      case 'mkdir':
        return connection.reply({ made: files.makeFolder(account, path) });
      case 'write':
        files.write(account, path, await connection.receiveStream(), request.attributes);
        break;
      case 'unpack': {
        const root = files.typeOf(path) === 'directory' ? posix.join(path, exact('name')) : path;
        await unpack(files, { account, root }, await connection.receiveStream(), () => this.#running);
        break;
      }
      case 'move':
        files.move(account, path, posix.resolve(account.home, request.destination));
        break;
      case 'remove':
        files.remove(account, path);
        break;
      default:
        throw new Failure('guest_failure', `unknown operation "${request.op}"`);
    }
    await connection.reply();
  }
}
