import type { CodeLine } from '../../orchestrator/frontends/rest/schemas.ts';
import type { Cancellable, Connection } from './connection.ts';
import { ConnectionLost } from './transport.ts';

export type CodeOutput = Exclude<CodeLine, { type: 'end' }>;

export interface CodeOptions extends Cancellable {
  /** Cells of one context share their variables. It is made at first use, and the default is `default`. */
  context?: string | undefined;
  /** These variables last for this cell. */
  env?: Record<string, string> | undefined;
  /** The cell is interrupted after running for this long, and its `error` is a `TimeoutError`. The default is 3600. */
  timeoutSeconds?: number | undefined;
  onOutput?: ((output: CodeOutput) => void) | undefined;
}

export interface CodeResult {
  /** This is true for the value of the cell's last expression, and false for what was displayed on the way. */
  isMain: boolean;
  /** The keys are media types, such as `text/plain`, `text/html` and `image/png`. Bytes are in base64. */
  data: Record<string, unknown>;
}

export interface Execution {
  stdout: string;
  stderr: string;
  results: CodeResult[];
  /** This is the main result as plain text, if there is one. */
  text?: string;
  /** This is the exception that ended the cell. */
  error?: { name: string; value: string; traceback: string };
  executionCount: number;
}

/** A lost connection is not retried, since it interrupts the cell, which may have done part of its work. */
export async function runCode(
  connection: Connection,
  sandboxPath: string,
  code: string,
  { signal, onOutput, ...options }: CodeOptions,
): Promise<Execution> {
  const execution: Omit<Execution, 'executionCount'> = { stdout: '', stderr: '', results: [] };
  const json = { ...options, code };
  for await (const line of connection.lines<CodeLine>('POST', `${sandboxPath}/code`, { json, signal })) {
    if (line.type === 'end') return { ...execution, executionCount: line.executionCount };
    if (line.type === 'result') {
      const { isMain, data } = line;
      execution.results.push({ isMain, data });
      if (isMain && typeof data['text/plain'] === 'string') execution.text = data['text/plain'];
    } else if (line.type === 'error')
      execution.error = { name: line.name, value: line.value, traceback: line.traceback };
    else execution[line.type] += line.text;
    onOutput?.(line);
  }
  throw new ConnectionLost('The stream closed before the cell ended.', 'Check what it has done, and run it again.');
}
