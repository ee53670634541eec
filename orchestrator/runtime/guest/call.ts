// One request to the guest agent, on a connection of its own. The guest is hostile: every reply is bounded and checked.
import type { Duplex } from 'node:stream';
import { z } from 'zod';
import { OutkeyError } from '../../../core/errors.ts';
import { MIB } from '../../../core/units.ts';

const KINDS = { M: 'message', F: 'failure', D: 'data', 1: 'stdout', 2: 'stderr' } as const;
const HEADER_BYTES = 5;
const MAX_FRAME_BYTES = MIB;
const MAX_FAILURE_CHARACTERS = 1000;

export type Request = { op: string } & Record<string, unknown>;

export interface Frame {
  kind: Exclude<(typeof KINDS)[keyof typeof KINDS], 'failure'>;
  payload: Buffer;
}

const failureSchema = z.object({
  code: z.enum(['not_found', 'permission_denied', 'invalid_input', 'guest_failure']),
  message: z.string(),
});

/** The connection broke or stayed silent. */
export class AgentUnreachable extends OutkeyError {
  constructor(cause: string) {
    super(
      'guest_failure',
      `The guest agent did not answer: ${cause}.`,
      'The guest may be overloaded or broken. Try again, or remove the sandbox.',
    );
  }
}

export function silence(milliseconds: number): AgentUnreachable {
  return new AgentUnreachable(`it was silent for ${milliseconds / 1000} s`);
}

export function misbehaved(how: string): OutkeyError {
  return new OutkeyError(
    'guest_failure',
    `The guest agent sent ${how}.`,
    'Something in the guest has replaced it. Remove the sandbox.',
  );
}

export class Call {
  /** A call that goes on without frames uses the socket itself. */
  readonly socket: Duplex;
  readonly #chunks: AsyncIterator<Buffer>;
  #unread: Buffer = Buffer.alloc(0);
  #failure: OutkeyError | undefined;

  constructor(socket: Duplex, request: Request) {
    this.socket = socket.on('error', (error) => (this.#failure ??= new AgentUnreachable(error.message)));
    this.#chunks = socket[Symbol.asyncIterator]();
    const payload = Buffer.from(JSON.stringify(request));
    if (payload.length > MAX_FRAME_BYTES) {
      socket.destroy();
      throw new OutkeyError(
        'too_large',
        `A request to a guest holds at most ${MAX_FRAME_BYTES} bytes.`,
        'Pass large input on stdin.',
      );
    }
    void this.send(payload, 'M');
  }

  /** Resolves once the frame has left, or cannot. A broken connection shows in `receive`. */
  send(payload: Buffer, kind: 'M' | 'D' = 'D'): Promise<void> {
    const header = Buffer.alloc(HEADER_BYTES, kind);
    header.writeUInt32BE(payload.length, 1);
    return new Promise((resolve) => this.socket.write(Buffer.concat([header, payload]), () => resolve()));
  }

  /**
   * Gives the next frame, or throws the failure that the agent reports. Without a deadline it waits as long as the
   * connection lasts.
   */
  async receive(deadlineMs?: number): Promise<Frame> {
    const timer = deadlineMs ? setTimeout(() => this.close(silence(deadlineMs)), deadlineMs) : undefined;
    try {
      const header = await this.#read(HEADER_BYTES);
      const kind = KINDS[header.toString('latin1', 0, 1) as keyof typeof KINDS];
      const length = header.readUInt32BE(1);
      if (!kind) throw misbehaved('a frame of an unknown kind');
      if (length > MAX_FRAME_BYTES) throw misbehaved(`a frame of ${length} bytes`);
      const payload = await this.#read(length);
      if (kind !== 'failure') return { kind, payload };
      const { code, message } = parseMessage({ kind: 'message', payload }, failureSchema);
      throw new OutkeyError(
        code,
        `In the guest: ${message.slice(0, MAX_FAILURE_CHARACTERS)}.`,
        'Check the path, user or id that you gave.',
      );
    } catch (error) {
      this.close();
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  async message<T>(schema: z.ZodType<T>, deadlineMs?: number): Promise<T> {
    return parseMessage(await this.receive(deadlineMs), schema);
  }

  /** `receive` fails with `reason` from here on. */
  close(reason?: OutkeyError): void {
    this.#failure ??= reason;
    this.socket.destroy();
  }

  async #read(length: number): Promise<Buffer> {
    if (this.#unread.length >= length) {
      const bytes = this.#unread.subarray(0, length);
      this.#unread = this.#unread.subarray(length);
      return bytes;
    }
    const bytes = Buffer.allocUnsafe(length);
    for (let filled = 0; ;) {
      const copied = this.#unread.copy(bytes, filled);
      this.#unread = this.#unread.subarray(copied);
      if ((filled += copied) === length) return bytes;
      const next = await this.#chunks.next().catch(() => undefined);
      if (!next || next.done) throw this.#failure ?? new AgentUnreachable('it closed the connection');
      this.#unread = next.value;
    }
  }
}

export function parseMessage<T>(frame: Frame, schema: z.ZodType<T>): T {
  if (frame.kind !== 'message') throw misbehaved(`${frame.kind} in place of a message`);
  try {
    return schema.parse(JSON.parse(frame.payload.toString()));
  } catch {
    throw misbehaved('a malformed message');
  }
}
