// The control socket of gVisor's kernel. `runsc pause` and `runsc resume` would send the same, ten times as slowly.
import { once } from 'node:events';
import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { z } from 'zod';
import { OutkeyError } from '../../../core/errors.ts';
import { Queue } from '../../../core/queue.ts';
import { scaledTimeout } from '../../../core/time-scale.ts';
import { parseJson } from '../../../core/text.ts';

const MAX_REPLY_BYTES = 4096;
const REPLY_DEADLINE_MS = scaledTimeout(120_000);

const replySchema = z.object({ success: z.boolean(), err: z.string() });

/** A guest may have taken its kernel over, so size and time are bounded. */
export class Control {
  /** Resolves when the kernel has ended, or has been given up on. */
  readonly closed: Promise<void>;
  readonly #socket: Socket;
  readonly #frozenFile: string;
  readonly #calls = new Queue();
  #isFrozen: boolean;

  private constructor(socket: Socket, frozenFile: string) {
    this.#socket = socket.setEncoding('utf8').on('error', () => {});
    this.closed = new Promise((resolve) => socket.on('close', () => resolve()).resume());
    this.#frozenFile = frozenFile;
    this.#isFrozen = existsSync(frozenFile);
  }

  /**
   * The kernel counts pauses, panics at one resume too many, and does not say whether it is paused. So `frozenFile`
   * exists while it is, for the next daemon to see.
   */
  static async open(path: string, frozenFile: string): Promise<Control> {
    const socket = connect(path);
    await once(socket, 'connect');
    return new Control(socket, frozenFile);
  }

  freeze(): Promise<void> {
    return this.#calls.run(async () => {
      if (this.#isFrozen) return;
      writeFileSync(this.#frozenFile, '');
      this.#isFrozen = true;
      await this.#call('Pause');
    });
  }

  thaw(): Promise<void> {
    return this.#calls.run(async () => {
      if (!this.#isFrozen) return;
      // The request has left when `#call` returns, and the kernel acts on it whatever becomes of the daemon.
      const replied = this.#call('Resume');
      this.#isFrozen = false;
      rmSync(this.#frozenFile, { force: true });
      await replied;
    });
  }

  close(): void {
    this.#socket.destroy();
  }

  async #call(method: string): Promise<void> {
    const timer = setTimeout(() => this.close(), REPLY_DEADLINE_MS);
    let received = '';
    let receive: (text: string) => void = () => {};
    const replied = new Promise<z.infer<typeof replySchema>>((resolve) => {
      receive = (text) => {
        if ((received += text).length > MAX_REPLY_BYTES) return this.close();
        const reply = replySchema.safeParse(parseJson(received)).data;
        if (reply) resolve(reply);
      };
    });
    this.#socket.on('data', receive).write(JSON.stringify({ method: `containerManager.${method}`, arg: {} }));
    const reply = await Promise.race([replied, this.closed]);
    clearTimeout(timer);
    this.#socket.off('data', receive);
    if (reply?.success) return;
    const cause = reply ? JSON.stringify(reply.err) : 'its kernel has ended, or gave no answer';
    throw new OutkeyError('host_failure', `gVisor failed at ${method}: ${cause}.`, 'Run `outkey doctor`.');
  }
}
