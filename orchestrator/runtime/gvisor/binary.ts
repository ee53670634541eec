// Finding runsc, checking that it will do, and keeping it in the cache.
import { hash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { chmod, mkdir, readFile, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { OutkeyError } from '../../../core/errors.ts';
import { runProgram } from '../../../core/program.ts';
import { withCacheLock } from '../../../guest-image/cache.ts';
import { commitDirectory } from '../../host/durable.ts';

/** Outkey relies on this release's control socket and on how it starts its kernel, so no other will do. */
export const RELEASE = '20260817.0';
/** A build from the source says this in place of its release. */
const UNSTAMPED = 'VERSION_MISSING';
const GET_ANOTHER = `Point OUTKEY_RUNSC at release ${RELEASE} of runsc, or unset it and run \`outkey setup\`.`;
const ALLOW = 'Allow that on the host or in the container, or write `vmm: qemu` in config.yaml.';

export interface Runsc {
  /** This is the start of the binary's SHA-256. Saved memory loads only under the very binary that saved it. */
  build: string;
  path: string;
}

/** `outkey setup` makes this a link to one build's folder. */
export function installedFolder(cache: string): string {
  return join(cache, 'runsc');
}

/** Every build stays in the cache, since a snapshot may need it. */
export function runscOf(cache: string, build: string): Runsc {
  return { build, path: join(cache, `runsc-${build}`, 'runsc') };
}

function isTurnedOff(): boolean {
  return process.env.OUTKEY_RUNSC === 'none';
}

/** One on PATH is not looked for, since distributions carry other releases. */
export function findRunsc(cache: string): string | undefined {
  if (isTurnedOff()) return undefined;
  if (process.env.OUTKEY_RUNSC) return resolve(process.env.OUTKEY_RUNSC);
  const installed = join(installedFolder(cache), 'runsc');
  return existsSync(installed) ? installed : undefined;
}

/** Says what keeps this host from running gVisor, if anything. */
export function findObstacle(root = '/'): string | undefined {
  if (!existsSync(join(root, 'dev/loop-control'))) return 'it has no loop devices (/dev/loop-control)';
  const limit = join(root, 'proc/sys/user/max_user_namespaces');
  if (!existsSync(limit) || Number(readFileSync(limit, 'utf8')) === 0) return 'it allows no user namespaces';
  return undefined;
}

/** Tries what a guest's launcher needs, which a container may refuse although the host has it. */
export async function tryHost(): Promise<void> {
  requireFitHost();
  const script = 'test -w "$(losetup --find)"; unshare --user --map-root-user --net ip link add type veth';
  await runProgram('sh', ['-ec', script], {
    label: 'The trial of loop devices, user namespaces and veth, which gVisor needs,',
    fix: ALLOW,
  });
}

function requireFitHost(): void {
  if (isTurnedOff())
    throw new OutkeyError('not_set_up', 'gVisor is turned off, since OUTKEY_RUNSC is "none".', 'Unset that variable.');
  const obstacle = findObstacle();
  if (obstacle) throw new OutkeyError('not_set_up', `This host cannot run gVisor: ${obstacle}.`, ALLOW);
}

/** Gives the runsc that new guests start with. */
export async function requireRunsc(cache: string): Promise<Runsc> {
  requireFitHost();
  const path = findRunsc(cache);
  if (!path) throw new OutkeyError('not_set_up', `gVisor is not in ${cache}.`, 'Run `outkey setup`.');
  return storeRunsc(cache, path, (store) => withCacheLock(cache, () => {}, new AbortController().signal, store));
}

/** Checks the binary at `path`, and gives the cache's copy. `locked` provides a staging folder, if one is needed. */
export async function storeRunsc(
  cache: string,
  path: string,
  locked: (store: (staging: string) => Promise<void>) => Promise<void>,
): Promise<Runsc> {
  if (!existsSync(path)) throw new OutkeyError('not_set_up', `There is no runsc at ${path}.`, GET_ANOTHER);
  const content = await readFile(path);
  const runsc = runscOf(cache, hash('sha256', content).slice(0, 16));
  if (existsSync(runsc.path)) return runsc;
  await requireRelease(path);
  await locked(async (staging) => {
    if (existsSync(runsc.path)) return;
    const folder = join(staging, 'runsc');
    await mkdir(folder);
    await writeFile(join(folder, 'runsc'), content);
    await chmod(join(folder, 'runsc'), 0o755);
    await commitDirectory(folder, dirname(runsc.path));
  });
  return runsc;
}

async function requireRelease(path: string): Promise<void> {
  const banner = await runProgram(path, ['--version'], { fix: GET_ANOTHER });
  const version = banner.toString().match(/^runsc version (?:release-)?(\S+)/)?.[1];
  if (version === RELEASE || version === UNSTAMPED) return;
  const message = version
    ? `${path} is runsc ${version}, and Outkey needs ${RELEASE}.`
    : `${path} does not say that it is runsc.`;
  throw new OutkeyError('not_set_up', message, GET_ANOTHER);
}
