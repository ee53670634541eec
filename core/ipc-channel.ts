// Calls in both directions between two processes.
import { closeSync } from 'node:fs';
import type { z } from 'zod';
import { type ErrorCode, invalidInput, messageOf, OutkeyError } from './errors.ts';

/** Each open call is a promise and its arguments in the memory of the process that serves it. */
const MAX_OPEN_CALLS = 65_536;

/** A `Link`, a child process, or `process` within one. */
interface Port {
  send?(message: object, handle: unknown, options: object, done: (error: Error | null) => void): boolean;
  on(event: 'message', listener: (message: unknown, handle: unknown) => void): unknown;
  once(event: 'disconnect', listener: () => void): unknown;
}

export type Calls = Record<string, (argument: never, handle: never) => unknown>;

export type Handlers<Served extends Calls> = {
  [Name in keyof Served]: (
    ...args: Parameters<Served[Name]>
  ) => ReturnType<Served[Name]> | Promise<ReturnType<Served[Name]>>;
};

/** What a process that is not trusted may ask, and may answer. */
export interface Schemas<Remote extends Calls, Served extends Calls> {
  readonly calls: { [Name in keyof Served]: z.ZodType<Parameters<Served[Name]>[0]> };
  readonly answers: { [Name in keyof Remote]: z.ZodType<ReturnType<Remote[Name]>> };
}

interface Checks<Remote extends Calls, Served extends Calls> extends Schemas<Remote, Served> {
  onBadCall(method: string): void;
  onBadAnswer(method: string): void;
}

export interface Message {
  readonly id: number;
  /** The method is present in a call, and absent from its answer. */
  readonly method?: string | undefined;
  readonly value?: unknown;
  readonly failure?: { code: ErrorCode; message: string; fix: string } | undefined;
}

/** An answer that hands an open socket to the caller, over a `Link`. The channel closes the sender's copy. */
export class Descriptor {
  readonly fd: number;

  constructor(fd: number) {
    this.fd = fd;
  }
}

export class Channel<Remote extends Calls, Served extends Calls> {
  readonly #port: Port;
  readonly #handlers: Handlers<Served>;
  readonly #checks: Checks<Remote, Served> | undefined;
  readonly #waiting = new Map<number, { method: string; resolve(value: unknown): void; reject(error: Error): void }>();
  #nextId = 0;
  #openCalls = 0;

  constructor(port: Port, handlers: Handlers<Served>, checks?: Checks<Remote, Served>) {
    this.#port = port;
    this.#handlers = handlers;
    this.#checks = checks;
    port.on('message', (message, handle) => {
      if (typeof message !== 'object' || message === null) return;
      if ('method' in message) void this.#serve(message as Message, handle);
      else this.#settle(message as Message, handle);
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
      this.#waiting.set(id, { method, resolve, reject });
      this.#port.send?.({ id, method, value }, handle, {}, (error) => {
        if (error) this.#settle({ id, failure: error instanceof OutkeyError ? error : GONE });
      });
    });
  }

  async #serve({ id, method = '', value }: Message, handle: unknown): Promise<void> {
    this.#openCalls += 1;
    try {
      if (this.#openCalls > MAX_OPEN_CALLS)
        throw new OutkeyError('unavailable', 'Too many calls between broker processes are waiting.', 'Try again.');
      this.#answer(id, await this.#handle(method, value, handle));
    } catch (error) {
      const { code, fix } = error instanceof OutkeyError ? error : UNEXPECTED;
      this.#fail(id, { code, message: messageOf(error), fix });
    }
    this.#openCalls -= 1;
  }

  #handle(method: string, value: unknown, handle: unknown): unknown {
    const handler = this.#handlers[method] as (argument: unknown, handle: unknown) => unknown;
    const isKnown = Object.hasOwn(this.#handlers, method);
    if (isKnown && !this.#checks) return handler(value, handle);
    const checked = isKnown ? this.#checks?.calls[method]?.safeParse(value) : undefined;
    if (checked?.success) return handler(checked.data, handle);
    this.#checks?.onBadCall(method);
    throw invalidInput('There is no such call, or it is malformed.', "See the broker's log.");
  }

  #answer(id: number, value: unknown): void {
    const done = (error: Error | null): void => void (error && this.#fail(id, GONE));
    if (!(value instanceof Descriptor)) return void this.#port.send?.({ id, value }, undefined, {}, done);
    this.#port.send?.({ id }, [value.fd], {}, done);
    closeSync(value.fd);
  }

  #fail(id: number, failure: Message['failure']): void {
    // If this fails too, nobody is left to tell.
    this.#port.send?.({ id, failure }, undefined, {}, () => {});
  }

  #settle({ id, value, failure }: Message, handle?: unknown): void {
    const waiting = this.#waiting.get(id);
    if (!waiting) return;
    this.#waiting.delete(id);
    if (failure) return waiting.reject(new OutkeyError(failure.code, failure.message, failure.fix));
    if (!this.#checks) return waiting.resolve(Array.isArray(handle) ? new Descriptor(handle[0] ?? -1) : value);
    const checked = this.#checks.answers[waiting.method]?.safeParse(value);
    if (checked?.success) return waiting.resolve(checked.data);
    this.#checks.onBadAnswer(waiting.method);
    waiting.reject(new OutkeyError(GONE.code, GONE.message, GONE.fix));
  }
}

const GONE = { code: 'unavailable', message: 'A broker process has stopped.', fix: 'Try again.' } as const;
const UNEXPECTED = { code: 'internal', fix: "See the broker's log." } as const;
