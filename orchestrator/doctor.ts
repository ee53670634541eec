import { closeSync, existsSync } from 'node:fs';
import { statfs } from 'node:fs/promises';
import { dirname } from 'node:path';
import { loadConfig } from '../core/config.ts';
import { messageOf, OutkeyError } from '../core/errors.ts';
import type { Home } from '../core/home.ts';
import { requireImage } from '../guest-image/image.ts';
import { Cgroups } from './host/cgroups.ts';
import { requirePackages, requirePlatform, requireRoot } from './host/requirements.ts';

const GIB = 1024 ** 3;
const LOW_DISK_BYTES = 2 * GIB;

export interface Finding {
  check: string;
  status: 'ok' | 'warning' | 'failed' | 'skipped';
  detail: string;
  fix?: string;
}

interface Check {
  name: string;
  /** Checks that must have passed for this one to mean anything. */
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
  {
    name: 'image',
    run: passing(
      ({ cache }) => requireImage(cache),
      ({ cache }) => `built, in ${cache}`,
    ),
  },
  { name: 'network', needs: ['platform', 'user', 'packages'], run: checkNetwork },
  { name: 'cgroups', needs: ['platform', 'user'], run: async () => `version ${(await Cgroups.open()).version}` },
  { name: 'disk', run: checkDisk },
  {
    name: 'isolation',
    run: async () => ({
      detail: "guests run under QEMU's emulation: slow, and with no hardware boundary",
      fix: 'Run only code that you would run in a container.',
    }),
  },
];

export async function examine(home: Home): Promise<Finding[]> {
  const findings: Finding[] = [];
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

async function checkNetwork(): Promise<string> {
  // Loaded late: it binds to glibc, which the platform check vouches for.
  const { NetworkNamespace } = await import('./host/namespace.ts');
  const namespace = await NetworkNamespace.create();
  try {
    closeSync(namespace.openTap());
  } finally {
    namespace.close();
  }
  return 'namespaces, TAP devices and tproxy work';
}

async function checkDisk(home: Home): ReturnType<Check['run']> {
  let path = home.root;
  while (!existsSync(path)) path = dirname(path);
  const { bavail, bsize } = await statfs(path);
  const detail = `${((bavail * bsize) / GIB).toFixed(1)} GiB free under ${path}`;
  return bavail * bsize < LOW_DISK_BYTES ? { detail, fix: 'Free some space, or move OUTKEY_HOME.' } : detail;
}
