// Runs the real command line, and shows each command as a person would type it.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { styleText } from 'node:util';
import { OutkeyError } from '../../core/errors.ts';
import { printLine } from '../cli/output.ts';

const CLI = join(import.meta.dirname, '../cli/main.js');

export function heading(text: string): void {
  process.stdout.write(`\n${process.stdout.isTTY ? styleText('bold', text) : `# ${text}`}\n`);
}

export class Terminal {
  readonly #home: string;
  readonly #interrupted: AbortSignal;

  constructor(home: string, interrupted: AbortSignal) {
    this.#home = home;
    this.#interrupted = interrupted;
  }

  /** Shows a command and what it prints, and returns that. */
  async show(args: readonly string[], stdin?: string): Promise<string> {
    this.#interrupted.throwIfAborted();
    const quote = (word: string): string => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word}'`);
    printLine(`$ ${stdin ? `echo ${stdin} | ` : ''}outkey ${args.map(quote).join(' ')}`);
    const output = await this.run(args, stdin);
    if (output) for (const line of output.split('\n')) printLine(line);
    return output;
  }

  async run(args: readonly string[], stdin = ''): Promise<string> {
    const child = spawn(process.execPath, [CLI, ...args], {
      cwd: this.#home,
      env: { ...process.env, OUTKEY_HOME: this.#home },
      stdio: ['pipe', 'pipe', 'inherit'],
    });
    let output = '';
    child.stdout.setEncoding('utf8').on('data', (text: string) => (output += text));
    child.stdin.on('error', () => {}).end(stdin);
    const [code] = await once(child, 'close');
    if (code === 0) return output.trimEnd();
    throw new OutkeyError('internal', `The demo stopped at \`outkey ${args[0]}\`.`, 'Run `npx outkey doctor`.');
  }
}
