// Finding Firecracker and its jailer, and checking that they will do.
import { existsSync } from 'node:fs';
import { realpath } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { OutkeyError } from '../../../core/errors.ts';
import { findProgram, runProgram } from '../../../core/program.ts';

/** Earlier versions leave some of a CPU's state out of a snapshot, and two of them corrupt a large guest's diffs. */
const OLDEST_VERSION = '1.16';
const TOO_NEW_VERSION = '2.0';
const GET_ANOTHER =
  'Point OUTKEY_FIRECRACKER at a supported release with its jailer beside it, or unset it and run `outkey setup`.';

export interface Binaries {
  firecracker: string;
  jailer: string;
  version: string;
  snapshotFormat: string;
}

/** `outkey setup` puts Firecracker here, so that a host's upgrade strands no snapshot. */
export function installedPath(cache: string): string {
  return join(cache, 'firecracker', 'firecracker');
}

export function findFirecracker(cache: string): string | undefined {
  if (process.env.OUTKEY_FIRECRACKER) return resolve(process.env.OUTKEY_FIRECRACKER);
  return existsSync(installedPath(cache)) ? installedPath(cache) : findProgram('firecracker');
}

export async function checkBinaries(path: string): Promise<Binaries> {
  // A release names both with the same suffix, such as -v1.16.1-x86_64.
  const beside = [basename(path).replace('firecracker', 'jailer'), 'jailer'].map((name) => join(dirname(path), name));
  const jailer = beside.find((candidate) => candidate !== path && existsSync(candidate));
  if (!existsSync(path)) throw unfit(`There is no Firecracker at ${path}.`);
  if (!jailer) throw unfit(`There is no jailer beside ${path}.`);
  const [version, jailerVersion] = await Promise.all([versionOf(path, 'Firecracker'), versionOf(jailer, 'Jailer')]);
  if (!isAtLeast(version, OLDEST_VERSION) || isAtLeast(version, TOO_NEW_VERSION)) {
    throw unfit(`${path} is Firecracker ${version}, and Outkey needs ${OLDEST_VERSION} or a later 1.x.`);
  }
  if (version !== jailerVersion) throw unfit(`${path} is Firecracker ${version}, but its jailer is ${jailerVersion}.`);
  const snapshotFormat = await snapshotFormatOf(path);
  // Links are resolved now, so that a later set-up does not change what a running daemon starts.
  return { firecracker: await realpath(path), jailer: await realpath(jailer), version, snapshotFormat };
}

function isAtLeast(version: string, wanted: string): boolean {
  return version.localeCompare(wanted, 'en', { numeric: true }) >= 0;
}

async function versionOf(path: string, name: string): Promise<string> {
  const banner = await runProgram(path, ['--version'], { fix: GET_ANOTHER });
  const version = banner.toString().match(new RegExp(`^${name} v(\\d+\\.\\d+\\.\\d+)`, 'm'))?.[1];
  if (!version) throw unfit(`${path} does not say that it is ${name}.`);
  return version;
}

async function snapshotFormatOf(path: string): Promise<string> {
  const output = await runProgram(path, ['--snapshot-version'], { fix: GET_ANOTHER });
  const format = output.toString().match(/^v(\d+\.\d+\.\d+)$/m)?.[1];
  if (!format) throw unfit(`${path} does not say which snapshot format it has.`);
  return format;
}

function unfit(message: string): OutkeyError {
  return new OutkeyError('not_set_up', message, GET_ANOTHER);
}
