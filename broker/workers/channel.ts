// Calls in both directions over Node's IPC channel, which can also carry a socket.
import type { SendHandle } from 'node:child_process';
import { type ErrorCode, messageOf, OutkeyError } from '../../core/errors.ts';

/** A child process, or `process` within one. */
interface Port {
  send?(message: object, handle: SendHandle, options: object, done: (error: Error | null) => void): boolean;
  on(event: 'message', listener: (message: unknown, handle: unknown) => void): unknown;
  once(event: 'disconnect', listener: () => void): unknown;
}

type Calls = Record<string, (argument: never, handle: never) => unknown>;

export type Handlers<Served extends Calls> = {
  [Name in keyof Served]: (
    ...args: Parameters<Served[Name]>
  ) => ReturnType<Served[Name]> | Promise<ReturnType<Served[Name]>>;
};

interface Message {
  readonly id: number;
  /** Present in a call, and absent from its answer. */
  readonly method?: string;
  readonly value?: unknown;
  readonly failure?: { code: ErrorCode; message: string; fix: string };
}

export class Channel<Remote extends Calls, Served extends Calls> {
  readonly #port: Port;
  readonly #handlers: Handlers<Served>;
  readonly #waiting = new Map<number, { resolve(value: unknown): void; reject(error: Error): void }>();
  #nextId = 0;

  constructor(port: Port, handlers: Handlers<Served>) {
    this.#port = port;
    this.#handlers = handlers;
    port.on('message', (message, handle) => {
      if (typeof message !== 'object' || message === null) return;
      if ('method' in message) void this.#serve(message as Message, handle);
      else this.#settle(message as Message);
    });
    port.once('disconnect', () => {
      for (const id of this.#waiting.keys()) this.#settle({ id, failure: GONE });
    });
  }

  /** Rejects with `unavailable` if the other process goes first. */
  call<Name extends keyof Remote & string>(
    method: Name,
    ...[value, handle]: Parameters<Remote[Name]>
  ): Promise<ReturnType<Remote[Name]>> {
    const id = this.#nextId++;
    return new Promise((resolve, reject) => {
      this.#waiting.set(id, { resolve, reject });
      this.#port.send?.({ id, method, value }, handle, {}, (error) => error && this.#settle({ id, failure: GONE }));
    });
  }

  async #serve({ id, method = '', value }: Message, handle: unknown): Promise<void> {
    let answer: Message;
    try {
      if (!Object.hasOwn(this.#handlers, method)) throw new Error('There is no such call.');
      const handler = this.#handlers[method] as (argument: unknown, handle: unknown) => unknown;
      answer = { id, value: await handler(value, handle) };
    } catch (error) {
      const { code, fix } = error instanceof OutkeyError ? error : UNEXPECTED;
      answer = { id, failure: { code, message: messageOf(error), fix } };
    }
    // If this fails, nobody is left to tell.
    this.#port.send?.(answer, undefined, {}, () => {});
  }

  #settle({ id, value, failure }: Message): void {
    const waiting = this.#waiting.get(id);
    this.#waiting.delete(id);
    if (failure) waiting?.reject(new OutkeyError(failure.code, failure.message, failure.fix));
    else waiting?.resolve(value);
  }
}

const GONE = { code: 'unavailable', message: 'A broker process has stopped.', fix: 'Try again.' } as const;
const UNEXPECTED = { code: 'internal', fix: "See the broker's log." } as const;
