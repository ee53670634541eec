// Reads values that must stay out of process lists and scrollback.
import { Writable } from 'node:stream';
import { invalidInput, type OutkeyError } from '../../core/errors.ts';
import { Secret } from '../../core/secret.ts';
import { printable } from '../../core/text.ts';

interface Wanted {
  readonly prompt: string;
  readonly maxBytes: number;
  readonly tooLarge: () => OutkeyError;
}

/** Reads one line without echo at a terminal, and otherwise all of stdin without its final newlines, as a shell's $(…) does. */
export function readHidden(wanted: Wanted): Promise<Secret> {
  return process.stdin.isTTY ? ask(wanted.prompt) : readPiped(wanted);
}

async function readPiped({ maxBytes, tooLarge }: Wanted): Promise<Secret> {
  let bytes = Buffer.alloc(0);
  for await (const chunk of process.stdin as AsyncIterable<Buffer>) {
    bytes = Buffer.concat([bytes, chunk]);
    if (bytes.length > maxBytes + '\r\n'.length) throw tooLarge();
  }
  try {
    return new Secret(new TextDecoder('utf-8', { fatal: true }).decode(bytes).replace(/(?<![\r\n])[\r\n]+$/, ''));
  } catch {
    throw invalidInput(
      'The input is not UTF-8 text.',
      'Convert it to UTF-8, or encode it as the service expects, such as in base64.',
    );
  }
}

function ask(prompt: string): Promise<Secret> {
  const nowhere = new Writable({ write: (_chunk, _encoding, done) => done() });
  const terminal = process
    .getBuiltinModule('node:readline')
    .createInterface({ input: process.stdin, output: nowhere, terminal: true, historySize: 0 });
  process.stderr.write(`${printable(prompt)} (hidden): `);
  return new Promise((resolve, reject) => {
    terminal.once('line', (line) => {
      resolve(new Secret(line));
      terminal.close();
    });
    terminal.once('close', () => {
      process.stderr.write('\n');
      reject(invalidInput('Nothing was stored.', 'Type the value, then Enter.'));
    });
  });
}
