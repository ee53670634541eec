import { once } from 'node:events';
import { closeSync, existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { get } from 'node:http';
import { dirname, join } from 'node:path';
import { json } from 'node:stream/consumers';
import { loadConfig } from '../core/config.ts';
import { HOW_TO_RESTART, messageOf, OutkeyError } from '../core/errors.ts';
import { createHome, hasData, type Home } from '../core/home.ts';
import type { ConfigChanges } from '../core/live-config.ts';
import { requireImage } from '../guest-image/image.ts';
import { Cgroups } from '../core/cgroups.ts';
import { freeBytes } from './host/disk-space.ts';
import { tryJail } from './host/jail.ts';
import { probeKvm } from './host/kvm.ts';
import { requirePackages, requirePlatform, requireRoot } from './host/requirements.ts';
import { bestFor, currentVmm, describeMove, ISOLATION, type RuntimeName } from './runtime/choose.ts';
import { BINARY as QEMU } from './runtime/qemu/command.ts';
import { runtimesOf } from './templates/template.ts';

const GIB = 1024 ** 3;
const ANSWER_MS = 10_000;
const LOW_DISK_BYTES = 2 * GIB;

export interface CheckResult {
  check: string;
  status: 'ok' | 'warning' | 'failed' | 'skipped';
  detail: string;
  fix?: string;
}

interface Check {
  name: string;
  /** This check means nothing unless these have passed. */
  needs?: string[];
  /** Returns what it found, or a warning, or throws. */
  run(home: Home): Promise<string | { detail: string; fix: string }>;
}

const passing =
  (require: (home: Home) => unknown, detail: (home: Home) => string): Check['run'] =>
  async (home) => {
    require(home);
    return detail(home);
  };

const CHECKS: Check[] = [
  { name: 'platform', run: passing(requirePlatform, () => `Linux on x86-64, Node ${process.versions.node}`) },
  { name: 'user', run: passing(requireRoot, () => 'root') },
  { name: 'packages', run: passing(requirePackages, () => 'all installed') },
  { name: 'config', run: passing(loadConfig, ({ config }) => (existsSync(config) ? config : 'the defaults')) },
  { name: 'in force', needs: ['config'], run: checkInForce },
  {
    name: 'image',
    run: passing(
      ({ cache }) => requireImage(cache),
      ({ cache }) => `built, in ${cache}`,
    ),
  },
  { name: 'network', needs: ['platform', 'user', 'packages'], run: checkNetwork },
  { name: 'jail', needs: ['platform', 'user', 'packages', 'config', 'image', 'network'], run: checkJail },
  { name: 'cgroups', needs: ['platform', 'user'], run: checkCgroups },
  { name: 'disk', run: checkDisk },
  { name: 'swap', needs: ['platform'], run: checkSwap },
  { name: 'isolation', needs: ['platform', 'user', 'config'], run: checkIsolation },
  { name: 'vmm', needs: ['platform', 'user', 'config', 'image'], run: checkVmm },
  { name: 'fleet', needs: ['config'], run: checkFleet },
  { name: 'store', needs: ['config', 'fleet'], run: checkStore },
  { name: 'folders', needs: ['platform', 'config', 'fleet'], run: checkFolders },
];

export async function examine(home: Home): Promise<CheckResult[]> {
  const findings: CheckResult[] = [];
  for (const { name: check, needs = [], run } of CHECKS) {
    const unmet = findings.find((finding) => needs.includes(finding.check) && finding.status !== 'ok');
    try {
      const result = unmet ? undefined : await run(home);
      if (result === undefined) findings.push({ check, status: 'skipped', detail: `it needs ${unmet?.check}` });
      else if (typeof result === 'string') findings.push({ check, status: 'ok', detail: result });
      else findings.push({ check, status: 'warning', ...result });
    } catch (error) {
      findings.push({
        check,
        status: 'failed',
        detail: messageOf(error),
        fix: error instanceof OutkeyError ? error.fix : undefined,
      });
    }
  }
  return findings;
}

async function checkInForce({ apiSocket: socketPath }: Home): ReturnType<Check['run']> {
  const request = get({ socketPath, path: '/v1/config', agent: false, signal: AbortSignal.timeout(ANSWER_MS) });
  const [reply] = await once(request, 'response').catch(() => []);
  if (!reply) return 'no daemon answers, and the next one reads config.yaml';
  const { reloadable, needRestart } = (await json(reply)) as Partial<ConfigChanges>;
  if (!reloadable || !needRestart) return { detail: 'the daemon is of an earlier release', fix: HOW_TO_RESTART };
  const keys = [...reloadable, ...needRestart];
  if (keys.length === 0) return 'the daemon has config.yaml as it is now';
  const detail = `config.yaml differs from what the daemon has, in ${keys.join(', ')}`;
  return { detail, fix: needRestart.length > 0 ? HOW_TO_RESTART : 'Run `outkey reload`.' };
}

async function checkNetwork(): Promise<string> {
  // This module is loaded late, since it binds to glibc, which the platform check looks for.
  const { NetworkNamespace } = await import('./host/namespace.ts');
  const namespace = await NetworkNamespace.create(0);
  try {
    closeSync(namespace.openTap());
  } finally {
    namespace.close();
  }
  return 'namespaces, TAP devices and tproxy work';
}

async function checkJail(home: Home): ReturnType<Check['run']> {
  const { NetworkNamespace } = await import('./host/namespace.ts');
  const namespace = await NetworkNamespace.create(0);
  try {
    await tryJail({ tools: requireImage(home.cache).parts.tools, namespace }, [QEMU, '--version']);
    return 'a program runs in it, without privileges';
  } catch (error) {
    if (!(error instanceof OutkeyError) || (await runtimeOf(home)) === 'qemu') throw error;
    // The other runtimes have jails of their own.
    return { detail: `templates cannot be built from an image. ${error.message}`, fix: error.fix };
  } finally {
    namespace.close();
  }
}

async function checkCgroups(): ReturnType<Check['run']> {
  if ((await Cgroups.open()).version === 2) return 'version 2';
  return {
    detail: 'version 1, on which Firecracker restores slowly',
    fix: 'Boot with systemd.unified_cgroup_hierarchy=1.',
  };
}

async function checkSwap(): ReturnType<Check['run']> {
  if (/^SwapTotal: +0 /m.test(await readFile('/proc/meminfo', 'utf8'))) return 'off';
  return {
    detail: "on, so a guest's memory or a secret can reach the disk in the clear",
    fix: 'Run `swapoff -a`, or encrypt it.',
  };
}

async function runtimeOf(home: Home): Promise<RuntimeName> {
  const earlier = await runtimesOf(join(home.root, 'templates'));
  return currentVmm(loadConfig(home).vmm, earlier, home.cache);
}

async function checkIsolation(home: Home): ReturnType<Check['run']> {
  const [name, kvm] = [await runtimeOf(home), probeKvm()];
  const isolation = ISOLATION[name];
  if (isolation === 'hardware') return 'KVM is usable, so guests have a hardware boundary';
  const how = isolation === 'software' ? 'run behind a kernel in user space' : 'run under emulation';
  const detail = `guests ${how}, with no hardware boundary, since`;
  const best = bestFor(kvm);
  if (kvm.status !== 'usable' && name === best) return `${detail} ${kvm.cause}`;
  const isAsked = loadConfig(home).vmm !== 'auto';
  const move = describeMove(name, best);
  if (kvm.status !== 'usable')
    return { detail: `${detail} ${kvm.cause}`, fix: `${move} For a hardware boundary: ${kvm.fix}` };
  return { detail: `${detail} ${isAsked ? 'config.yaml asks for it' : 'this installation began so'}`, fix: move };
}

async function checkVmm(home: Home): Promise<string> {
  const { identifyRuntime } = await import('./runtime/open.ts');
  createHome(home);
  return identifyRuntime(await runtimeOf(home), home);
}

async function checkFleet(home: Home): Promise<string> {
  const { fleet } = loadConfig(home);
  if (!fleet) return 'none: this machine stands alone';
  const [{ openPostgres, databaseTime }, { S3Bucket }] = await Promise.all([
    import('../core/database.ts'),
    import('../core/bucket.ts'),
  ]);
  const database = openPostgres(fleet.database);
  await databaseTime(database).finally(() => database.destroy());
  await new S3Bucket(fleet.bucket).probe();
  return 'the database answers, and the bucket stores, fetches and deletes';
}

async function checkStore(home: Home): Promise<string> {
  const { fleet } = loadConfig(home);
  if (!fleet && !existsSync(home.storeFile) && !existsSync(home.database) && !hasData(home)) return 'none yet';
  if (fleet && existsSync(home.database))
    return "this machine's own, until `outkey migrate` has moved it into the fleet";
  const { closeStore, openStoreOf } = await import('../core/store-identity.ts');
  await closeStore(home, await openStoreOf(home, fleet));
  return "this home's own, and up to date";
}

/** This also runs on a store that `checkStore` refuses, to show what that store lacks. */
async function checkFolders(home: Home): ReturnType<Check['run']> {
  const { findUnaccounted } = await import('./sandbox/unaccounted.ts');
  const found = await findUnaccounted(home);
  if (found.length === 0) return 'a record accounts for every machine, snapshot and template';
  return {
    detail: `no record accounts for these, which are left alone: ${found.join(', ')}`,
    fix: 'Put back the store that knows them. If nobody needs one, kill its processes and delete its folder.',
  };
}

async function checkDisk(home: Home): ReturnType<Check['run']> {
  let path = home.root;
  while (!existsSync(path)) path = dirname(path);
  const free = freeBytes(path);
  const detail = `${(free / GIB).toFixed(1)} GiB free under ${path}`;
  return free < LOW_DISK_BYTES ? { detail, fix: 'Free some space, or move OUTKEY_HOME.' } : detail;
}
