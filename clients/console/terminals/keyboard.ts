// Sends what is typed, each key once and in order, or else stops. A line with a hole in it could be another command.
import { Failure, toFailure, untilAnswered } from '../lib/api.ts';

/** A terminal answers some of a guest's output by itself, so input can pile up with nobody typing. */
const MAX_WAITING_BYTES = 1024 * 1024;
const MAX_WRITE_BYTES = 64 * 1024;
const TOO_MUCH = new Failure({ error: 'too_large', message: 'Over 1 MiB of input was waiting.', fix: 'Paste less.' });

/** Resolves when the person, who has been told why typing stopped, wants to go on. */
export type OnHalt = (cause: Failure) => Promise<void>;
/** The guest applies each sequence once, so a write may be repeated. */
type Write = (bytes: Uint8Array<ArrayBuffer>, sequence: number) => Promise<void>;

export function keyboardFor(write: Write, onHalt: OnHalt): (bytes: Uint8Array) => void {
  let waiting: number[] = [];
  let sequence = 0;
  let isSending = false;
  let isHalted = false;

  async function halt(cause: Failure): Promise<void> {
    [waiting, isHalted] = [[], true];
    await onHalt(cause);
    isHalted = false;
  }

  /** Sends one request at a time. What is typed meanwhile goes together in the next. */
  async function drain(): Promise<void> {
    for (isSending = true; waiting.length > 0;) {
      const [bytes, number] = [Uint8Array.from(waiting.splice(0, MAX_WRITE_BYTES)), ++sequence];
      await untilAnswered(() => write(bytes, number)).catch((error: unknown) => void halt(toFailure(error)));
    }
    isSending = false;
  }

  return (bytes) => {
    if (isHalted) return;
    if (waiting.length + bytes.length > MAX_WAITING_BYTES) return void halt(TOO_MUCH);
    for (const byte of bytes) waiting.push(byte);
    if (!isSending) void drain();
  };
}
