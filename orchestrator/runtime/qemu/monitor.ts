import { randomInt } from 'node:crypto';
import { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import { OutkeyError } from '../../../core/errors.ts';
import { scaledTimeout } from '../../../core/time-scale.ts';
import { MIB } from '../../../core/units.ts';

const MAX_MESSAGE_BYTES = MIB;
const REPLY_DEADLINE_MS = scaledTimeout(120_000);

interface Message {
  id?: number;
  event?: string;
  return?: unknown;
  error?: { desc: string };
}

/** A client of QEMU's machine protocol. A guest may have taken QEMU over, so size and time are bounded. */
export class Monitor extends EventEmitter<{ event: [name: string]; close: [] }> {
  readonly #socket: Socket;
  readonly #waiting = new Map<number, (reply: Message) => void>();
  /** The first id is random, so that a late reply to an earlier daemon is not taken for this one's. */
  #nextId = randomInt(2 ** 40);
  #partial = '';
  #whyClosed = 'its process has ended';

  constructor(socket: Socket) {
    super();
    this.#socket = socket.setEncoding('utf8');
    socket.on('data', (text: string) => this.#receive(text));
    socket.on('error', () => {});
    socket.on('close', () => {
      for (const settle of this.#waiting.values()) settle({ error: { desc: this.#whyClosed } });
      this.emit('close');
    });
  }

  async execute<Result = unknown>(command: string, args: object = {}): Promise<Result> {
    const id = this.#nextId++;
    const timer = setTimeout(
      () => this.#giveUp(`it gave no answer in ${REPLY_DEADLINE_MS / 1000} s`),
      REPLY_DEADLINE_MS,
    );
    const reply = await new Promise<Message>((resolve) => {
      if (this.#socket.destroyed) return resolve({ error: { desc: this.#whyClosed } });
      this.#waiting.set(id, resolve);
      this.#socket.write(`${JSON.stringify({ execute: command, arguments: args, id })}\n`);
    });
    clearTimeout(timer);
    this.#waiting.delete(id);
    if (!reply.error) return reply.return as Result;
    throw new OutkeyError('host_failure', `QEMU failed at ${command}: ${reply.error.desc}.`, 'Run `outkey doctor`.');
  }

  close(): void {
    this.#socket.destroy();
  }

  #giveUp(why: string): void {
    this.#whyClosed = why;
    this.close();
  }

  #receive(text: string): void {
    const lines = (this.#partial + text).split('\n');
    this.#partial = lines.pop() ?? '';
    if (this.#partial.length > MAX_MESSAGE_BYTES) return this.#giveUp('its answer is too long');
    try {
      for (const line of lines) {
        const message = JSON.parse(line) as Message;
        if (message.event) this.emit('event', message.event);
        else if (message.id !== undefined) this.#waiting.get(message.id)?.(message);
      }
    } catch {
      this.#giveUp('its answer is not JSON');
    }
  }
}
