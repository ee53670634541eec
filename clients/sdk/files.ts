import { Readable } from 'node:stream';
import { invalidInput, OutkeyError } from '../../core/errors.ts';
import type { FileEvent, FileInfo } from '../../orchestrator/runtime/guest/files.ts';
import type { Cancellable, Connection } from './connection.ts';

const MAX_READ_BYTES = 256 * 1024 * 1024;

export interface FileOptions extends Cancellable {
  /** The default is `user`. A relative path starts at that user's home. */
  user?: string | undefined;
}

/** A sandbox's files. Every result comes from the guest, and is untrusted. */
export class Files {
  readonly #connection: Connection;
  readonly #path: string;

  constructor(connection: Connection, sandboxPath: string) {
    this.#connection = connection;
    this.#path = `${sandboxPath}/files`;
  }

  /** Reads a whole file of at most `maxBytes`, which is 256 MiB by default. */
  read(
    path: string,
    { maxBytes = MAX_READ_BYTES, ...options }: FileOptions & { maxBytes?: number } = {},
  ): Promise<Buffer> {
    return this.#connection.persist(async () => {
      const chunks: Buffer[] = [];
      let bytes = 0;
      for await (const chunk of this.#connection.transport.chunks('GET', this.#at('content', path, options), options)) {
        if ((bytes += chunk.length) > maxBytes)
          throw new OutkeyError(
            'too_large',
            `The file has more than ${maxBytes} bytes.`,
            'Read it as a stream, or in parts.',
          );
        chunks.push(chunk);
      }
      return Buffer.concat(chunks);
    }, options.signal);
  }

  async readText(path: string, options?: FileOptions & { maxBytes?: number }): Promise<string> {
    return (await this.read(path, options)).toString();
  }

  stream(path: string, options: FileOptions = {}): Promise<Readable> {
    const { signal } = options;
    return this.#connection.persist(
      () => this.#connection.transport.open('GET', this.#at('content', path, options), { signal }),
      signal,
    );
  }

  /** Writes a file, creating its parent folders. A stream is not resent after a lost connection. */
  write(path: string, data: string | Uint8Array | Readable, options: FileOptions = {}): Promise<void> {
    const { signal } = options;
    const send = (bytes: Readable): Promise<void> =>
      this.#connection.transport.call('PUT', this.#at('content', path, options), { bytes, signal });
    return data instanceof Readable
      ? send(data)
      : this.#connection.persist(() => send(Readable.from([Buffer.from(data)])), signal);
  }

  /** Streams a file or a tree as a tar archive whose root is `item`. It comes from the guest, and may be hostile. */
  readArchive(path: string, options: FileOptions = {}): Promise<Readable> {
    return this.#connection.stream('GET', this.#at('archive', path, options), { signal: options.signal });
  }

  /** Unpacks such an archive at `path`. */
  async writeArchive(path: string, bytes: Readable, options: FileOptions = {}): Promise<void> {
    await this.#connection.transport.call('PUT', this.#at('archive', path, options), { bytes, signal: options.signal });
  }

  stat(path: string, options?: FileOptions): Promise<FileInfo> {
    return this.#connection.get(this.#at('stat', path, options), options);
  }

  async list(path: string, options?: FileOptions): Promise<FileInfo[]> {
    return (await this.#connection.get<{ files: FileInfo[] }>(this.#at('list', path, options), options)).files;
  }

  /** The first event is `ready`. The watch throws when the connection is lost, since events would be missed. */
  watch(path: string, options: FileOptions & { recursive?: boolean } = {}): AsyncGenerator<FileEvent, void> {
    const { signal, recursive = false } = options;
    return this.#connection.transport.lines('GET', `${this.#at('watch', path, options)}&recursive=${recursive}`, {
      signal,
    });
  }

  #at(action: string, path: string, { user = 'user' }: FileOptions = {}): string {
    // A URL would turn each lone surrogate into U+FFFD, and so give different files one name.
    if (/\p{Surrogate}/u.test(path))
      throw invalidInput('The path is not valid Unicode.', 'For such a name, use `outkey cp`.');
    return `${this.#path}/${action}?${new URLSearchParams({ path, user })}`;
  }
}
