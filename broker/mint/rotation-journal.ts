// Keeps a rotated refresh token on disk, sealed, until the store has it. The issuer has spent the one before.
import { hash } from 'node:crypto';
import { mkdir, readdir, readFile, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { codeOf, OutkeyError } from '../../core/errors.ts';
import { replaceFile, syncFolder } from '../../core/files.ts';
import { parseJson } from '../../core/text.ts';
import type { Row } from '../store/tables.ts';

const FORMAT = 1;
const BINARY_COLUMNS = ['wrapped_key', 'sealed_value', 'sealed_consent'] as const;

type RowKey = Pick<Row<'secrets'>, 'tenant' | 'name'>;

export class RotationJournal {
  readonly #folder: string;
  /** These are this process's own entries, which it still has if the disk has refused them. */
  readonly #held = new Map<string, Row<'secrets'>>();

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** The entry is held in memory even if this throws. */
  async add(row: Row<'secrets'>): Promise<void> {
    this.#held.set(fileOf(row), row);
    const binary = Object.fromEntries(BINARY_COLUMNS.map((column) => [column, row[column]?.toString('base64')]));
    if (await mkdir(this.#folder, { recursive: true, mode: 0o700 })) syncFolder(dirname(this.#folder));
    await replaceFile(join(this.#folder, fileOf(row)), JSON.stringify({ v: FORMAT, row: { ...row, ...binary } }));
    syncFolder(this.#folder);
  }

  async remove(row: Row<'secrets'>): Promise<void> {
    this.#held.delete(fileOf(row));
    await rm(join(this.#folder, fileOf(row)), { force: true }).catch(ignoreAbsence);
  }

  /** Lists the entries of every process that uses this data directory, for one secret or for all. */
  async names(only?: RowKey): Promise<string[]> {
    const written = (await readdir(this.#folder).catch(ignoreAbsence)) ?? [];
    const prefix = only ? digestOf(only) : '';
    return [...new Set([...this.#held.keys(), ...written])].filter(
      (each) => each.startsWith(prefix) && each.endsWith('.json'),
    );
  }

  /** Gives undefined if another process has stored the entry meanwhile. */
  async read(name: string): Promise<Row<'secrets'> | undefined> {
    const path = join(this.#folder, name);
    const held = this.#held.get(name);
    const text = held ? undefined : await readFile(path, 'utf8').catch(ignoreAbsence);
    if (text === undefined) return held;
    const { v, row } = (parseJson(text) ?? {}) as { v?: number; row?: Record<string, string | undefined> };
    if (v !== FORMAT || !row) {
      const fix = 'If a later Outkey wrote it, run that. Otherwise remove the file, and have the user connect again.';
      throw new OutkeyError('corrupt_data', `The rotated refresh token in ${path} cannot be read.`, fix);
    }
    const binary = BINARY_COLUMNS.map((column) => [column, row[column] ? Buffer.from(row[column], 'base64') : null]);
    return { ...row, ...Object.fromEntries(binary) } as Row<'secrets'>;
  }
}

function digestOf({ tenant, name }: RowKey): string {
  return hash('sha256', JSON.stringify([tenant, name]));
}

/** The version keeps a process that removes one entry from removing the next. */
function fileOf(row: Row<'secrets'>): string {
  return `${digestOf(row)}-${row.version}.json`;
}

function ignoreAbsence(error: unknown): undefined {
  if (codeOf(error) === 'ENOENT' || codeOf(error) === 'ENOTDIR') return undefined;
  throw error;
}
