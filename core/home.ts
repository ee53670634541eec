import { mkdirSync, readdirSync, statSync } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { messageOf, OutkeyError } from './errors.ts';

/** The tenant of every caller that the file system authenticates. */
export const DEFAULT_TENANT = 'default';

/** Marks a folder as a finished backup. */
export const BACKUP_FILE = 'backup.json';

/**
 * The paths in the data directory, where one installation keeps its state. Several installations can run side by side.
 */
export interface Home {
  readonly root: string;
  readonly config: string;
  readonly database: string;
  /** Holds the id that tells this data directory from the others of a fleet. */
  readonly idFile: string;
  /** Says which store the folders here belong to, and how far that had come. */
  readonly storeFile: string;
  readonly audit: string;
  /** The index is derived from the audit log. */
  readonly auditIndex: string;
  /** The default key of the local KMS. */
  readonly masterKey: string;
  /** Wraps the short-lived intermediate CA, which must stay usable while the KMS is down. */
  readonly issuerKey: string;
  /** The root certificate, written out for clients of `outkey broker`. */
  readonly caFile: string;
  /** The root certificate, followed by every root that the broker itself trusts. */
  readonly caBundle: string;
  /** Holds rotated refresh tokens, sealed, until the store has taken them. */
  readonly rotations: string;
  readonly apiSocket: string;
  readonly daemonLog: string;
  /** The daemon holds this lock for as long as it runs. */
  readonly daemonLock: string;
  /** The cache of built images. Installations share it, so it holds nothing that belongs to one. */
  readonly cache: string;
}

export function locateHome(env: NodeJS.ProcessEnv = process.env): Home {
  const root = resolve(env.OUTKEY_HOME || join(homedir(), '.outkey'));
  return {
    root,
    config: join(root, 'config.yaml'),
    database: join(root, 'state.db'),
    idFile: join(root, 'home.id'),
    storeFile: join(root, 'store.json'),
    audit: join(root, 'audit'),
    auditIndex: join(root, 'audit-index.db'),
    masterKey: join(root, 'master.key'),
    issuerKey: join(root, 'issuer.key'),
    caFile: join(root, 'ca.pem'),
    caBundle: join(root, 'ca-bundle.pem'),
    rotations: join(root, 'rotations'),
    apiSocket: join(root, 'api.sock'),
    daemonLog: join(root, 'daemon.log'),
    daemonLock: join(root, 'daemon.lock'),
    cache: resolve(env.OUTKEY_CACHE || '/var/cache/outkey'),
  };
}

export function createHome(home: Home): void {
  try {
    mkdirSync(home.root, { recursive: true, mode: 0o700 });
  } catch (cause) {
    throw new OutkeyError(
      'permission_denied',
      `Cannot create the data directory ${home.root}: ${messageOf(cause)}.`,
      'Set OUTKEY_HOME to a folder that you can write.',
      { cause },
    );
  }
}

/** Whether the data directory holds anything that only its store can account for. */
export function hasData({ root }: Home): boolean {
  return ['audit', 'machines', 'snapshots', 'templates']
    .map((name) => join(root, name))
    .some((folder) => statSync(folder, { throwIfNoEntry: false })?.isDirectory() && readdirSync(folder).length > 0);
}
