import { LRUCache } from 'lru-cache';
import { z } from 'zod';
import type { SourcesConfig } from '../../../core/config.ts';
import { OutkeyError } from '../../../core/errors.ts';
import { withDeadline } from '../../../core/remote/deadline.ts';
import type { VaultClient } from '../../../core/remote/vault.ts';
import { Secret } from '../../../core/secret.ts';
import { parseJson } from '../../../core/text.ts';
import { parseSecretValue } from '../secret-input.ts';
import type { SecretId } from '../secret-id.ts';
import type { AwsSource } from './aws.ts';
import { readCommand } from './command.ts';
import { parseReference, type SourceReference } from './reference.ts';

/** How long a rotation at the source can take to reach a running agent. */
const VALUE_TTL_MS = 30_000;

const STORES = {
  vault: {
    title: 'Vault',
    fix: 'Check the path in `outkey secret list`, sources.vault in config.yaml, the token and its policy, and that Vault is unsealed.',
  },
  aws: {
    title: 'AWS Secrets Manager',
    fix: 'Check the name in `outkey secret list`, sources.aws in config.yaml, and the AWS credentials and their permissions.',
  },
  command: {
    title: 'its command',
    fix: 'Check sources.commands in config.yaml, and run the command by hand as its user to see why it fails.',
  },
} as const;

const fields = z.record(z.string(), z.unknown());
const kvEntry = z.object({ data: fields });

interface Sourced extends SecretId {
  readonly version: number;
  readonly source: string;
}

/** Reads secrets that are kept in Vault or AWS, or that a command prints. A client is loaded when it is first needed. Failures are `unavailable`. */
export class Sources {
  readonly #config: SourcesConfig;
  readonly #values = new LRUCache<string, Secret, Sourced>({
    max: 1000,
    ttl: VALUE_TTL_MS,
    ttlAutopurge: true,
    ignoreFetchAbort: true,
    fetchMethod: (_key, _stale, { context }) => this.read(context.name, context.source),
  });
  /** A guest's retries must not start a failing program again and again. */
  readonly #failures = new LRUCache<string, Error>({ max: 1000, ttl: VALUE_TTL_MS });
  /** Each client is kept under its section of the configuration, which a reload replaces. */
  readonly #vaults = new WeakMap<object, VaultClient>();
  readonly #aws = new WeakMap<object, AwsSource>();

  constructor(config: SourcesConfig) {
    this.#config = config;
  }

  /** The version is part of the key, so that setting a secret again takes effect at once. */
  async cached({ tenant, subject, name, version, source }: Sourced): Promise<Secret> {
    const context = { tenant, subject, name, version, source };
    const key = JSON.stringify(context);
    if (this.#failures.has(key)) throw this.#failures.get(key);
    return this.#values.forceFetch(key, { context }).catch((error: Error) => {
      if (parseReference(source).store === 'command') this.#failures.set(key, error);
      throw error;
    });
  }

  async read(name: string, source: string): Promise<Secret> {
    const reference = parseReference(source);
    const { title, fix } = STORES[reference.store];
    const text = await withDeadline(
      (signal) => this.#fetch(reference, signal),
      (reason, cause) =>
        new OutkeyError('unavailable', `The secret "${name}" cannot be read from ${title}: ${reason}.`, fix, { cause }),
    );
    try {
      // As on standard input: a value that was stored from a file ends in a newline.
      return parseSecretValue(new Secret(text.replace(/(?<![\r\n])[\r\n]+$/, '')));
    } catch (error) {
      if (!(error instanceof OutkeyError)) throw error;
      const message = `What ${title} ${reference.store === 'command' ? 'prints' : 'holds'} for "${name}" cannot be used. ${error.message}`;
      throw new OutkeyError('unavailable', message, 'Correct the value there.');
    }
  }

  async #fetch(reference: SourceReference, signal: AbortSignal): Promise<string> {
    if (reference.store === 'vault') return fieldOf(await this.#fromVault(reference.apiPath, signal), reference.field);
    const text = await (reference.store === 'aws'
      ? this.#fromAws(reference.id, signal)
      : this.#fromCommand(reference.name, signal));
    return reference.field === undefined ? text : fieldOf(parseJson(text), reference.field);
  }

  async #fromVault(apiPath: string, signal: AbortSignal): Promise<unknown> {
    const { vault } = this.#config;
    if (!vault) throw new Error('config.yaml had no sources.vault when it was last loaded');
    const { VaultClient } = await import('../../../core/remote/vault.ts');
    const client = this.#vaults.get(vault) ?? new VaultClient(vault);
    this.#vaults.set(vault, client);
    return (await client.call(apiPath, kvEntry, signal)).data;
  }

  async #fromAws(id: string, signal: AbortSignal): Promise<string> {
    const { aws } = this.#config;
    const { AwsSource } = await import('./aws.ts');
    const client = this.#aws.get(aws) ?? new AwsSource(aws);
    this.#aws.set(aws, client);
    return client.read(id, signal);
  }

  async #fromCommand(name: string, signal: AbortSignal): Promise<string> {
    const command = new Map(Object.entries(this.#config.commands)).get(name);
    if (!command) throw new Error(`config.yaml had no sources.commands.${name} when it was last loaded`);
    return readCommand(command, signal);
  }
}

/** A field that is an object, such as a service account, is given as JSON. */
function fieldOf(entry: unknown, field: string): string {
  const object = fields.safeParse(entry).data;
  if (!object) throw new Error('it is not a JSON object, so it has no fields');
  if (!Object.hasOwn(object, field)) throw new Error(`it has no field "${field}"`);
  const value = object[field];
  if (typeof value === 'string') return value;
  if (fields.safeParse(value).success) return JSON.stringify(value);
  throw new Error(`its field "${field}" is neither text nor an object`);
}
