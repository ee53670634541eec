import { request, type IncomingMessage } from 'node:http';
import { connect, type Socket } from 'node:net';
import { messageOf, OutkeyError } from '../../../core/errors.ts';
import { scaledTimeout } from '../../../core/time-scale.ts';
import { atSocket } from '../microvm/vmm-files.ts';

export const API_SOCKET = 'api.sock';
/** This is long enough to write and sync the memory of the largest guest. */
const REPLY_DEADLINE_MS = scaledTimeout(600_000);
const MAX_REPLY_CHARACTERS = 16 * 1024;
/** The keys are the error numbers that Rust reports. Callers tell a full disk from other failures. */
const DISK_FULL: Readonly<Record<string, string>> = { 28: 'ENOSPC', 122: 'EDQUOT' };

export type ApiRequest = readonly [method: 'GET' | 'PUT' | 'PATCH', path: string, body?: object];

/** A client of one Firecracker process. A guest may have taken that over, so size and time are bounded. */
export class FirecrackerApi {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  connect(): Socket {
    return atSocket(this.#folder, API_SOCKET, (path) => connect(path));
  }

  async send(...[method, path, body]: ApiRequest): Promise<void> {
    try {
      const signal = AbortSignal.timeout(REPLY_DEADLINE_MS);
      const reply = await new Promise<IncomingMessage>((resolve, reject) => {
        const options = {
          method,
          path,
          signal,
          headers: { 'content-type': 'application/json' },
          createConnection: () => this.connect(),
        };
        request(options, resolve)
          .on('error', reject)
          .end(body && JSON.stringify(body));
      });
      let text = '';
      for await (const part of reply.setEncoding('utf8')) if ((text += part).length > MAX_REPLY_CHARACTERS) break;
      reply.socket?.destroy();
      if ((reply.statusCode ?? 500) >= 300)
        throw new Error(/"fault_message": *"(.*)"/.exec(text)?.[1] ?? `status ${reply.statusCode}`);
    } catch (cause) {
      const code = DISK_FULL[/\(os error (\d+)\)/.exec(messageOf(cause))?.[1] ?? ''];
      if (code) throw Object.assign(new Error(messageOf(cause)), { code });
      throw new OutkeyError(
        'host_failure',
        `Firecracker failed at ${method} ${path}: ${messageOf(cause)}.`,
        'Run `outkey doctor`.',
        { cause },
      );
    }
  }
}
