import { Readable } from 'node:stream';
import type { OutputLine } from '../../orchestrator/frontends/rest/schemas.ts';
import type { Cancellable, Connection } from './connection.ts';
import { ConnectionLost, DaemonAbsent, route } from './transport.ts';

const STEADY_MS = 5000;

export const OUT_OF_MEMORY =
  'The sandbox ran out of memory, and a process was killed. Create it with more, such as --memory 4G.';

export interface Output {
  stream: 'stdout' | 'stderr';
  data: Buffer;
}

/** A command in a sandbox. */
export class Process {
  readonly id: string;
  /** The number of output bytes read so far. */
  offset = 0;
  /** Output that was dropped while nobody was reading. */
  droppedBytes = 0;
  /** Whether the command failed after the guest's kernel had killed a process for want of memory. */
  outOfMemory = false;
  #exitCode: number | undefined;
  readonly #connection: Connection;
  readonly #path: string;

  constructor(connection: Connection, sandboxPath: string, id: string) {
    this.id = id;
    this.#connection = connection;
    this.#path = sandboxPath + route`/processes/${id}`;
  }

  /** Yields each byte from `offset` until the exit exactly once, across pauses and lost connections. */
  async *output({ signal }: Cancellable = {}): AsyncGenerator<Output, void> {
    let lines: AsyncGenerator<OutputLine, void> | undefined;
    const next = async (): Promise<OutputLine | undefined> => {
      const since = Date.now();
      const current =
        lines ??
        this.#connection.transport.lines<OutputLine>('GET', `${this.#path}/output?offset=${this.offset}`, { signal });
      lines = undefined;
      try {
        const { value } = await current.next();
        if (!value) throw new ConnectionLost('The output stream closed before the command exited.', 'Try again.');
        lines = current;
        return value;
      } catch (error) {
        // A silent command sends no line, so a stream that has lasted is the only sign that the last outage was over.
        const wasOpen = error instanceof ConnectionLost && !(error instanceof DaemonAbsent);
        if (wasOpen && Date.now() - since > STEADY_MS) return undefined;
        throw error;
      }
    };
    try {
      while (this.#exitCode === undefined) {
        const line = await this.#connection.persist(next, signal);
        if (!line) continue;
        if (line.type === 'exit') {
          this.#exitCode = line.exitCode;
          this.outOfMemory = line.outOfMemory ?? false;
        } else if (line.type === 'gap') {
          this.offset = line.offset + line.bytes;
          this.droppedBytes += line.bytes;
        } else {
          const data = Buffer.from(line.data, 'base64');
          this.offset = line.offset + data.length;
          yield { stream: line.type, data };
        }
      }
    } finally {
      await lines?.return();
    }
  }

  /** Waits for the exit code, which is 128+n after a signal. Unread output is discarded. */
  async wait(options?: Cancellable): Promise<number> {
    for await (const _ of this.output(options));
    return this.#exitCode as number;
  }

  /** Writes to stdin, and `end` closes it. A lost connection is not retried, since part of the data may have arrived. */
  write(data: string | Uint8Array, { end = false, signal }: Cancellable & { end?: boolean } = {}): Promise<void> {
    return this.#connection.once('POST', `${this.#path}/input?close=${end}`, {
      bytes: () => Readable.from([Buffer.from(data)]),
      signal,
    });
  }

  kill(name: NodeJS.Signals = 'SIGTERM', { signal }: Cancellable = {}): Promise<void> {
    return this.#connection.once('POST', `${this.#path}/signal`, { json: { signal: name }, signal });
  }

  resize(size: { rows: number; columns: number }, { signal }: Cancellable = {}): Promise<void> {
    return this.#connection.once('POST', `${this.#path}/resize`, { json: size, signal });
  }
}
